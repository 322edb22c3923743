"""Trimming the silence at a clip's ends."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import load, noise, stored_audio, write_jsonl
from textgrids import write_grid

import hfspeech
from hfspeech import SpeechFeatureExtractor


def between_silences(before, seconds, after, rate):
    """A sound with a pause in its middle, over hiss that is 50 dB weaker."""
    sound = noise(seconds, rate)
    sound[len(sound) // 3 : len(sound) // 2] = 0
    clip = np.pad(sound, (round(before * rate), round(after * rate)))
    return clip + noise(len(clip), rate=1, seed=1) / 316


@settings(max_examples=40)
@given(st.floats(0, 1), st.floats(0, 1), st.sampled_from([8000, 22050]), st.sampled_from([1, 1e-3]), st.floats(0, 0.1))
def test_all_the_sound_is_kept_with_a_short_margin(before, after, rate, gain, offset):
    clip = (between_silences(before, 1, after, rate) + np.float32(offset)) * np.float32(gain)
    kept = SpeechFeatureExtractor("none", rate, trim_silence=True)(clip, rate)["input_features"][0]
    start = clip.tobytes().index(kept.tobytes()) // 4
    margins = before - start / rate, (start + len(kept)) / rate - before - 1
    for margin, silence in zip(margins, (before, after), strict=True):
        assert min(silence, 0.1) - 1e-3 <= margin <= 0.121


@pytest.mark.parametrize("clip", [np.zeros(4000, np.float32), noise(0.5)], ids=["silent", "loud"])
def test_a_clip_with_nothing_to_cut_is_left_whole(clip):
    assert_array_equal(SpeechFeatureExtractor("none", trim_silence=True)(clip, 16000)["input_features"][0], clip)


def test_phones_keep_their_frames_and_only_the_silences_shrink(tmp_path):
    soundfile.write(tmp_path / "a.wav", between_silences(0.73, 1, 0.9, 24000), 24000)
    ends = [("sil", 0.2), ("h", 0.3), ("sil", 0.73), ("a", 1.2), ("b", 1.73), ("sil", 2.63)]
    write_grid(tmp_path / "a.TextGrid", "phones", ends)
    options = {"unit": "phone", "features": "parakeet", "cmvn": "none", "keep_audio": True}
    for name in ("whole", "trimmed"):
        hfspeech.prepare(tmp_path / "a.wav", tmp_path / name, trim_silence=name == "trimmed", **options)
    whole, trimmed = load(tmp_path / "whole")[0], load(tmp_path / "trimmed")[0]
    assert trimmed["phone_ids"] == whole["phone_ids"]
    assert (whole["duration_labels"], trimmed["duration_labels"]) == ([16, 8, 34, 38, 42, 73], [0, 0, 9, 38, 42, 10])
    assert_allclose(trimmed["input_features"][9:89], whole["input_features"][58:138], atol=1e-4)
    assert trimmed["duration"] == pytest.approx(len(stored_audio(trimmed)[0]) / 24000) == pytest.approx(1.2275)


def test_the_processor_trims_alike_and_the_listed_duration_is_no_mismatch(tmp_path, out):
    soundfile.write(tmp_path / "a.wav", between_silences(0.5, 1, 0.5, 22050), 22050)
    manifest = write_jsonl(tmp_path / "train.jsonl", [{"wav": "a.wav", "text": "a", "duration": 2}])
    hfspeech.prepare(manifest, out, trim_silence=True, level="rms:-20", drop="duration_mismatch")
    row, found = load(out)[0], hfspeech.load_processor(out)(soundfile.read(tmp_path / "a.wav")[0], sampling_rate=22050)
    assert row["duration"] == pytest.approx(1.2, abs=0.04)
    assert_allclose(found["input_features"][0], row["input_features"], atol=1e-5)


def test_a_flac_file_that_needs_no_other_change_is_still_stored_trimmed(tmp_path, out):
    soundfile.write(tmp_path / "a.flac", between_silences(0.5, 1, 0.5, 16000), 16000)
    manifest = write_jsonl(tmp_path / "train.jsonl", [{"wav": "a.flac", "text": "a"}])
    hfspeech.prepare(manifest, out, features="none", trim_silence=True)
    assert_array_equal(stored_audio(load(out)[0])[0], soundfile.read(tmp_path / "a.flac")[0][6400:25600])
