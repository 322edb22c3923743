"""Formats that libsndfile cannot decode, through PyAV."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
import soundfile

from hfspeech.audio.span import Span, SpanReader
from hfspeech.errors import RowError, install_hint

# Plain containers only: playlists and concat scripts would have FFmpeg open other files and URLs.
_CONTAINERS = "aac,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,nistsphere,ogg,shn,w64,wav,wv"


def transcode(source: Span, target: IO[bytes], name: str) -> None:
    """Decode `source` once into `target`."""
    try:
        import av
    except ImportError:
        hint = f"M4A, WebM and shorten-coded SPHERE need the `av` extra. {install_hint('av')}"
        raise RowError("unreadable_audio", f"{name} is not audio that libsndfile knows. {hint}") from None
    options = {"format_whitelist": _CONTAINERS}
    try:
        with av.open(SpanReader(source), "r", options=options, metadata_errors="ignore") as container:
            frames = container.decode(audio=0)
            first = next(frames)
            channels, rate, decoded = first.layout.nb_channels, first.sample_rate, 0.0
            # Frames are gathered into long ones, as each costs more to write than to decode.
            # A pool of threads would outlive this call, and hang a process forked before it was collected.
            to_float = av.AudioResampler("flt", first.layout, rate, frame_size=1 << 16, threads=1)
            with pcm_writer(target, rate, channels) as write:
                for frame in itertools.chain([first], frames, [None]):
                    for converted in to_float.resample(frame):
                        write(converted.to_ndarray().reshape(-1, channels))
                        decoded += converted.samples / rate
            stated = (container.duration or 0) / av.time_base
            states_length = container.format.name.startswith(("mov", "matroska"))
    except (av.FFmpegError, ValueError, IndexError, StopIteration):
        raise RowError("unreadable_audio", f"{name} is not audio in any known format, or is damaged") from None
    if states_length and decoded < stated - 0.5:
        raise RowError("truncated_audio", f"{name} ends after {decoded:.2f} s of its {stated:.2f} s")


@contextlib.contextmanager
def pcm_writer(target: IO[bytes], rate: int, channels: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that appends float samples to `target`, in a format where seeking is exact and free."""

    def write(samples: np.ndarray) -> None:
        with _blaming_the_disk():
            file.write(samples)

    with _blaming_the_disk():
        file = soundfile.SoundFile(target.fileno(), "w", rate, channels, "FLOAT", format="W64", closefd=False)
    with file:
        yield write


@contextlib.contextmanager
def _blaming_the_disk() -> Iterator[None]:
    try:
        yield
    except (soundfile.LibsndfileError, AssertionError):  # soundfile asserts that all was written
        raise OSError("Cannot write decoded audio to the temporary folder. Free some space, or set TMPDIR.") from None
