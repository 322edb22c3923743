"""Where there is speech, by Silero VAD, and where to cut it when there is no text to go by."""

import importlib.metadata
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from hfspeech.errors import HfspeechError, import_extra, install_hint
from hfspeech.recordings.pieces import Piece, cut_cost
from hfspeech.recordings.sound import Heard, Sound

RATE = 16000
_FRAME, _CONTEXT = 512, 64  # samples; without those before each frame, the model gives wrong answers and no error
FRAME_SECONDS = _FRAME / RATE
_BLOCK_SECONDS = 32  # a whole number of frames
_MODEL = "silero_vad/data/silero_vad_16k_sequence.onnx"

_SPEECH, _SILENCE = 0.5, 0.35  # speech must reach the first probability, and lasts while it is over the second
_SHORTEST_PAUSE = 0.2
_PADDING = 0.3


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


def blocks_of(sound: Sound, heard: Heard) -> Iterator[np.ndarray]:
    for start in sound.starts(_BLOCK_SECONDS, heard):
        yield sound.read(start, start + _BLOCK_SECONDS, RATE)


def speech_pieces(probabilities: np.ndarray, seconds: float, max_duration: float) -> list[Piece]:
    """Stretches of speech with a little of the pause on each side, none longer than `max_duration`."""
    longest = int((max_duration - 2 * _PADDING) / FRAME_SECONDS)
    frames = [part for stretch in _stretches(probabilities) for part in _shortened(*stretch, probabilities, longest)]
    times = [(first * FRAME_SECONDS, stop * FRAME_SECONDS) for first, stop in frames]
    pauses = [math.inf, *(start - end for (_, end), (start, _) in itertools.pairwise(times)), math.inf]
    return [
        Piece(
            "",
            round(max(start - min(before / 2, _PADDING), 0), 3),
            round(min(end + min(after / 2, _PADDING), math.floor(seconds * 1000) / 1000), 3),
            cut_cost(before),
        )
        for (start, end), before, after in zip(times, pauses, pauses[1:], strict=False)
    ]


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
