"""Where there is speech, by Silero VAD, and the best pauses at which to cut it."""

import importlib.metadata
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from hfspeech.errors import HfspeechError, import_extra, install_hint

RATE = 16000
_FRAME, _CONTEXT = 512, 64  # samples; without those before each frame, the model gives wrong answers and no error
FRAME_SECONDS = _FRAME / RATE
BLOCK_SECONDS = 32  # a whole number of frames
_MODEL = "silero_vad/data/silero_vad_16k_sequence.onnx"

_SPEECH, _SILENCE = 0.5, 0.35  # speech must reach the first probability, and lasts while it is over the second
_SHORTEST_PAUSE = 0.2
_PADDING = 0.3
_SLIVER = 0.1

LONGEST_GAP = 2.0  # seconds inside a row; a longer one may hold music, or speech that nobody wrote down
_CLEAR_PAUSE = 0.25  # seconds; each this much more of a pause divides the cost of cutting there by e
_SHORT_ROW = 100.0  # the cost of a row under `min_duration`, where that of any row is 1
_EVENNESS = 0.05  # among packings that are otherwise as good, rows of like length win

Unit = tuple[float, float, float]  # of speech: its start and end in seconds, and the cost of cutting before it


class SpeechDetector:
    def __init__(self) -> None:
        onnxruntime = import_extra("onnxruntime", "segment", "Finding pauses")
        try:
            # Found without importing the package, which would confine torch to one thread.
            path = importlib.metadata.distribution("silero-vad").locate_file(_MODEL)
            model = Path(str(path)).read_bytes()
        except (importlib.metadata.PackageNotFoundError, OSError):
            raise HfspeechError(f"Finding pauses needs silero-vad 6.3 or later. {install_hint('segment')}") from None
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])

    def probabilities(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """`(frames,)`: that each frame is speech. Every block but the last is a whole number of frames at `RATE`."""
        hidden = cell = np.zeros((1, 1, 128), np.float32)
        context, found = np.zeros(_CONTEXT, np.float32), []
        for block in blocks:
            samples = np.concatenate([context, block, np.zeros(-len(block) % _FRAME, np.float32)])
            if len(block):
                rows = np.lib.stride_tricks.sliding_window_view(samples, _CONTEXT + _FRAME)[::_FRAME].copy()
                inputs = {"input": rows, "h": hidden, "c": cell}
                speech, hidden, cell = self._session.run(["speech_probs", "hn", "cn"], inputs)
                found.append(speech.ravel())
            context = samples[-_CONTEXT:]
        return np.concatenate([np.zeros(0), *found])


def speech_units(probabilities: np.ndarray, seconds: float, max_duration: float) -> list[Unit]:
    """Stretches of speech with a little of the pause on each side, none longer than `max_duration`."""
    longest = int((max_duration - 2 * _PADDING) / FRAME_SECONDS)
    frames = [part for stretch in _stretches(probabilities) for part in _shortened(*stretch, probabilities, longest)]
    times = [(first * FRAME_SECONDS, stop * FRAME_SECONDS) for first, stop in frames]
    pauses = [math.inf, *(start - end for (_, end), (start, _) in itertools.pairwise(times)), math.inf]
    return [
        (
            round(max(start - min(before / 2, _PADDING), 0), 3),
            round(min(end + min(after / 2, _PADDING), math.floor(seconds * 1000) / 1000), 3),
            pause_cost(before),
        )
        for (start, end), before, after in zip(times, pauses, pauses[1:], strict=False)
    ]


def units_between(probabilities: np.ndarray, start: float, end: float, max_duration: float) -> list[Unit]:
    """Those of a part of the recording, whose edges they do not pass."""
    first, last_moment = round(start / FRAME_SECONDS), math.floor(end * 1000) / 1000
    offset = first * FRAME_SECONDS
    units = speech_units(probabilities[first : math.ceil(end / FRAME_SECONDS)], end - offset + 0.001, max_duration)
    within = ((round(max(a + offset, start), 3), round(min(b + offset, last_moment), 3), cost) for a, b, cost in units)
    # A sliver at an edge is the last frame of a word on the other side.
    return [
        unit
        for unit in within
        if seconds_spoken(probabilities, *unit[:2]) > _SLIVER or start < unit[0] < unit[1] < last_moment
    ]


def seconds_spoken(probabilities: np.ndarray, start: float, end: float) -> float:
    frames = probabilities[round(start / FRAME_SECONDS) : round(end / FRAME_SECONDS)]
    return np.count_nonzero(frames > _SILENCE) * FRAME_SECONDS


def is_unbroken(probabilities: np.ndarray, start: float, end: float) -> bool:
    """Whether it is all speech."""
    return first_pause(probabilities, start, end) is None


def first_pause(probabilities: np.ndarray, start: float, towards: float) -> float | None:
    """The first moment without speech from `start` to `towards`, which may lie before it."""
    first, last, step = int(start // FRAME_SECONDS), int(towards // FRAME_SECONDS), 1 if towards >= start else -1
    for frame in range(first, last + step, step):
        if not 0 <= frame < len(probabilities) or probabilities[frame] <= _SILENCE:
            moment = min(max((frame + 0.5) * FRAME_SECONDS, min(start, towards)), max(start, towards))
            return start if frame == first else math.floor(moment * 1000 + 1e-6) / 1000
    return None


def spoken_stretches(probabilities: np.ndarray) -> list[tuple[float, float]]:
    return [(first * FRAME_SECONDS, stop * FRAME_SECONDS) for first, stop in _stretches(probabilities)]


def _stretches(probabilities: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(probabilities > _SILENCE, prepend=False, append=False))
    stretches: list[tuple[int, int]] = []
    for first, stop in edges.reshape(-1, 2).tolist():
        goes_on = stretches and (first - stretches[-1][1]) * FRAME_SECONDS < _SHORTEST_PAUSE
        stretches.append((stretches.pop()[0] if goes_on else first, stop))
    return [(first, stop) for first, stop in stretches if probabilities[first:stop].max() >= _SPEECH]


def _shortened(first: int, stop: int, probabilities: np.ndarray, longest: int) -> Iterator[tuple[int, int]]:
    """Speech with no clear pause is cut where it is least like speech."""
    while stop - first > longest:
        earliest, latest = first + longest // 4, min(first + longest, stop - longest // 4)
        cut = earliest + int(probabilities[earliest:latest].argmin())
        yield first, cut
        first = cut
    yield first, stop


def pause_cost(seconds: float) -> float:
    """How bad it is to cut at a pause of this length, in rows."""
    return 3 * math.exp(-max(seconds, -_CLEAR_PAUSE) / _CLEAR_PAUSE)


def windows(probabilities: np.ndarray, seconds: float, longest: float) -> list[tuple[float, float]]:
    """The speech, in stretches that a model can hear at once."""
    units = speech_units(probabilities, seconds, longest)
    return [(units[row][0][0], units[row][-1][1]) for row in pack_units(units, longest)]


def pack_units(
    units: Sequence[Unit], max_duration: float, min_duration: float = 0.0, breaks: Collection[int] = ()
) -> Iterator[slice]:
    """As `partition`, but a row also ends at each long gap, and before each unit whose index is in `breaks`."""
    gaps = {index for index in range(1, len(units)) if units[index][0] - units[index - 1][1] > LONGEST_GAP}
    for first, stop in itertools.pairwise([0, *sorted(gaps.union(breaks)), len(units)]):
        for part in partition(units[first:stop], max_duration, min_duration):
            yield slice(first + part.start, first + part.stop)


def partition(units: Sequence[Unit], max_duration: float, min_duration: float = 0.0) -> list[slice]:
    """The cheapest way to part units, in order of start, into rows that are not too long."""
    starts, ends, cut_costs = np.array(units).reshape(-1, 3).T
    longest = max_duration + 1e-9
    totals, firsts = np.zeros(len(units) + 1), [0]
    for last in range(len(units)):
        earliest = min(last, int(np.searchsorted(starts, ends[last] - longest)))
        window = slice(earliest, last + 1)
        durations = np.maximum.accumulate(ends[window][::-1])[::-1] - starts[window]  # an earlier unit may end later
        costs = totals[window] + 1 + cut_costs[window] + _SHORT_ROW * (durations < min_duration)
        costs += _EVENNESS * np.minimum(durations / longest, 1) ** 2
        costs[:-1][durations[:-1] > longest] = np.inf
        firsts.append(earliest + int(costs.argmin()))
        totals[last + 1] = costs.min()
    parts, stop = [], len(units)
    while stop:
        parts.append(slice(firsts[stop], stop))
        stop = firsts[stop]
    return parts[::-1]
