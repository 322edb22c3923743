"""Decoded copies that no reader has open, kept so that a recording's scattered segments cost one decode."""

import os
import shutil
import tempfile
import threading
from collections.abc import Hashable

import xxhash

from hfspeech.audio import locations
from hfspeech.audio.opening import AudioSource
from hfspeech.audio.recording import Recording

MAX_COPIES = 200  # each is an open file, and some systems allow a process only 256
MAX_BYTES = 4 << 30


class DecodedCache:
    """A reader takes a copy out and puts it back, so no two share one. The longest unused go first."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, Recording] = {}
        self._lock = threading.Lock()

    def take(self, key: Hashable) -> Recording | None:
        with self._lock:
            return self._copies.pop(key, None)

    def put(self, key: Hashable, copy: Recording) -> None:
        with self._lock:
            if twin := self._copies.pop(key, None):
                twin.close()
            self._copies[key] = copy
            held = sum(map(_size, self._copies.values()))
            # Other workers fill the same disk, so each counts what is still free.
            room = min(MAX_BYTES, (held + shutil.disk_usage(tempfile.gettempdir()).free) // 4)
            while held > room or len(self._copies) > MAX_COPIES:
                oldest = self._copies.pop(next(iter(self._copies)))
                held -= _size(oldest)
                oldest.close()

    def clear(self) -> None:
        """Free the disk. Call it only while no other thread reads audio."""
        copies, self._copies, self._lock = self._copies, {}, threading.Lock()
        for copy in copies.values():
            copy.close()


def cache_key(source: AudioSource) -> Hashable:
    """Changes when the file does."""
    return (source, locations.stamp(source)) if isinstance(source, str) else xxhash.xxh3_128_digest(source)


def _size(copy: Recording) -> int:
    return 4 * copy.length * copy.channels


decoded_cache = DecodedCache()
if hasattr(os, "register_at_fork"):  # a forked process would share each file's position with its parent
    os.register_at_fork(after_in_child=decoded_cache.clear)
