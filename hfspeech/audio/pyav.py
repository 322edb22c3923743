"""Formats that libsndfile cannot decode, through PyAV."""

import itertools
from typing import IO, BinaryIO

import soundfile

from hfspeech.errors import RowError, install_hint

# Plain containers only: playlists and concat scripts would have FFmpeg open other files and URLs.
_CONTAINERS = "aac,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,nistsphere,ogg,shn,w64,wav,wv"


def transcode(source: BinaryIO, target: IO[bytes], name: str) -> None:
    """Decode `source` once into `target`, as float PCM, in which seeking is exact and free."""
    try:
        import av
    except ImportError:
        hint = f"M4A, WebM and shorten-coded SPHERE need the `av` extra. {install_hint('av')}"
        raise RowError("unreadable_audio", f"{name} is not audio that libsndfile knows. {hint}") from None
    try:
        with av.open(source, "r", options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore") as container:
            frames = container.decode(audio=0)
            first = next(frames)
            channels, rate = first.layout.nb_channels, first.sample_rate
            to_float = av.AudioResampler("flt", first.layout, rate)
            with soundfile.SoundFile(target.fileno(), "w", rate, channels, "FLOAT", format="W64", closefd=False) as pcm:
                for frame in itertools.chain([first], frames, [None]):
                    for converted in to_float.resample(frame):
                        pcm.write(converted.to_ndarray().reshape(-1, channels))
            decoded, stated = pcm.frames / rate, (container.duration or 0) / av.time_base
            states_length = container.format.name.startswith(("mov", "matroska"))
    except (av.FFmpegError, ValueError, IndexError, StopIteration):
        raise RowError("unreadable_audio", f"{name} is not audio in any known format, or is damaged") from None
    except soundfile.LibsndfileError as error:
        raise OSError(f"Cannot write a temporary file: {error.error_string}") from None
    if states_length and decoded < stated - 0.5:
        raise RowError("truncated_audio", f"{name} ends after {decoded:.2f} s of its {stated:.2f} s")
    target.seek(0)
