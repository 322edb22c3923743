"""From a file, or a segment of one, to a mono waveform."""

import contextlib
import io
import os
import tempfile
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile

from hfspeech.audio import locations, pyav, truncation
from hfspeech.audio.waveform import check_rate, to_mono_float
from hfspeech.errors import RowError
from hfspeech.limits import MAX_CHANNELS, MAX_UTTERANCE_SAMPLES, MAX_UTTERANCE_SECONDS

Source = str | bytes  # a location, or a file's content

MAX_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
_OPEN_RECORDINGS = 8
_BLOCK_VALUES = 1 << 23  # many channels are mixed down block by block
_MP3_PREROLL = 6 * truncation.MP3_FRAME  # a frame borrows bits from those before it
_UNKNOWN_LENGTH = 1 << 62


class Clip(NamedTuple):
    samples: np.ndarray  # (samples,) float32
    rate: int
    channels: int  # in the file


class _File(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile would seek to where it already is after each read, which makes FLAC and MP3 decode again."""
        return False


class AudioReader(contextlib.AbstractContextManager["AudioReader"]):
    """Decodes clips. Recordings that segments come from stay open, so each further segment costs one seek."""

    def __init__(self) -> None:
        self._recordings: dict[Source, soundfile.SoundFile] = {}

    def __exit__(self, *_: object) -> None:
        while self._recordings:
            self._recordings.popitem()[1].close()

    def header(self, source: Source) -> tuple[int, int]:
        """The stated number of samples and the sampling rate."""
        file = self._recording(source)
        return file.frames, file.samplerate

    def read(
        self, source: Source, offset: float | None = None, duration: float | None = None, channel: int | None = None
    ) -> Clip:
        """The whole file or, given `offset`, `duration` seconds of it (None: to the end). No channel: their mean."""
        try:
            if offset is not None:
                return _read_segment(self._recording(source), _name(source), offset, duration, channel)
            return _read_whole(source, channel)
        except soundfile.LibsndfileError as error:
            self.__exit__()  # a decoder that failed may not recover
            raise RowError("unreadable_audio", f"{_name(source)} is damaged: {error.error_string}") from None

    def _recording(self, source: Source) -> soundfile.SoundFile:
        file = self._recordings.pop(source) if source in self._recordings else _open(source)
        if len(self._recordings) >= _OPEN_RECORDINGS:
            self._recordings.pop(next(iter(self._recordings))).close()
        self._recordings[source] = file
        return file


def _name(source: Source) -> str:
    return locations.name_of(source) if isinstance(source, str) else "the embedded audio"


def _binary(source: Source) -> BinaryIO:
    try:
        return locations.open_binary(source) if isinstance(source, str) else io.BytesIO(source)
    except OSError as error:
        raise RowError("unreadable_audio", f"cannot open {_name(source)}: {error.strerror}") from None


def _open(source: Source) -> soundfile.SoundFile:
    if isinstance(source, str):
        locations.require_file(source)
    is_file = isinstance(source, str) and locations.member_size(source) is None
    try:
        file = _File(source if is_file else _binary(source))
    except (soundfile.LibsndfileError, TypeError):  # TypeError: a `.raw` name asks for a rate
        file = _open_transcoded(source)
    if file.frames >= _UNKNOWN_LENGTH:  # FLAC written to a pipe, in which libsndfile cannot seek
        file.close()
        file = _open_transcoded(source)
    if file.channels > MAX_CHANNELS:
        raise RowError("unreadable_audio", f"{_name(source)} has {file.channels} channels; the limit is {MAX_CHANNELS}")
    check_rate(file.samplerate)
    return file


def _open_transcoded(source: Source) -> soundfile.SoundFile:
    with _binary(source) as original, tempfile.TemporaryFile() as pcm:
        pyav.transcode(original, pcm, _name(source))
        os.lseek(pcm.fileno(), 0, os.SEEK_SET)
        return _File(os.dup(pcm.fileno()))


def _read_whole(source: Source, channel: int | None) -> Clip:
    def first_bytes(count: int) -> bytes:
        with _binary(source) as binary:
            return binary.read(count)

    name = _name(source)
    with _open(source) as file:
        clip = _read(file, name, file.frames, channel)
        if not truncation.is_cut_short(file, len(clip.samples), first_bytes):
            return clip
        # libsndfile stops at its own estimate of a variable-rate MP3's length, which can fall short.
        stopped_early = file.format == "MP3" and len(clip.samples) == file.frames
    if not (stopped_early and truncation.count_mp3_samples(first_bytes(-1))[1]):
        raise RowError("truncated_audio", f"{name} is cut short, after {len(clip.samples) / clip.rate:.2f} s")
    with _open_transcoded(source) as file:
        return _read(file, name, file.frames, channel)


def _read_segment(
    file: soundfile.SoundFile, name: str, offset: float, duration: float | None, channel: int | None
) -> Clip:
    rate, length = file.samplerate, file.frames / file.samplerate
    end = length if duration is None else offset + duration
    outside = RowError("bad_segment", f"the segment {offset:g} to {end:g} s is not within the {length:.3f} s of {name}")
    if not 0 <= offset < min(end, length) or end > length + MAX_OVERSHOOT_SECONDS:
        raise outside
    start = min(_nearest_sample(offset, rate), file.frames)
    wanted = file.frames - start if duration is None else _nearest_sample(duration, rate)
    preroll = min(start, _MP3_PREROLL) if file.format == "MP3" else 0
    file.seek(start - preroll)
    clip = _read(file, name, preroll + min(wanted, file.frames - start), channel)
    if len(clip.samples) - preroll < wanted - MAX_OVERSHOOT_SECONDS * rate - 1:
        raise RowError("truncated_audio", f"{name} is cut short before {end:g} s")
    return clip._replace(samples=clip.samples[preroll:])


def _nearest_sample(seconds: float, rate: int) -> int:
    """Halves round up, as in Kaldi and Lhotse."""
    return int(round(seconds * rate, 8) + 0.5)


def _read(file: soundfile.SoundFile, name: str, count: int, channel: int | None) -> Clip:
    rate, channels = file.samplerate, file.channels
    if count > (most := min(MAX_UTTERANCE_SECONDS * rate, MAX_UTTERANCE_SAMPLES)):
        detail = f"{name} gives {count / rate:.0f} s; the limit for one row is {most // rate} s. Cut it into segments"
        raise RowError("too_long", detail)
    if channel is not None and not 0 <= channel < channels:
        raise RowError("bad_segment", f"{name} has no channel {channel}: it has {channels}, counted from 0")
    dtype = "int16" if file.subtype == "PCM_16" else "float32"  # libsndfile converts to floats slowly
    step = count if channels == 1 else _BLOCK_VALUES // channels
    blocks = []
    for start in range(0, count, step or 1):
        block = file.read(min(step, count - start), dtype)
        blocks.append(to_mono_float(block if channel is None or channels == 1 else block[:, channel].copy()))
    samples = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.float32), *blocks])
    if dtype == "float32" and not np.isfinite(samples).all():
        raise RowError("non_finite", f"{name} holds NaN or infinite samples")
    return Clip(samples, rate, channels)
