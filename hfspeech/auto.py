"""Making transformers' Auto classes find ours, whichever is imported first.

Importing an Auto class loads torch and takes seconds, so we never do it just to register.
"""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

import wrapt

_Class = TypeVar("_Class", bound=type)

# Each Auto class: its module, and those of ours that define what it should find.
_AUTO_CLASSES = {
    "AutoTokenizer": ("tokenization_auto", ("text.units", "text.spm", "text.espeak", "text.phones")),
    "AutoFeatureExtractor": ("feature_extraction_auto", ("features.extractor",)),
    "AutoProcessor": ("processing_auto", ("processor",)),
}


def _after_import(auto_class: str, hook: Callable[[ModuleType], None]) -> None:
    wrapt.register_post_import_hook(hook, f"transformers.models.auto.{_AUTO_CLASSES[auto_class][0]}")


def _import(ours: str, _: ModuleType) -> None:
    importlib.import_module(f"hfspeech.{ours}")


def watch() -> None:
    """Import our classes when their Auto class is imported. They then register themselves."""
    for auto_class, (_, modules) in _AUTO_CLASSES.items():
        for ours in modules:
            _after_import(auto_class, functools.partial(_import, ours))


def registered(auto_class: str) -> Callable[[_Class], _Class]:
    def decorate(cls: _Class) -> _Class:
        # Lookup is by class name, but each class needs a config type of its own as its key.
        key = type(f"{cls.__name__}Config", (), {})
        _after_import(auto_class, lambda module: getattr(module, auto_class).register(key, cls, exist_ok=True))
        return cls

    return decorate
