"""Turn any speech corpus into a training-ready Hugging Face dataset."""

import importlib
from typing import TYPE_CHECKING, Any

from hfspeech import auto as _auto
from hfspeech.errors import HfspeechError
from hfspeech.version import __version__ as __version__

if TYPE_CHECKING:
    from hfspeech import level
    from hfspeech.audit.check import check
    from hfspeech.corpus.export import export
    from hfspeech.corpus.prepare import prepare
    from hfspeech.corpus.push import push
    from hfspeech.features.cmvn import Cmvn
    from hfspeech.features.cmvn_files import load_cmvn
    from hfspeech.features.extractor import SpeechFeatureExtractor
    from hfspeech.processor import SpeechProcessor, load_processor
    from hfspeech.steps import (
        add_features,
        add_labels,
        apply_cmvn,
        compute_cmvn,
        filter_lengths,
        normalize_text,
        read_manifest,
    )
    from hfspeech.text.espeak import EspeakTokenizer
    from hfspeech.text.phones import PhoneTokenizer
    from hfspeech.text.spm import SpmTokenizer
    from hfspeech.text.units import CharTokenizer, WordTokenizer
    from hfspeech.text.vocabulary import BLANK, EOS, IGNORE_ID, SOS, UNK
    from hfspeech.training import Collator, DurationBatchSampler

__all__ = [
    "BLANK", "EOS", "IGNORE_ID", "SOS", "UNK", "CharTokenizer", "Cmvn", "Collator", "DurationBatchSampler",
    "EspeakTokenizer", "HfspeechError", "PhoneTokenizer", "SpeechFeatureExtractor", "SpeechProcessor", "SpmTokenizer",
    "WordTokenizer", "add_features", "add_labels", "apply_cmvn", "check", "compute_cmvn", "export", "filter_lengths",
    "level", "load_cmvn", "load_processor", "normalize_text", "prepare", "push", "read_manifest",
]  # fmt: skip

# Names load on first use: datasets, transformers and numba take seconds to import.
_MODULES = {
    "audit.check": "check",
    "corpus.export": "export",
    "corpus.prepare": "prepare",
    "corpus.push": "push",
    "features.cmvn": "Cmvn",
    "features.cmvn_files": "load_cmvn",
    "features.extractor": "SpeechFeatureExtractor",
    "processor": "SpeechProcessor load_processor",
    "steps": "add_features add_labels apply_cmvn compute_cmvn filter_lengths normalize_text read_manifest",
    "text.espeak": "EspeakTokenizer",
    "text.phones": "PhoneTokenizer",
    "text.spm": "SpmTokenizer",
    "text.units": "CharTokenizer WordTokenizer",
    "text.vocabulary": "BLANK EOS IGNORE_ID SOS UNK",
    "training": "Collator DurationBatchSampler",
}


def __getattr__(name: str) -> Any:
    if name == "level":
        return importlib.import_module("hfspeech.level")
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"hfspeech.{module}"), name)
    raise AttributeError(f"module 'hfspeech' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


_auto.watch()
