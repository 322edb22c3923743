"""From a file, or a segment of one, to a mono waveform."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import soundfile

from hfspeech.audio.opening import AudioSource, name_of, open_recording, open_span
from hfspeech.audio.plain import read_plain
from hfspeech.audio.recording import Recording
from hfspeech.audio.shelf import cache_key, decoded_cache
from hfspeech.audio.waveform import to_mono_float
from hfspeech.errors import RowError
from hfspeech.limits import MAX_UTTERANCE_SAMPLES, MAX_UTTERANCE_SECONDS

MAX_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
_OPEN_RECORDINGS = 8


class Clip(NamedTuple):
    samples: np.ndarray  # (samples,) float32
    rate: int
    channels: int  # in the file


class AudioReader(contextlib.AbstractContextManager["AudioReader"]):
    """Decodes clips. Recordings that segments come from stay open, so each further segment costs one seek."""

    def __init__(self) -> None:
        self._recordings: dict[AudioSource, tuple[Hashable, Recording]] = {}
        self._segmented: set[Hashable] = set()  # those worth caching: a header alone is seldom asked for twice

    def __exit__(self, *_: object) -> None:
        while self._recordings:
            self._release_oldest()

    def header(self, source: AudioSource) -> tuple[int, int]:
        """The number of samples and the sampling rate, found without decoding where the format allows."""
        with self._reporting_damage(source):
            _, recording = self._recording(source)
        return recording.length, recording.rate

    def read(
        self,
        source: AudioSource,
        offset: float | None = None,
        duration: float | None = None,
        channel: int | None = None,
    ) -> Clip:
        """The whole file or, given `offset`, `duration` seconds of it (None: to the end). No channel: their mean."""
        if offset is None and channel is None and (clip := _read_if_plain(source)):
            return clip
        with self._reporting_damage(source):
            if offset is None:
                with open_recording(source, for_segments=False) as recording:
                    return _read_whole(recording, name_of(source), channel)
            key, recording = self._recording(source)
            self._segmented.add(key)
            return _read_segment(recording, name_of(source), offset, duration, channel)

    @contextlib.contextmanager
    def _reporting_damage(self, source: AudioSource) -> Iterator[None]:
        try:
            yield
        except soundfile.LibsndfileError as error:
            if source in self._recordings:  # a decoder that failed may not recover
                self._recordings.pop(source)[1].close()
            raise RowError("unreadable_audio", f"{name_of(source)} is damaged: {error.error_string}") from None

    def _recording(self, source: AudioSource) -> tuple[Hashable, Recording]:
        if source in self._recordings:
            entry = self._recordings.pop(source)
        else:
            key = cache_key(source)
            if cached := decoded_cache.take(key):
                self._segmented.add(key)
            entry = key, cached or open_recording(source, for_segments=True)
        if len(self._recordings) >= _OPEN_RECORDINGS:
            self._release_oldest()
        self._recordings[source] = entry
        return entry

    def _release_oldest(self) -> None:
        key, recording = self._recordings.pop(next(iter(self._recordings)))
        if recording.span is None and key in self._segmented:
            decoded_cache.put(key, recording)
        else:
            recording.close()
        self._segmented.discard(key)


def _read_if_plain(source: AudioSource) -> Clip | None:
    span = open_span(source)
    with span.file:
        plain = read_plain(span)
    if plain is None:
        return None
    samples, rate = plain
    channels = samples.shape[1]
    return Clip(to_mono_float(samples[:, 0] if channels == 1 else samples), rate, channels)


def _read_whole(recording: Recording, name: str, channel: int | None) -> Clip:
    clip = _read(recording, name, None, recording.length, channel)
    if recording.is_cut or len(clip.samples) < recording.length - recording.slack:
        raise RowError("truncated_audio", f"{name} is cut short, after {len(clip.samples) / clip.rate:.2f} s")
    return clip


def _read_segment(recording: Recording, name: str, offset: float, duration: float | None, channel: int | None) -> Clip:
    rate, seconds = recording.rate, recording.length / recording.rate
    end = seconds if duration is None else offset + duration
    cut_short = RowError("truncated_audio", f"{name} is cut short before {end:g} s")
    if recording.is_cut and max(offset, end) * rate > recording.length - 1:
        raise cut_short
    if not 0 <= offset < min(end, seconds) or end > seconds + MAX_OVERSHOOT_SECONDS:
        detail = f"the segment {offset:g} to {end:g} s is not within the {seconds:.3f} s of {name}"
        raise RowError("bad_segment", detail)
    start = min(_nearest_sample(offset, rate), recording.length)
    count = recording.length - start
    if duration is not None:
        count = min(count, _nearest_sample(duration, rate))
    clip = _read(recording, name, start, count, channel)
    if len(clip.samples) < count - recording.slack:
        raise cut_short
    return clip


def _nearest_sample(seconds: float, rate: int) -> int:
    """Halves round up, as in Kaldi and Lhotse."""
    return int(round(seconds * rate, 8) + 0.5)


def _read(recording: Recording, name: str, start: int | None, count: int, channel: int | None) -> Clip:
    rate, channels = recording.rate, recording.channels
    if count > (most := min(MAX_UTTERANCE_SECONDS * rate, MAX_UTTERANCE_SAMPLES)):
        detail = f"{name} gives {count / rate:.0f} s; the limit for one row is {most // rate} s. Cut it into segments"
        raise RowError("too_long", detail)
    if channel is not None and not 0 <= channel < channels:
        raise RowError("bad_segment", f"{name} has no channel {channel}: it has {channels}, counted from 0")
    blocks = []
    for block in recording.blocks(start, count):
        mono = to_mono_float(block if channel is None or channels == 1 else block[:, channel].copy())
        if block.dtype.kind == "f" and not np.isfinite(mono).all():
            raise RowError("non_finite", f"{name} holds NaN or infinite samples")
        blocks.append(mono)
    samples = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])
    return Clip(samples, rate, channels)
