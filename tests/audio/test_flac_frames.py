"""A FLAC file whose frames are each sound, but are not in their order, is rejected."""

import functools
import io
import itertools
import re
import struct

import numpy as np
import pytest
import soundfile
from audio_files import encoded, read, rejection
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import noise

from hfspeech.audio import locations
from hfspeech.errors import RowError

BLOCK, FRAMES = 4096, 140  # from 128 on, a frame's number takes two bytes
KINDS = [("FLAC", 1), ("FLAC", 2), ("FLAC/PCM_24", 1)]


def by_soundfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0].mean(1)


@functools.cache
def taken_apart(kind="FLAC", channels=1):
    """The metadata, and each frame."""
    data = encoded(noise(40, channels=channels)[: BLOCK * FRAMES], kind)
    starts = [0]
    for number in range(FRAMES):
        header = re.compile(rb"\xff\xf8\xc5." + re.escape(chr(number).encode()), re.DOTALL)
        starts.append(header.search(data, starts[-1]).start())
    head, *frames = (data[start:stop] for start, stop in itertools.pairwise([*starts, len(data)]))
    return head, frames


@pytest.mark.parametrize(("kind", "channels"), KINDS)
@pytest.mark.parametrize(
    ("order", "sound_frames"),
    [
        ([*range(5), *range(4, FRAMES)], 5),
        ([*range(4), *range(5, FRAMES)], 4),
        ([*range(130), 131, 130, *range(132, FRAMES)], 131),
        ([*range(4), 3, *range(5, FRAMES)], 4),
        ([*range(FRAMES - 2), FRAMES - 1], FRAMES - 2),
        ([*range(FRAMES), *range(9)], FRAMES),
    ],
    ids=["repeated", "lost", "swapped", "replaced", "last but one lost", "another stream's frames follow"],
)
def test_frames_out_of_order_are_named_as_the_cause(kind, channels, order, sound_frames):
    head, frames = taken_apart(kind, channels)
    error = rejection(head + b"".join(frames[number] for number in order))
    assert error.reason == "unreadable_audio"
    assert f"after its first {sound_frames * BLOCK:,} samples, frames are missing, repeated or out" in error.detail


@settings(max_examples=60)
@given(st.integers(20_000, 900_000), st.integers(1, 19_000), st.sampled_from([0, 1]))
def test_a_stretch_of_bytes_that_was_written_twice_never_changes_the_samples(position, count, overwrites):
    head, frames = taken_apart()
    whole = head + b"".join(frames)
    data = whole[:position] + whole[position - count : position] + whole[position + overwrites * count :]
    try:
        samples = read(data).samples
    except RowError as error:
        assert error.reason in ("unreadable_audio", "truncated_audio")
    else:
        assert_array_equal(samples, by_soundfile(whole))


def test_a_repeat_that_makes_up_for_the_frames_that_it_broke_is_rejected():
    head, frames = taken_apart()
    spliced = [*frames[:9], frames[9][:50], frames[7][50:], *frames[8:10], frames[10][:50], frames[11][50:]]
    assert rejection(head + b"".join([*spliced, frames[9], *frames[12:]])).reason == "unreadable_audio"


def test_the_first_of_two_joined_files_is_checked_too():
    head, frames = taken_apart()
    assert "out of order" in rejection(b"".join([head, *frames[:5], *frames[4:], head, *frames])).detail


def test_a_header_that_lies_across_two_reads_is_seen_once(monkeypatch):
    head, frames = taken_apart()
    whole = head + b"".join(frames)
    for overhang in range(-2, 8):
        monkeypatch.setattr(locations, "_BLOCK_BYTES", len(head + frames[0]) - 42 + overhang)
        assert len(read(whole).samples) == BLOCK * FRAMES


def test_samples_and_pictures_that_look_like_headers_are_no_damage():
    _, frames = taken_apart()
    samples = np.random.default_rng(0).integers(-32768, 32768, 5 * BLOCK, np.int16)  # these are stored as they are
    samples[BLOCK + 99 :][:3] = np.frombuffer(frames[77][:6], ">i2")
    data = encoded(samples, "FLAC")
    assert frames[77][:6] in data
    art = frames[3][:6] + frames[4][:6]
    picture = struct.pack(">8I", 3, 0, 0, 0, 0, 0, 0, len(art)) + art
    assert_array_equal(
        read(data[:42] + b"\6" + len(picture).to_bytes(3) + picture + data[42:]).samples * 32768, samples
    )
