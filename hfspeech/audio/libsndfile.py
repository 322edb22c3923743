"""soundfile's decoder, with some of its habits mended."""

import contextlib
import io
import os
import threading
from collections.abc import Iterator

import soundfile

_STDERR = 2
_muting = threading.RLock()
# A process forked while another thread has the stream muted would never get it back.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_muting.acquire, after_in_parent=_muting.release, after_in_child=_muting.release)


class Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile would seek to where it already is after each read, which makes FLAC and MP3 decode again."""
        return False

    @property
    def can_seek(self) -> bool:
        return super().seekable()


class BytesReader(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """A damaged header can have libsndfile seek before the start, and soundfile would print the traceback."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return self.tell()


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Discard what is written to standard error, by any thread, so keep the block brief.

    libsndfile's MP3 decoder prints `error:` for odd tags and for the first frames after a seek, and has no switch.
    """
    with _muting, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a daemon may have no standard error
            original = os.dup(_STDERR)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, _STDERR)
            null = os.open(os.devnull, os.O_WRONLY)
            stack.callback(os.close, null)
            os.dup2(null, _STDERR)
        yield
