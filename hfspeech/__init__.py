"""Turn any speech corpus into a training-ready Hugging Face dataset."""

import lazy_loader as _lazy_loader

from hfspeech import auto as _auto
from hfspeech import gc_pause as _gc_pause
from hfspeech.version import __version__ as __version__

# The public names are listed in __init__.pyi. Each loads on first use, as its libraries take seconds to import.
_load, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _gc_pause.loading()(_load)

_auto.watch()
