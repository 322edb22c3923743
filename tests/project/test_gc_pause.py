import gc
import weakref

import pytest

from hfspeech import gc_pause


class Loop:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize("manager", [gc_pause.paused, gc_pause.hiding_the_heap, gc_pause.loading])
@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_the_program_had_it(manager, enabled):
    frozen = gc.get_freeze_count()
    try:
        gc.enable() if enabled else gc.disable()
        with manager():
            pass
        with pytest.raises(KeyError), manager():
            raise KeyError
        assert (gc.isenabled(), bool(gc.get_freeze_count())) == (enabled, bool(frozen))
    finally:
        gc.enable()


def test_garbage_from_loading_is_still_collected_in_the_end():
    with gc_pause.loading():
        garbage = weakref.ref(Loop())
    assert garbage() is not None
    gc.collect()
    assert garbage() is None
