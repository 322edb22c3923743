"""From a file, or a segment of one, to a mono waveform. Plain WAV and FLAC take shortcuts."""

import contextlib
import io
import struct
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import fastcrc
import numpy as np
import soundfile

from hfspeech.audio.channels import MIX, frame_powers, seconds_in_turn
from hfspeech.audio.containers import flac
from hfspeech.audio.containers.layout import Layout, after_id3
from hfspeech.audio.decoders import Recording
from hfspeech.audio.locations import Span
from hfspeech.audio.opening import AudioSource, cache_key, decoded_cache, name_of, open_recording, open_span
from hfspeech.audio.waveform import to_mono_float
from hfspeech.errors import RowError
from hfspeech.limits import (
    MAX_CHANNELS,
    MAX_SAMPLING_RATE,
    MAX_UTTERANCE_SAMPLES,
    MAX_UTTERANCE_SECONDS,
    MIN_SAMPLING_RATE,
)

MAX_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
_OPEN_RECORDINGS = 8
_GAP_SLACK_SECONDS = 0.1  # a codec begins a frame or so before its sound

_MAX_VALUES = 1 << 23  # longer files are read block by block
_WAV_HEADER = struct.Struct("<4s4x8sIHHI4xHH4sI")

_LAST_BLOCK = 0x80  # a flag in a metadata block's first byte


class Clip(NamedTuple):
    samples: np.ndarray  # (samples,) float32
    rate: int
    channels: int  # in the file
    in_turn: float = 0.0  # `seconds_in_turn`, of channels that were averaged unasked

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class AudioReader(contextlib.AbstractContextManager["AudioReader"]):
    """Decodes clips. Recordings that segments come from stay open, so each further segment costs one seek.

    `language` chooses among the audio tracks of a file that has several. A segment in which a video has no sound at
    all is rejected, unless `reads_gaps`, which is for going through a recording block by block.
    """

    def __init__(self, *, reads_gaps: bool = False) -> None:
        self._reads_gaps = reads_gaps
        self.track_choices: dict[str, str] = {}  # each that was made, and the first file for which it was
        self._recordings: dict[AudioSource, tuple[Hashable, Recording]] = {}
        self._segmented: set[Hashable] = set()  # those worth caching: a header alone is seldom asked for twice

    def __exit__(self, *_: object) -> None:
        for source in list(self._recordings):
            self._release(source)

    def header(self, source: AudioSource, language: str | None = None) -> tuple[int, int]:
        """The number of samples and the sampling rate, found without decoding where the format allows."""
        with self._reporting_damage(source):
            _, recording = self._recording(source, language)
        return recording.length, recording.rate

    def channels(self, source: AudioSource, language: str | None = None) -> int:
        with self._reporting_damage(source):
            return self._recording(source, language)[1].channels

    def read(
        self,
        source: AudioSource,
        offset: float | None = None,
        duration: float | None = None,
        channel: int | None = None,
        language: str | None = None,
    ) -> Clip:
        """The whole file or, given `offset`, `duration` seconds of it (None: to the end). No channel: their mean."""
        if offset is None and channel is None and (clip := _read_if_plain(source)):
            return clip
        with self._reporting_damage(source):
            if offset is None:
                with open_recording(source, language, for_segments=False) as recording:
                    self._note_track(source, recording)
                    return _read_whole(recording, name_of(source), channel)
            key, recording = self._recording(source, language)
            self._segmented.add(key)
            clip = _read_segment(recording, name_of(source), offset, duration, channel)
            if not self._reads_gaps:
                _refuse_gap(recording, name_of(source), offset, offset + clip.seconds)
            return clip

    @contextlib.contextmanager
    def _reporting_damage(self, source: AudioSource) -> Iterator[None]:
        try:
            yield
        except soundfile.LibsndfileError as error:
            if source in self._recordings:  # a decoder that failed may not recover
                self._recordings.pop(source)[1].close()
            raise RowError("unreadable_audio", f"{name_of(source)} is damaged: {error.error_string}") from None

    def _note_track(self, source: AudioSource, recording: Recording) -> None:
        if recording.track:
            self.track_choices.setdefault(recording.track.choice, name_of(source))

    def _recording(self, source: AudioSource, language: str | None) -> tuple[Hashable, Recording]:
        if source in self._recordings and (track := self._recordings[source][1].track) and track.language != language:
            self._release(source)
        if source in self._recordings:
            entry = self._recordings.pop(source)
        else:
            key = cache_key(source)
            cached = decoded_cache.take(key) or decoded_cache.take((key, language))
            recording = cached or open_recording(source, language, for_segments=True)
            entry = (key, language) if recording.track else key, recording  # a lone track serves every language
            self._note_track(source, recording)
            if cached:
                self._segmented.add(entry[0])
        if len(self._recordings) >= _OPEN_RECORDINGS:
            self._release(next(iter(self._recordings)))
        self._recordings[source] = entry
        return entry

    def _release(self, source: AudioSource) -> None:
        key, recording = self._recordings.pop(source)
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
    if (channels := samples.shape[1]) == 1:
        return Clip(to_mono_float(samples[:, 0]), rate, channels)
    return Clip(to_mono_float(samples), rate, channels, seconds_in_turn(frame_powers(samples, rate)))


