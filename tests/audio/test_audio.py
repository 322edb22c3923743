import io
import struct
import sys
from unittest import mock

import numpy as np
import pytest
import soundfile
from audio_files import read, rejection
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import needs, noise, write_noise

from hfspeech.audio.decode import AudioReader
from hfspeech.errors import RowError


def reason(path, *segment):
    return rejection(path, *segment).reason


def test_all_seventeen_real_formats_decode(corpora):
    needs("av")
    beyond_libsndfile = {"bach.ogg": 3.03, "format_test.m4a": 9.66, "test5.webm": 1.48}  # by FFmpeg
    paths = sorted((corpora / "audio_formats").iterdir())
    assert len(paths) == 17
    for path in paths:
        samples, rate = read(path)[:2]
        if path.name in beyond_libsndfile:
            assert len(samples) / rate == pytest.approx(beyond_libsndfile[path.name], abs=0.03)
            assert 0.001 < samples.std() < 1
            assert_array_equal(read(path, 0.5, 0.25).samples, samples[rate // 2 :][: rate // 4])
        else:
            assert_allclose(samples, soundfile.read(path, always_2d=True)[0].mean(1), atol=1e-6)


def test_shorten_coded_sphere_decodes(tmp_path):
    needs("av")
    samples = np.random.default_rng(0).integers(-100, 100, 512)

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (f"{value % (1 << bits):0{bits}b}" if bits else "")

    def long(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    # Version 2: 16-bit little-endian, mono, blocks of 256, no predictor; then the WAV header, verbatim.
    header = b"RIFF\0\0\0\0WAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, 16000, 32000, 2, 16) + b"data\0\0\0\0"
    bits = (
        "".join(map(long, (5, 1, 256, 0, 0, 0)))
        + rice(9, 2)
        + rice(len(header), 5)
        + "".join(rice(byte, 8) for byte in header)
    )
    for block in samples.reshape(2, 256).tolist():
        bits += (
            rice(0, 2) + rice(6, 3) + "".join(rice(2 * value if value >= 0 else -2 * value - 1, 7) for value in block)
        )
    bits += rice(4, 2)
    bits += "0" * (-len(bits) % 32)
    fields = "sample_count -i 512\nsample_rate -i 16000\nchannel_count -i 1\nsample_n_bytes -i 2\n"
    fields += "sample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    body = b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8, "big")
    (tmp_path / "a.sph").write_bytes(f"NIST_1A\n   1024\n{fields}".encode().ljust(1024) + body)
    assert_array_equal(read(tmp_path / "a.sph").samples * 32768, samples)


def test_without_pyav_the_message_names_the_extra(tmp_path):
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0 ftypM4A ")
    with mock.patch.dict(sys.modules, av=None), pytest.raises(RowError, match=r'pip install ".\[av\]"'):
        read(tmp_path / "a.m4a")


def test_a_playlist_does_not_make_us_open_other_files(tmp_path):
    needs("av")
    write_noise(tmp_path / "other.wav")
    (tmp_path / "a.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    assert reason(tmp_path / "a.wav") == "unreadable_audio"


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "aiff", "nist"])
def test_a_cut_download_is_rejected(suffix, tmp_path):
    path = write_noise(tmp_path / f"a.{suffix}", 6)
    assert len(read(path).samples) == 96000
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    assert reason(path) in ("truncated_audio", "unreadable_audio")


def test_an_mp3_without_a_length_header_is_kept_whole_and_rejected_cut(corpora, tmp_path):
    path = next((corpora / "common_voice/en/clips").iterdir())
    assert len(read(path).samples) == len(soundfile.read(path)[0]) < soundfile.info(path).frames
    (tmp_path / "cut.mp3").write_bytes(path.read_bytes()[:10_001])
    assert reason(tmp_path / "cut.mp3") == "truncated_audio"


def test_a_wav_written_to_a_pipe_is_kept(tmp_path):
    data = bytearray(write_noise(tmp_path / "a.wav").read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(data)
    assert_array_equal(read(tmp_path / "a.wav").samples, noise(1))


def test_a_segment_may_end_half_a_second_past_the_audio(tmp_path):
    path = write_noise(tmp_path / "a.wav", 0.995)
    assert_array_equal(read(path, 0, 1.0).samples, noise(0.995))
    for segment in [(0, 1.6), (1.0, 0.2), (-0.1, 0.5), (0.5, 0), (0.5, -0.2), (1e300, 1e300)]:
        assert reason(path, *segment) == "bad_segment"


def test_a_channel_that_a_stereo_file_lacks_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(1, 8000, channels=2), 8000)
    fault = rejection(tmp_path / "a.wav", 0, 0.5, 2)
    assert (fault.reason, fault.detail) == ("bad_segment", "a.wav has no channel 2: its channels are 0 to 1")


@given(st.integers(0, 7000), st.integers(1, 1000), st.sampled_from([None, 0, 1, 2]))
def test_a_segment_is_a_slice_of_its_channel(start, count, channel):
    samples, buffer = noise(1, 8000, channels=3), io.BytesIO()
    soundfile.write(buffer, samples, 8000, format="FLAC")
    with AudioReader() as reader:
        found = reader.read(buffer.getvalue(), start / 8000, count / 8000, channel).samples
    expected = samples.mean(1) if channel is None else samples[:, channel]
    assert_allclose(found, expected[start : start + count], atol=1e-7)


def test_segments_of_an_mp3_cost_about_one_decode(tmp_path):
    path = tmp_path / "long.mp3"
    soundfile.write(path, noise(60, 32000), 32000, bitrate_mode="CONSTANT", compression_level=0.9)
    whole = soundfile.read(path, dtype="float32")[0]
    reads = mock.patch.object(soundfile.SoundFile, "read", autospec=True, side_effect=soundfile.SoundFile.read)
    with reads as spy, AudioReader() as reader:
        for start in (48, 0, 12, 36, 6, 24, 54, 18, 30, 42):
            assert_allclose(reader.read(str(path), start, 6).samples, whole[start * 32000 :][:192_000], atol=1e-5)
    assert sum(call.args[1] for call in spy.call_args_list) < 1.1 * len(whole)
    assert len({id(call.args[0]) for call in spy.call_args_list}) == 1


def test_what_is_not_usable_audio_has_its_reason(tmp_path):
    (tmp_path / "text.wav").write_text("hello")
    soundfile.write(tmp_path / "nan.wav", np.array([0, np.nan]), 16000, "FLOAT")
    found = [reason(tmp_path / name) for name in ("text.wav", "nan.wav", "absent.wav", "")]
    assert found == ["unreadable_audio", "non_finite", "missing_audio", "missing_audio"]


@pytest.mark.parametrize("suffix", ["mp3", "flac", "ogg"])
def test_stereo_that_is_mixed_down_in_blocks_equals_one_decode(suffix, tmp_path, monkeypatch):
    path = write_noise(tmp_path / f"a.{suffix}", 3, channels=2)
    monkeypatch.setattr("hfspeech.audio.decoders._BLOCK_VALUES", 10_002)
    monkeypatch.setattr("hfspeech.audio.decode._MAX_VALUES", 10_002)
    np.testing.assert_allclose(read(path).samples, soundfile.read(path)[0].mean(axis=1), atol=1e-6)
