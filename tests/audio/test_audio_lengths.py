"""A row holds all of its audio or is rejected, whatever the file's header says."""

import io
import struct
import sys
import tarfile
from unittest import mock

import numpy as np
import pytest
import soundfile
from audio_files import encoded, encoded_by_ffmpeg, read, rejection
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import needs, noise

from hfspeech.audio.decode import AudioReader
from hfspeech.errors import RowError

PCM = ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST"]
FORMATS = [*PCM, "FLAC", "MP3", "OGG/VORBIS", "OGG/OPUS"]
ID3 = b"ID3\3\0\0\0\0\0\x0e" + b"COMM\0\0\0\4\0\0\0eng"  # a comment with no text, of which the decoder complains
ID3_V1 = b"TAG".ljust(128, b"\0")


def decoded(data):
    return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def mp3_without_xing(samples):
    """At 32 kHz and a variable rate, the Xing frame is a 128 kbit/s frame of 576 bytes."""
    data = encoded(samples, "MP3", 32000, bitrate_mode="VARIABLE", compression_level=0.1)
    assert (b"Xing" in data[:576], data[576]) == (True, 0xFF)
    return data[576:]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("seconds", [1, 1.3], ids=["of one length", "of two"])
def test_files_joined_end_to_end_give_both(kind, seconds, tmp_path):
    files = encoded(noise(1), kind), encoded(noise(seconds, seed=1), kind)
    (tmp_path / "a").write_bytes(b"".join(files))
    both = np.concatenate(list(map(decoded, files)))
    assert_allclose(read(tmp_path / "a").samples, both, atol=1e-6)
    if (kind, seconds) != ("FLAC", 1):
        assert_allclose(read(tmp_path / "a", 0.5, None).samples, both[8000:], atol=1e-6)


def test_joined_m4a_files_give_both():
    first, second = (encoded_by_ffmpeg(noise(1, seed=seed), "mp4", "aac") for seed in (0, 1))
    assert_array_equal(read(first + second).samples, np.concatenate([read(first).samples, read(second).samples]))


@settings(max_examples=20)
@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=2, max_size=3))
def test_joined_mp3s_give_all_with_any_tags_and_headers(choices):
    data = b""
    for seed, (has_id3, has_xing, has_id3_v1) in enumerate(choices):
        samples = noise(0.5, 32000, seed)
        data += ID3 * has_id3 + (encoded(samples, "MP3", 32000) if has_xing else mp3_without_xing(samples))
        data += ID3_V1 * has_id3_v1
    # Without a Xing frame, the encoder's delay and padding stay in.
    assert 16000 <= len(read(data).samples) / len(choices) <= 16000 + 2 * 1152


def test_joined_files_of_two_rates_are_rejected_with_that_cause():
    assert "joined end to end" in rejection(encoded(noise(1), "MP3") + encoded(noise(1), "MP3", 32000)).detail


@pytest.mark.parametrize("loud_first", [True, False], ids=["estimate short", "estimate long"])
def test_segments_of_a_variable_rate_mp3_without_a_header_use_its_true_length(loud_first, tmp_path):
    parts = [noise(1, 32000), np.zeros(4 * 32000, np.float32)]
    samples = np.concatenate([*(parts if loud_first else parts[::-1]), noise(1, 32000, seed=1)])
    (path := tmp_path / "a.mp3").write_bytes(mp3_without_xing(samples))
    assert abs(soundfile.info(path).duration - 6) > 1
    with needs("av").open(str(path)) as container:
        expected = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    with mock.patch.dict(sys.modules, av=None), AudioReader() as reader:
        assert reader.header(str(path)) == (len(expected), 32000)
        assert_allclose(reader.read(str(path)).samples, expected, atol=1e-5)
        assert_allclose(reader.read(str(path), 5.5).samples, expected[176_000:], atol=1e-5)
        assert_allclose(reader.read(str(path), 5, 1).samples, expected[160_000:192_000], atol=1e-5)


def test_an_mp3_whose_xing_frame_counts_too_few_gives_all():
    data = bytearray(encoded(noise(3), "MP3"))
    struct.pack_into(">I", data, data.index(b"Xing") + 8, 20)
    assert len(decoded(data)) < 16000
    assert 48000 <= len(read(bytes(data)).samples) <= 48000 + 1728


def test_sound_mp3s_print_nothing(tmp_path, capfd):
    time = np.arange(8 * 16000) / 16000
    samples = (np.sin(900 * time**1.2) / 4 + noise(8) * (time % 0.7 < 0.1)).astype(np.float32)
    (path := tmp_path / "a.mp3").write_bytes(ID3 + encoded(samples, "MP3"))
    offsets = np.arange(0.5, 7.5, 0.25)
    for offset in offsets:
        soundfile.read(path, 100, round(offset * 16000))
    printed = capfd.readouterr().err
    assert ("id3.c" in printed, "layer3.c" in printed) == (True, True)
    read(path)
    read(path.read_bytes() * 2)
    for offset in offsets:
        read(path, offset, 0.1)
    print("still heard", file=sys.__stderr__)
    assert capfd.readouterr().err == "still heard\n"


