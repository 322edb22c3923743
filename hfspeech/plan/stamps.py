"""The size and time of many files. On network storage each request waits, so there they overlap."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from hfspeech.audio import locations

_THREADS = 64
_GROUP = 64  # files between two looks at the clock
_SLOW_SECONDS = 1e-4  # for one request. A local disk answers sooner than a thread can be handed the task.


def stamp_all(places: Iterable[str]) -> dict[str, tuple[int, int]]:
    """`locations.stamp` of each place, with one request for each file."""
    file_of = {place: locations.file_of(place) for place in places}
    files = list(dict.fromkeys(file_of.values()))
    stamps: list[tuple[int, int]] = []
    started = time.perf_counter()
    while len(stamps) < len(files):
        stamps += map(locations.stamp, files[len(stamps) : len(stamps) + _GROUP])
        if time.perf_counter() - started > _SLOW_SECONDS * len(stamps):
            with ThreadPoolExecutor(_THREADS) as threads:
                stamps += threads.map(locations.stamp, files[len(stamps) :])
    by_file = dict(zip(files, stamps, strict=True))
    return {place: by_file[file] for place, file in file_of.items()}
