"""Making and reading audio files, for the decoder's tests."""

import io
from pathlib import Path

import pytest
import soundfile
from support import needs

from hfspeech.audio.decode import AudioReader
from hfspeech.errors import RowError


def encoded(samples, kind, rate=16000, **options):
    """`kind` is a format of libsndfile's, with a subtype if need be: `FLAC`, `OGG/OPUS`."""
    container, _, subtype = kind.partition("/")
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, subtype or None, format=container, **options)
    return buffer.getvalue()


def encoded_by_ffmpeg(samples, container, codec, rate=16000):
    av, buffer = needs("av"), io.BytesIO()
    with av.open(buffer, "w", format=container) as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def read(source, *segment):
    with AudioReader() as reader:
        return reader.read(source if isinstance(source, bytes) else str(source), *segment)


def rejection(source, *segment):
    with pytest.raises(RowError) as caught:
        read(source, *segment)
    assert isinstance(source, bytes) or str(Path(source).parent) not in caught.value.detail
    return caught.value
