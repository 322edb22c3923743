"""Calls with a person on each channel, and levels that must not clip."""

import json

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from reading import pick, read_splits, write_files
from support import SAMPLE, cli, column, load, noise, reasons, sample_records, stored_audio, write_jsonl

import hfspeech
from hfspeech.audio.decode import AudioReader
from hfspeech.manifests.discover import find_splits
from hfspeech.manifests.reading import read_chunks, read_options

FIRST, SECOND = (soundfile.read(row["audio_filepath"], dtype="float32")[0] for row in sample_records()[:2])
LEFT, RIGHT = np.pad(FIRST, (0, len(SECOND))), np.pad(SECOND, (len(FIRST), 0))
HISS = np.random.default_rng(0).normal(0, 0.02, len(LEFT))


@pytest.mark.parametrize("suffix", ["wav", "ogg"])
@pytest.mark.parametrize(
    ("left", "right", "take_turns"),
    [
        (LEFT, RIGHT, True),
        (LEFT + RIGHT / 6, RIGHT + LEFT / 6, True),  # each microphone hears the other person
        (LEFT, RIGHT / 4, True),
        (LEFT + RIGHT, LEFT + RIGHT, False),
        (LEFT + RIGHT, np.roll(LEFT + RIGHT, 40) / 5, False),
        (LEFT, 0 * LEFT, False),
        (LEFT, HISS, False),
    ],
)
def test_channels_take_turns_only_if_each_sounds_alone(left, right, take_turns, suffix, tmp_path):
    soundfile.write(path := tmp_path / f"a.{suffix}", np.stack([left, right], axis=1), 16000)
    with AudioReader() as reader:
        seconds = reader.read(str(path)).in_turn
    assert seconds > 0.5 if take_turns else seconds == 0


@pytest.fixture
def call(tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([LEFT, RIGHT], axis=1), 16000)
    return {"audio_filepath": "call.wav", "text": "hello"}


def test_calls_are_refused_until_the_channel_is_named(call, tmp_path, out):
    manifest = write_jsonl(tmp_path / "m.jsonl", [call | {"id": "a"}, call | {"id": "b"}, sample_records()[0]])
    shown = cli("prepare", manifest, "--out", out, "--workers", 1)
    assert shown.status == 2
    assert "different_channels: in 2 of 3 rows" in shown.stderr
    assert not hfspeech.check(manifest, workers=1)["verdict"]["ready"]
    for channel, expected in (("left", LEFT), ("RIGHT", RIGHT), (1, RIGHT), ("mix", (LEFT + RIGHT) / 2)):
        hfspeech.prepare(manifest, out, channel=channel, features="none", overwrite=True, workers=1)
        rows = load(out)
        assert_allclose(stored_audio(rows[0])[0], expected, atol=1e-4)
        assert_allclose(stored_audio(rows[2])[0], FIRST)  # a mono file has but one


def test_a_column_names_each_rows_channel_and_beats_the_flag(call, tmp_path, out):
    names = ["Left", " right", "mix", 1, None, "middle"]
    manifest = write_jsonl(tmp_path / "m.jsonl", [call | {"id": str(name), "channel": name} for name in names])
    cli("prepare", manifest, "--out", out, "--channel", "left", "--features", "none", "--workers", 1)
    for row, expected in zip(load(out), (LEFT, RIGHT, (LEFT + RIGHT) / 2, RIGHT, LEFT), strict=True):
        assert_allclose(stored_audio(row)[0], expected, atol=1e-4)
    assert reasons(out) == {"middle": "bad_record"}


def test_a_mono_file_is_taken_whatever_channel_its_row_names(call, tmp_path, out):
    rows = [call | {"id": "a", "channel": "R"}, sample_records()[0] | {"id": "b", "channel": "Right"}]
    hfspeech.prepare(write_jsonl(tmp_path / "m.jsonl", rows), out, features="none", workers=1)
    for row, expected in zip(load(out), (RIGHT, FIRST), strict=True):
        assert_allclose(stored_audio(row)[0], expected, atol=1e-4)