def _read_whole(recording: Recording, name: str, channel: int | None) -> Clip:
    clip = _read(recording, name, None, recording.length, channel)
    if recording.is_cut or len(clip.samples) < recording.length - recording.slack:
        raise RowError("truncated_audio", f"{name} is cut short, after {clip.seconds:.2f} s")
    return clip


def _read_segment(recording: Recording, name: str, offset: float, duration: float | None, channel: int | None) -> Clip:
    rate, seconds = recording.rate, recording.length / recording.rate
    end = seconds if duration is None else offset + duration
    cut_short = RowError("truncated_audio", f"{name} is cut short before {end:g} s")
    if recording.is_cut and max(offset, end) * rate > recording.length - 1:
        raise cut_short
    # A player is silent while the picture outlasts the sound.
    played = max(seconds, recording.timeline.end) if recording.timeline and not recording.is_cut else seconds
    if not 0 <= offset < min(end, seconds) or end > played + MAX_OVERSHOOT_SECONDS:
        what = f"the sound of {name}" if recording.timeline else name
        detail = f"the segment {offset:g} to {end:g} s is not within the {seconds:.3f} s of {what}"
        raise RowError("bad_segment", detail)
    start = min(_nearest_sample(offset, rate), recording.length)
    count = recording.length - start
    if duration is not None:
        count = min(_nearest_sample(played, rate) - start, _nearest_sample(duration, rate))
    clip = _read(recording, name, start, count, channel)
    if played > seconds:
        return clip._replace(samples=np.pad(clip.samples, (0, count - len(clip.samples))))
    if len(clip.samples) < count - recording.slack:
        raise cut_short
    return clip


def _refuse_gap(recording: Recording, name: str, start: float, end: float) -> None:
    for begins, ends in recording.timeline.gaps if recording.timeline else ():
        if begins <= start + _GAP_SLACK_SECONDS and end <= ends + _GAP_SLACK_SECONDS and start < ends and begins < end:
            detail = f"{name} has no sound from {begins:.2f} to {ends:.2f} s, so none from {start:g} to {end:g} s"
            raise RowError("bad_segment", detail)


def _nearest_sample(seconds: float, rate: int) -> int:
    """Halves round up, as in Kaldi and Lhotse."""
    return int(round(seconds * rate, 8) + 0.5)


def _read(recording: Recording, name: str, start: int | None, count: int, channel: int | None) -> Clip:
    rate, channels = recording.rate, recording.channels
    if count > (most := min(MAX_UTTERANCE_SECONDS * rate, MAX_UTTERANCE_SAMPLES)):
        detail = f"{name} gives {count / rate:.0f} s; the limit for one row is {most // rate} s. Cut it into segments"
        raise RowError("too_long", detail)
    if channels > 1 and channel not in (None, MIX, *range(channels)):
        raise RowError("bad_segment", f"{name} has no channel {channel}: its channels are 0 to {channels - 1}")
    for begins, ends in recording.timeline.damaged if recording.timeline else ():
        if begins * rate < (start or 0) + count and (start or 0) < ends * rate:
            raise RowError("unreadable_audio", f"the sound of {name} is damaged from {begins:.2f} to {ends:.2f} s")
    blocks, powers = [], []
    for block in recording.blocks(start, count):
        mono = to_mono_float(block if channel in (None, MIX) or channels == 1 else block[:, channel].copy())
        if block.dtype.kind == "f" and not np.isfinite(mono).all():
            raise RowError("non_finite", f"{name} holds NaN or infinite samples")
        blocks.append(mono)
        powers += [frame_powers(block, rate)] if channel is None and channels > 1 else []
    samples = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])
    return Clip(samples, rate, channels, seconds_in_turn(np.hstack(powers)) if powers else 0.0)


