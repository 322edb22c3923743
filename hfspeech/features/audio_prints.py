"""Finding copies of a clip that were re-encoded, resampled, turned down, trimmed or set inside a longer one.

A clip's print has 24 bits for each 20 ms. Each says whether one band of the telephone range gained on its neighbour
over the last 60 ms, which no change of level or codec upsets. Frames that are quiet or steady are 0, and never count.
Equal frames suggest where two clips might line up, and the share of differing bits then decides.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech.audio import waveform
from hfspeech.compiled import compiled
from hfspeech.features import kernel

_FRAMES_A_SECOND = 50
_WINDOW_SECONDS = 0.032
_BITS, _LOW_HZ, _HIGH_HZ = 24, 300, 3400
_SMOOTHED_FRAMES, _LAG_FRAMES = 8, 3
_QUIET = 1e-3  # of the energy of the loudest frame nearby
_NEARBY_FRAMES = 75
_EMPTY_BAND = 1e-5  # of its frame's energy
_CLEAR_CHANGE, _FEWEST_CLEAR_CHANGES = 1.03, 10
_SOUNDING = 1 << _BITS  # set in every frame that counts

_BLOCK_FRAMES, _BLOCK_ERRORS = 15, 0.35  # two clips are compared in blocks, so that a shared jingle is seen to end
_MOST_OF_A_CLIP = 0.7
# The share of bits that may differ, by the frames that match. One speaker can say a word twice nearly alike.
_MATCHING_FRAMES, _ALLOWED_ERRORS = (20.0, 35.0, 70.0), (0.06, 0.16, 0.26)
_GLANCE_FRAMES = 12
_MOST_CANDIDATES = 256  # for one frame


class PrintIndex(NamedTuple):
    """Prints to look for. It takes 8 bytes for each of their frames, and up to 64 MB besides."""

    frames: np.ndarray  # all the prints, end to end
    starts: np.ndarray  # of each print in `frames`, and their end
    sounding: np.ndarray  # how many frames of each print count
    places: np.ndarray  # of the frames that count, sorted by their low bits
    buckets: np.ndarray  # where in `places` each value of those bits starts

    def save(self, folder: Path) -> None:
        for name, array in self._asdict().items():
            np.save(folder / f"{name}.npy", array)

    @classmethod
    def load(cls, folder: Path) -> "PrintIndex":
        """Mapped, so that the workers share one copy. Numba would compile anew for arrays that cannot be written."""
        return cls(*(np.asarray(np.load(folder / f"{name}.npy", mmap_mode="c")) for name in cls._fields))


def audio_print(samples: np.ndarray, rate: int) -> np.ndarray:
    """`(frames,)` uint32."""
    if rate % _FRAMES_A_SECOND or rate < 8000:
        samples, rate = waveform.resample(samples, rate, 8000), 8000
    plan = _plan(rate)
    if len(samples) < len(plan.window):
        return np.empty(0, np.uint32)
    with np.errstate(over="ignore"):
        return _bits(np.exp(kernel.log_mel(samples, plan)))


@functools.cache
def _plan(rate: int) -> kernel.Plan:
    hop, length = rate // _FRAMES_A_SECOND, int(rate * _WINDOW_SECONDS)
    # Its squares add up to 1 from hop to hop, so that it matters little where a copy begins.
    slope = np.minimum(np.arange(length) + 0.5, np.arange(length)[::-1] + 0.5) / (length - hop)
    window = np.sin(np.pi / 2 * np.sin(np.pi / 2 * np.minimum(slope, 1)) ** 2)
    size = 1 << (length - 1).bit_length()
    edges = np.linspace(np.log(_LOW_HZ + 700), np.log(_HIGH_HZ + 700), _BITS + 3)
    points = np.log(np.linspace(0, rate / 2, size // 2 + 1) + 700)
    filters = np.maximum(0, 1 - np.abs(points - edges[1:-1, None]) / (edges[1] - edges[0]))
    return kernel.make_plan(window, filters, hop=hop, floor=1e-30)


@compiled(fastmath={"reassoc"})
def _bits(energies: np.ndarray) -> np.ndarray:
    frames = max(len(energies) - _SMOOTHED_FRAMES + 1, 0)
    smooth, totals = np.zeros((frames, _BITS + 1)), np.zeros(frames)
    for frame in range(frames):
        for later in range(frame, frame + _SMOOTHED_FRAMES):
            for band in range(_BITS + 1):
                smooth[frame, band] += energies[later, band]
        for band in range(_BITS + 1):
            totals[frame] += smooth[frame, band]
        for band in range(_BITS + 1):
            smooth[frame, band] += _EMPTY_BAND * totals[frame]
    bits, loudest = np.zeros(max(frames - _LAG_FRAMES, 0), np.uint32), 0.0
    for frame in range(len(bits)):
        if frame % 16 == 0:
            loudest = totals[max(frame - _NEARBY_FRAMES, 0) : frame + 16 + _NEARBY_FRAMES].max()
        later = frame + _LAG_FRAMES
        if min(totals[frame], totals[later]) > _QUIET * loudest:
            value, clear = _SOUNDING, 0
            for band in range(_BITS):
                after = smooth[later, band] * smooth[frame, band + 1]
                before = smooth[frame, band] * smooth[later, band + 1]
                value |= (after > before) << band
                clear += max(after, before) > _CLEAR_CHANGE * min(after, before)
            bits[frame] = value if clear >= _FEWEST_CLEAR_CHANGES else 0
    return bits


def index_prints(prints: pa.ChunkedArray) -> PrintIndex:
    frames, starts = _flattened(prints)
    # Fewer bits let more damaged copies through, and cost little while the buckets stay nearly empty.
    bits = int(np.clip(len(frames).bit_length() + 1, 16, _BITS))
    return PrintIndex(frames, starts, *_sorted_places(frames, starts, 1 << bits))


def find_copies(prints: pa.ChunkedArray, index: PrintIndex) -> np.ndarray:
    """For each print, the position of one in the index such that most of either is in the other, or else -1."""
    return _find_copies(*_flattened(prints), *index)


def _flattened(prints: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    frames = np.concatenate([np.empty(0, np.uint32), *(chunk.flatten().to_numpy() for chunk in prints.chunks)])
    lengths = pc.list_value_length(prints).fill_null(0).to_numpy()
    return frames, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


@compiled()
def _sorted_places(frames: np.ndarray, starts: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort, which needs no memory beyond its result."""
    sounding, buckets = np.zeros(len(starts) - 1, np.int64), np.zeros(size + 1, np.uint32)
    for clip in range(len(sounding)):
        for place in range(starts[clip], starts[clip + 1]):
            if frames[place]:
                sounding[clip] += 1
                buckets[frames[place] & (size - 1)] += 1
    for bucket in range(size):
        buckets[bucket + 1] += buckets[bucket]
    places = np.empty(buckets[size], np.uint32)
    for place in range(len(frames) - 1, -1, -1):
        if frames[place]:
            bucket = frames[place] & (size - 1)
            buckets[bucket] -= 1
            places[buckets[bucket]] = place
    return sounding, places, buckets


