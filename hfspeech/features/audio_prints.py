"""Finding copies of a clip that were re-encoded, resampled, turned down, trimmed or set inside a longer one.

A clip's print has 24 bits for each 20 ms. Each says whether one band of the telephone range gained on its neighbour
over the last 60 ms, which no change of level or codec upsets. Frames that are quiet or steady are 0, and never count.
Equal frames suggest where two clips might line up, and the share of differing bits then decides.

Corpora store prints, so what `audio_print` gives must not change. How prints are matched may.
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
_LEAST_MOVED = 0.03  # of a frame's energy, between bands; or the hiss under a steady tone would make its print
_SOUNDING = 1 << _BITS  # set in every frame that counts

_BLOCK_FRAMES, _BLOCK_ERRORS = 15, 0.35  # two clips are compared in blocks, so that a shared jingle is seen to end
_MOST_OF_A_SOUND, _NEARLY_ALL_OF_A_SOUND = 0.75, 0.9
# The share of bits that may differ, by the frames that match. One speaker can say a word twice nearly alike.
_MATCHING_FRAMES, _ALLOWED_ERRORS = (20.0, 35.0, 70.0), (0.06, 0.16, 0.26)
# Tones, beeps and sweeps have few patterns, so they are alike by chance. A match must keep saying something new.
_REMEMBERED_FRAMES, _NEW_BITS_A_FRAME = 100, 1.1
_BRIEF_FRAMES, _BRIEF_NEW_BITS = 40, 100  # anything is new at first, so a brief match needs more
_GLANCE_FRAMES = 12
_MOST_CANDIDATES = 32  # for one frame; more are a jingle or a tone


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
def _plan(rate: int) -> kernel.KernelTables:
    hop, length = rate // _FRAMES_A_SECOND, int(rate * _WINDOW_SECONDS)
    # Its squares add up to 1 from hop to hop, so that it matters little where a copy begins.
    slope = np.minimum(np.arange(length) + 0.5, np.arange(length)[::-1] + 0.5) / (length - hop)
    window = np.sin(np.pi / 2 * np.sin(np.pi / 2 * np.minimum(slope, 1)) ** 2)
    size = 1 << (length - 1).bit_length()
    edges = np.linspace(np.log(_LOW_HZ + 700), np.log(_HIGH_HZ + 700), _BITS + 3)
    points = np.log(np.linspace(0, rate / 2, size // 2 + 1) + 700)
    filters = np.maximum(0, 1 - np.abs(points - edges[1:-1, None]) / (edges[1] - edges[0]))
    return kernel.make_plan(window, filters, hop=hop, floor=1e-30)


@compiled(fastmath={"reassoc"}, error_model="numpy")
def _bits(energies: np.ndarray) -> np.ndarray:
    frames, bands = max(len(energies) - _SMOOTHED_FRAMES + 1, 0), _BITS + 1
    flat, sums = energies.ravel(), np.empty(frames * bands, np.float32)
    for at in range(len(sums)):  # one flat loop, which vectorises
        total = np.float32(0)
        for later in range(_SMOOTHED_FRAMES):
            total += flat[np.uint64(at + later * bands)]
        sums[at] = total
    shares, totals = sums.reshape(frames, bands), np.zeros(frames, np.float32)
    for frame in range(frames):
        total = np.float32(0)
        for band in range(bands):
            total += shares[frame, band]
        totals[frame], scale = total, np.float32(1) / total
        for band in range(bands):
            shares[frame, band] = shares[frame, band] * scale + np.float32(_EMPTY_BAND)
    bits, loudest = np.zeros(max(frames - _LAG_FRAMES, 0), np.uint32), 0.0
    for frame in range(len(bits)):
        if frame % 16 == 0:
            loudest = totals[max(frame - _NEARBY_FRAMES, 0) : frame + 16 + _NEARBY_FRAMES].max()
        later = frame + _LAG_FRAMES
        if min(totals[frame], totals[later]) > _QUIET * loudest:
            value, clear, moved = _SOUNDING, 0, np.float32(0)
            for band in range(bands):
                moved += abs(shares[later, band] - shares[frame, band])
            for band in range(_BITS):
                after = shares[later, band] * shares[frame, band + 1]
                before = shares[frame, band] * shares[later, band + 1]
                value |= (after > before) << band
                clear += max(after, before) > np.float32(_CLEAR_CHANGE) * min(after, before)
            if clear >= _FEWEST_CLEAR_CHANGES and moved > _LEAST_MOVED:
                bits[frame] = value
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
def _ones(value: int) -> int:
    count, rest = 0, np.int64(value)
    while rest:  # which LLVM turns into one instruction
        rest &= rest - 1
        count += 1
    return count


@compiled()
def _differences(ours: np.ndarray, theirs: np.ndarray, shift: int, start: int, stop: int) -> tuple[int, int]:
    """Over a range of our frames: how many count in both prints, and how many of their bits differ."""
    frames, errors = 0, 0
    for at in range(max(start, 0, -shift), min(stop, len(ours), len(theirs) - shift)):
        if ours[at] and theirs[at + shift]:
            frames += 1
            errors += _ones(ours[at] ^ theirs[at + shift])
    return frames, errors


@compiled()
def _best_shift(ours: np.ndarray, theirs: np.ndarray, near: int) -> int:
    """Prints change slowly enough to be alike a frame or two away from where they line up."""
    best, most = near, 0
    for shift in range(near - 2, near + 3):
        frames, errors = _differences(ours, theirs, shift, 0, len(ours))
        if _BITS * frames - 2 * errors > most:
            best, most = shift, _BITS * frames - 2 * errors
    return best


@compiled()
def _is_varied(ours: np.ndarray, theirs: np.ndarray, shift: int) -> bool:
    """A frame's new bits are those by which both prints depart from the nearest earlier frame, or from its inverse.

    What fades gives the inverse of what swelled, and bits that change in one print only are noise.
    """
    first, frames, new = max(0, -shift), 0, 0
    for at in range(first, min(len(ours), len(theirs) - shift)):
        if ours[at] and theirs[at + shift]:
            fewest = _BITS // 2
            for earlier in range(max(first, at - _REMEMBERED_FRAMES), at):
                if ours[earlier] and theirs[earlier + shift]:
                    we, they = ours[at] ^ ours[earlier], theirs[at + shift] ^ theirs[earlier + shift]
                    fewest = min(fewest, _ones(we & they), _BITS - _ones(we | they))
            frames, new = frames + 1, new + fewest
    return new >= (_BRIEF_NEW_BITS if frames < _BRIEF_FRAMES else _NEW_BITS_A_FRAME * frames)


@compiled()
def _is_alike(ours: np.ndarray, theirs: np.ndarray, shift: int, fewest_sounding: int) -> bool:
    matching, errors = 0, 0
    for start in range(max(0, -shift), min(len(ours), len(theirs) - shift), _BLOCK_FRAMES):
        frames, differing = _differences(ours, theirs, shift, start, start + _BLOCK_FRAMES)
        if differing <= _BLOCK_ERRORS * _BITS * frames:
            matching, errors = matching + frames, errors + differing
    # Where a clip is mainly pauses, a jingle can be most of its sound without being most of the clip.
    share = _MOST_OF_A_SOUND if 2 * matching > min(len(ours), len(theirs)) else _NEARLY_ALL_OF_A_SOUND
    if matching < max(_MATCHING_FRAMES[0], share * fewest_sounding):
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
    last_dull = np.full(len(sounding), -1)  # and which of ours was alike but not varied, as at every other shift
    for clip in range(len(found)):
        ours = our_frames[our_starts[clip] : our_starts[clip + 1]]
        our_sounding = int(np.count_nonzero(ours))
        for at in range(len(ours) if our_sounding >= _MATCHING_FRAMES[0] else 0):
            if not ours[at] or found[clip] >= 0:
                continue
            bucket = ours[at] & (len(buckets) - 2)
            for entry in range(buckets[bucket], min(buckets[bucket + 1], buckets[bucket] + _MOST_CANDIDATES)):
                shift = int(np.int64(places[entry]) - at)
                near, differing = _differences(ours, frames, shift, at - _GLANCE_FRAMES, at + _GLANCE_FRAMES)
                if differing > _ALLOWED_ERRORS[-1] * _BITS * near:
                    continue
                twin = np.searchsorted(starts, np.int64(places[entry]), side="right") - 1
                if last_tried[twin] == shift - our_starts[clip] or last_dull[twin] == clip:
                    continue
                last_tried[twin] = shift - our_starts[clip]
                theirs = frames[starts[twin] : starts[twin + 1]]
                if _is_alike(ours, theirs, shift - starts[twin], min(our_sounding, int(sounding[twin]))):
                    if _is_varied(ours, theirs, _best_shift(ours, theirs, shift - starts[twin])):
                        found[clip] = twin
                        break
                    last_dull[twin] = clip
    return found