def channel_table(folder, numbers, width=2, name="channel"):
    """Only its last row is held out."""
    soundfile.write(folder / "a.wav", np.zeros((1600, width)), 16000)
    splits = ["train"] * (len(numbers) - 1) + ["test"]
    rows = [f"a.wav,hello there,{number},{split}" for number, split in zip(numbers, splits, strict=True)]
    return write_files(folder, {"m.csv": "\n".join([f"audio,text,{name},split", *rows])})


@pytest.mark.parametrize(("numbers", "width"), [([1, 2], 2), ([2, 2], 2), ([1, 2], 4), ([1, 4], 4)])
def test_channels_that_may_count_from_1_stop_the_run_before_its_first_row(numbers, width, tmp_path):
    options = read_options(None, None, None, None)
    sources = find_splits(channel_table(tmp_path, numbers, width), options)["train"]
    with pytest.raises(hfspeech.HfspeechError, match="channel_from_1"):
        next(read_chunks(sources, options))


@pytest.mark.parametrize(
    ("numbers", "width", "name", "expected"),
    [
        ([1, 2, "left", 0], 2, "Channel from 1", [0, 1, 0, None]),
        ([1, 2], 4, "channel_from_0", [1, 2]),
        ([1, 2, 0], 4, "channel", [1, 2, 0]),
        ([1, 1], 2, "channel", [1, 1]),
        ([1, 2], 1, "channel", [1, 2]),
    ],
)
def test_channels_whose_counting_is_known_are_read(numbers, width, name, expected, tmp_path):
    splits = read_splits(channel_table(tmp_path, numbers, width, name))
    assert pick(splits["train"] + splits["test"], "channel") == expected


def test_the_other_channel_of_a_call_can_be_appended(call, tmp_path, out):
    for channel, append in (("left", False), ("right", True)):
        manifest = write_jsonl(tmp_path / "m.jsonl", [call | {"id": channel}])
        hfspeech.prepare(manifest, out, channel=channel, append=append, workers=1)
    assert column(out, "id") == ["left", "right"]


def test_an_input_of_calls_is_refused_among_more_mono_rows_whose_identity_no_channel_changes(call, tmp_path, out):
    calls = write_jsonl(tmp_path / "calls.jsonl", [call])
    with pytest.raises(hfspeech.HfspeechError, match="different_channels"):
        hfspeech.prepare({"train": [calls, SAMPLE / "test.jsonl"]}, out, workers=1)
    hfspeech.prepare(SAMPLE / "test.jsonl", out, workers=1)
    with pytest.warns(UserWarning, match="taken these rows already"):
        hfspeech.prepare({"train": SAMPLE / "test.jsonl"}, out, append=True, channel="left", workers=1)


def test_a_level_that_would_clip_gets_less_gain_and_is_counted(out):
    shown = cli("prepare", SAMPLE / "test.jsonl", "--out", out, "--level", "rms:-10", "--features", "none")
    assert "Level: 4 rows got less gain" in shown.stdout
    assert json.loads((out / "summary.json").read_text())["splits"]["train"]["short_of_level"] == 4
    for row, record in zip(load(out), sample_records("test"), strict=True):
        source = soundfile.read(record["audio_filepath"])[0]
        expected = source * 10 ** (-0.1 / 20) / np.abs(source).max()
        assert_allclose(stored_audio(row)[0], expected, atol=1e-4)
        assert_allclose(
            hfspeech.load_processor(out)(source, sampling_rate=16000)["input_features"][0], expected, atol=1e-4
        )


def test_the_two_sides_of_a_call_cannot_each_be_the_whole_of_a_mono_file(tmp_path):
    soundfile.write(tmp_path / "call.wav", noise(6), 16000)
    sides = [
        {"id": side, "audio": "call.wav", "channel": side, "text": text}
        for side, text in (("left", "Good morning"), ("right", "I want a refund"))
    ]
    found = hfspeech.check(write_jsonl(tmp_path / "calls.jsonl", [*sides, *sample_records()[:2]]))["findings"]
    assert [each["id"] for each in found if each["kind"] == "bad_segment"] == ["left", "right"]