@compiled()
def _differences(ours: np.ndarray, theirs: np.ndarray, shift: int, start: int, stop: int) -> tuple[int, int]:
    """Over a range of our frames: how many count in both prints, and how many of their bits differ."""
    frames, errors = 0, 0
    for at in range(max(start, 0, -shift), min(stop, len(ours), len(theirs) - shift)):
        if ours[at] and theirs[at + shift]:
            frames += 1
            differing = np.int64(ours[at] ^ theirs[at + shift])
            while differing:  # which LLVM turns into one instruction
                differing &= differing - 1
                errors += 1
    return frames, errors


@compiled()
def _is_copy(ours: np.ndarray, theirs: np.ndarray, shift: int, fewest_sounding: int) -> bool:
    matching, errors = 0, 0
    for start in range(max(0, -shift), min(len(ours), len(theirs) - shift), _BLOCK_FRAMES):
        frames, differing = _differences(ours, theirs, shift, start, start + _BLOCK_FRAMES)
        if differing <= _BLOCK_ERRORS * _BITS * frames:
            matching, errors = matching + frames, errors + differing
    if matching < max(_MATCHING_FRAMES[0], _MOST_OF_A_CLIP * fewest_sounding):
        return False
    (few, some, many), (strict, usual, loose) = _MATCHING_FRAMES, _ALLOWED_ERRORS
    allowed = strict + (usual - strict) * (min(matching, some) - few) / (some - few)
    allowed += (loose - usual) * (min(max(matching, some), many) - some) / (many - some)
    return errors <= allowed * _BITS * matching


@compiled()
def _find_copies(
    our_frames: np.ndarray,
    our_starts: np.ndarray,
    frames: np.ndarray,
    starts: np.ndarray,
    sounding: np.ndarray,
    places: np.ndarray,
    buckets: np.ndarray,
) -> np.ndarray:
    found = np.full(len(our_starts) - 1, -1)
    last_tried = np.full(len(sounding), -(1 << 62))  # for each of theirs, how far its frames lay from ours
    for clip in range(len(found)):
        ours = our_frames[our_starts[clip] : our_starts[clip + 1]]
        our_sounding = np.count_nonzero(ours)
        for at in range(len(ours) if our_sounding >= _MATCHING_FRAMES[0] else 0):
            if not ours[at] or found[clip] >= 0:
                continue
            bucket = ours[at] & (len(buckets) - 2)
            for entry in range(buckets[bucket], min(buckets[bucket + 1], buckets[bucket] + _MOST_CANDIDATES)):
                shift = np.int64(places[entry]) - at
                near, differing = _differences(ours, frames, shift, at - _GLANCE_FRAMES, at + _GLANCE_FRAMES)
                if differing > _ALLOWED_ERRORS[-1] * _BITS * near:
                    continue
                twin = np.searchsorted(starts, np.int64(places[entry]), side="right") - 1
                if last_tried[twin] != shift - our_starts[clip]:
                    last_tried[twin] = shift - our_starts[clip]
                    theirs = frames[starts[twin] : starts[twin + 1]]
                    if _is_copy(ours, theirs, shift - starts[twin], min(our_sounding, sounding[twin])):
                        found[clip] = twin
                        break
    return found
