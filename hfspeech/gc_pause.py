"""Keeping Python's garbage collector from passes over the heap that would find nothing, or must not."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For work that makes many objects and no cycles of garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def hiding_the_heap() -> Iterator[None]:
    """The collector does not see the objects that there are now. Afterwards it counts them as old."""
    was_frozen = gc.get_freeze_count() > 0
    gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """For loading libraries and vocabularies. Their objects all stay, and examining them took an eighth of start-up."""
    with paused():
        yield
        if not gc.get_freeze_count():  # or the program has its own use for freezing
            gc.freeze()
            gc.unfreeze()  # which leaves them in the oldest generation, unexamined