def read_plain(span: Span) -> tuple[np.ndarray, int] | None:
    """int16 `(samples, channels)` and the rate; or None if anything is in doubt, for the general reader to judge."""
    head = span.at(0, _WAV_HEADER.size)
    if len(head) < _WAV_HEADER.size or span.size > 4 * _MAX_VALUES:
        return None
    if head.startswith(b"fLaC"):
        return _read_flac(span, flac.StreamInfo.of(head))
    riff, wave, format_size, coding, channels, rate, frame_bytes, bits, name, size = _WAV_HEADER.unpack(head)
    if (riff, wave, format_size, coding, bits, name) != (b"RIFF", b"WAVEfmt ", 16, 1, 16, b"data"):
        return None
    if not channels or frame_bytes != 2 * channels or size % frame_bytes or size != span.size - len(head):
        return None
    if not _is_within_limits(size // frame_bytes, channels, rate):
        return None
    return _as_samples(span.at(len(head), size), size // frame_bytes, channels, rate)


def _read_flac(span: Span, info: flac.StreamInfo) -> tuple[np.ndarray, int] | None:
    import miniaudio

    if info.bits != 16 or not _is_within_limits(info.samples, info.channels, info.rate):
        return None
    data = span.at(0, span.size)
    if flac.survey(Span(io.BytesIO(data), 0, len(data)), search_all=True) != Layout():
        return None
    try:
        decoded = miniaudio.flac_read_s16(data)
    except miniaudio.DecodeError:
        return None
    return _as_samples(memoryview(decoded.samples).cast("B"), info.samples, info.channels, info.rate)


def _is_within_limits(count: int, channels: int, rate: int) -> bool:
    is_short = 0 < count * channels <= _MAX_VALUES and count <= MAX_UTTERANCE_SECONDS * rate
    return is_short and channels <= MAX_CHANNELS and MIN_SAMPLING_RATE <= rate <= MAX_SAMPLING_RATE


def _as_samples(data: bytes | memoryview, count: int, channels: int, rate: int) -> tuple[np.ndarray, int] | None:
    if len(data) != 2 * count * channels:  # miniaudio drops a damaged frame without a word
        return None
    return np.frombuffer(data, "<i2").reshape(count, channels), rate


def own_flac(source: AudioSource, clip: Clip, samples: np.ndarray, rate: int) -> bytes | None:
    """`source`'s bytes without its metadata, if they can stand for `waveform.encode(samples, rate)`; else None.

    `clip` is what `AudioReader.read` gave from `source`, which shows that it is undamaged. They can if it is the whole
    of a mono 16-bit FLAC file at `rate`, and `samples` is that very array, neither resampled, scaled nor cut.
    Tags, pictures and cue sheets may hold names and local paths, so only the stream's description is kept.
    """
    if samples is not clip.samples or (clip.rate, clip.channels) != (rate, 1):
        return None
    whole = open_span(source)
    with contextlib.closing(whole.file):
        span = whole.part(after_id3(whole))
        head = span.at(0, flac.STREAM_INFO_END)
        info = flac.StreamInfo.of(head)
        if not head.startswith(b"fLaC") or (info.bits, info.samples) != (16, len(samples)):
            return None
        frames = span.at(_first_frame(span), span.size)
    return b"fLaC" + bytes([_LAST_BLOCK]) + head[5:] + frames if _holds_only_frames(frames) else None


def _first_frame(span: Span) -> int:
    position = 4
    while header := span.at(position, 4):
        position += 4 + int.from_bytes(header[1:], "big")
        if header[0] & _LAST_BLOCK:
            break
    return min(position, span.size)


def _holds_only_frames(data: bytes) -> bool:
    """Each frame ends with a CRC-16 that makes its own zero, and so that of any run of sound frames is zero."""
    return data.startswith(b"\xff") and fastcrc.crc16.umts(data) == 0