@pytest.mark.parametrize("stated", ["wrapped", 0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_over_4_gb_gives_its_later_segments(stated, tmp_path):
    size, last = 2**32 + 64000, encoded(noise(1), "WAV")[44:]
    header = bytearray(encoded(noise(1), "WAV")[:44])
    struct.pack_into("<I", header, 4, (size + 36) % 2**32 if stated == "wrapped" else stated)
    struct.pack_into("<I", header, 40, size % 2**32 if stated == "wrapped" else stated)
    with (path := tmp_path / "a.wav").open("wb") as file:  # sparse, so it takes no room
        file.write(header)
        file.seek(44 + size - len(last))
        file.write(last + b"LIST\4\0\0\0INFO" * (stated == "wrapped"))
    assert_array_equal(read(path, size / 32000 - 1, None).samples, noise(1))
    assert rejection(path).reason == "too_long"
    path.unlink()


def test_a_wav_whose_writer_never_stated_a_size_gives_all():
    data = bytearray(encoded(noise(1, channels=2), "WAV/PCM_24"))
    struct.pack_into("<I", data, 4, 36)
    struct.pack_into("<I", data, 40, 0)
    assert_array_equal(read(bytes(data), None, None, 1).samples, noise(1, channels=2)[:, 1])


@pytest.mark.parametrize("kind", PCM)
def test_samples_past_the_stated_size_are_given_or_the_row_is_rejected(kind):
    data = encoded(noise(1), kind) + encoded(noise(1, seed=1), kind)[-32000:]
    if kind in ("W64", "NIST"):
        assert_array_equal(read(data).samples, np.concatenate([noise(1), noise(1, seed=1)]))
    else:
        assert "longer than it says" in rejection(data).detail
        assert "longer than it says" in rejection(data, 0.5, None).detail


@pytest.mark.parametrize("stated", [5000, 8192, 47_999])
def test_a_flac_that_counts_too_few_is_rejected_with_that_cause(stated):
    data = bytearray(encoded(noise(3), "FLAC"))
    struct.pack_into(">I", data, 22, stated)
    assert f"states {stated:,} samples, and it holds 48,000" in rejection(bytes(data)).detail


@pytest.mark.parametrize(
    "trailer",
    [b"LIST" + struct.pack("<I", 5001) + b"x" * 5002 + ID3_V1, ID3 + ID3_V1, bytes(9000), b"\xfe" * 9, b"LIST\xff\0"],
    ids=["chunk", "tags", "zeros", "litter", "cut chunk"],
)
@pytest.mark.parametrize("kind", ["WAV", "WAV/PCM_U8", "FLAC", "MP3", "OGG/OPUS"])
def test_what_follows_the_audio_of_a_sound_file_is_ignored(kind, trailer):
    data = encoded(noise(1)[:-1], kind)
    assert_allclose(read(data + trailer).samples, decoded(data), atol=1e-6)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_file_gives_only_the_segments_that_it_holds(kind):
    if kind == "CAF":  # libsndfile does not open one that is cut
        needs("av")
    whole = encoded(noise(6), kind)
    data = whole[: len(whole) * 95 // 100]
    assert_array_equal(read(data, 1, 1).samples, read(whole, 1, 1).samples)
    for segment in [(), (4, None), (4, 2)]:
        assert rejection(data, *segment).reason in ("truncated_audio", "unreadable_audio")


@pytest.mark.parametrize("kind", ["OGG/OPUS", "OGG/VORBIS"])
def test_an_ogg_file_whose_last_page_is_not_flagged_is_whole(kind):
    whole = encoded(noise(3), kind)
    start = whole.rindex(b"OggS")
    page, checksum = bytearray(whole[start:]), 0
    page[5], page[22:26] = 0, bytes(4)
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
    struct.pack_into("<I", page, 22, checksum)
    assert_array_equal(read(whole[:start] + page).samples, decoded(whole))
    assert rejection(whole[:start] + page[:-1]).reason == "truncated_audio"


@pytest.mark.parametrize("subtype", ["GSM610", "G721_32", "IMA_ADPCM", "MS_ADPCM"])
def test_segments_of_a_compressed_wav_are_slices_of_it(subtype):
    data = encoded(noise(3, 8000), f"WAV/{subtype}", 8000)
    with AudioReader() as reader:
        for second in (2, 0, 1):
            assert_array_equal(reader.read(data, second, 1).samples, decoded(data)[second * 8000 :][:8000])


def test_a_member_of_an_archive_may_be_of_any_size(tmp_path):
    header = bytearray(encoded(noise(1), "WAV")[:44])
    struct.pack_into("<I", header, 40, size := 320_000_000)
    with (path := tmp_path / "a.tar").open("wb") as file:
        file.write(tarfile.TarInfo("a.wav").tobuf() + header)
        file.seek(512 + 44 + size - 32000)
        file.write(encoded(noise(1), "WAV")[44:] + b"the next member" * 999)
    assert_array_equal(read(f"{path}:512:{44 + size}", 9999, None).samples, noise(1))


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@settings(max_examples=300)
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 120), st.integers(0, 255)), max_size=3), st.data())
def test_a_damaged_header_costs_at_most_the_row(kind, changes, data):
    file = bytearray(encoded(noise(0.3), kind))
    for position, byte in changes:
        file[position] = byte
    file = bytes(file[: data.draw(st.sampled_from([None, 4, 30, 45, 130, -1]))])
    for segment in [(), (0.1, 0.1)]:
        try:
            assert read(file, *segment).samples.dtype == np.float32
        except RowError as error:
            assert error.reason in ("unreadable_audio", "truncated_audio", "bad_segment", "too_long", "non_finite")
