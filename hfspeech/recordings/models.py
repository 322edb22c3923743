"""What the aligner and the recogniser share: the choice of a device, and loading with a clear error."""

import contextlib
from collections.abc import Iterator

from hfspeech.errors import HfspeechError, first_line, import_extra


def choose_device(name: str | None) -> str:
    """The device of that name or, for None, a GPU if there is one."""
    torch = import_extra("torch", "segment", "Running a model")
    if name is None:
        return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch asserts that it was built with CUDA
        raise HfspeechError(f"Cannot use --device {name}: {_as_sentence(error)} Try cpu.") from None
    return name


@contextlib.contextmanager
def loading(name: str, role: str, example: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
        raise HfspeechError(f"Cannot load {name!r} as {role}: {_as_sentence(error)} Try {example}.") from None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without the notes and bars of transformers, which would break up our own."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    previous_hook = logging.set_tqdm_hook(lambda make, args, options: make(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)


def _as_sentence(error: Exception) -> str:
    return first_line(error).rstrip(".") + "."
