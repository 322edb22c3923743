"""A user's own mel settings over a preset: each is honoured or refused."""

import json
import math

import numpy as np
import pytest
import soundfile
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import cli, load, needs, noise, stored_audio, write_jsonl, write_noise
from transformers import AutoFeatureExtractor

import hfspeech
from hfspeech import HfspeechError, SpeechFeatureExtractor


def librosa_mels(samples, preset, rate, bins, n_fft, win_length, hop_length, fmin, fmax):
    """By the definitions of ParallelWaveGAN and of HiFi-GAN, in float64."""
    librosa = needs("librosa")
    is_hifigan = preset == "hifigan"
    padded = np.pad(samples.astype(np.float64), (n_fft - hop_length * is_hifigan) // 2, mode="reflect")
    spectrum = np.abs(librosa.stft(padded, n_fft=n_fft, win_length=win_length, hop_length=hop_length, center=False))
    filters = librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=bins, fmin=fmin, fmax=fmax, dtype=np.float64)
    if is_hifigan:
        return np.log(np.maximum(filters @ np.sqrt(spectrum**2 + 1e-9), 1e-5)).T
    return np.log10(np.maximum(filters @ spectrum, 1e-10)).T


@settings(max_examples=80)
@example("hifigan", 24000, 100, 1024, 1, 0.25, 0, 1, 3000)
@example("hifigan", 8000, 1, 16, 1, 1, 0, 1, 0)
@given(
    st.sampled_from(["parallel-wavegan", "hifigan"]),
    st.sampled_from([8000, 16000, 22050, 44100]),
    st.integers(1, 128),
    st.sampled_from([64, 256, 400, 511, 512, 1200, 2048]),
    *(st.floats(0.2, 1), st.floats(0.05, 1), st.floats(0, 0.3), st.floats(0.5, 1), st.integers(0, 5000)),
)
def test_any_settings_that_are_accepted_match_librosa(preset, rate, bins, n_fft, window, hop, low, high, extra):
    win_length = max(16, math.floor(n_fft * window))
    own = {"n_fft": n_fft, "win_length": win_length, "hop_length": max(16, math.floor(win_length * hop))}
    own |= {"fmin": low * rate / 2, "fmax": high * rate / 2}
    try:
        extractor = SpeechFeatureExtractor(preset, rate, bins, **own)
    except HfspeechError as error:
        assert "would hold nothing" in str(error)
        assume(False)
    samples = noise(n_fft + extra, rate=1)
    found, expected = extractor(samples, rate)["input_features"][0], librosa_mels(samples, preset, rate, bins, **own)
    assert found.shape == expected.shape
    assert_allclose(found, expected, atol=1e-3)


def test_what_is_not_given_stays_the_presets_and_is_saved_as_null(tmp_path):
    SpeechFeatureExtractor("hifigan", n_fft=2048).save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "preprocessor_config.json").read_text())
    assert [saved[name] for name in ("n_fft", "win_length", "hop_length", "fmin", "fmax")] == [2048, *[None] * 4]

    loaded, samples = AutoFeatureExtractor.from_pretrained(tmp_path, fmin=50), noise(0.5, 22050)
    assert (loaded.n_fft, loaded.win_length, loaded.hop_length, loaded.fmin, loaded.fmax) == (2048, 1024, 256, 50, 8000)
    expected = librosa_mels(samples, "hifigan", 22050, 80, 2048, 1024, 256, 50, 8000)
    assert_allclose(loaded(samples, 22050)["input_features"][0], expected, atol=1e-3)
    assert SpeechFeatureExtractor("vits", 16000).fmax == 8000  # as in Piper's 16 kHz voices


@pytest.mark.parametrize(
    ("features", "own", "message"),
    [
        ("fbank", {"n_fft": 1024}, "--n-fft does not apply"),
        ("none", {"hop_length": 256}, "--hop-length does not apply"),
        ("stored", {"fmin": 0}, "--fmin does not apply"),
        ("vits", {"n_fft": 512}, "Lower --win-length"),
        ("vits", {"hop_length": 1025}, "skip audio"),
        ("vits", {"fmax": 12000}, "ends at 11025"),
        ("vits", {"fmin": 11025}, "below --fmax"),
        ("vits", {"fmin": math.nan}, "a frequency"),
        ("vits", {"win_length": 0.025}, "whole number of samples"),
        ("vits", {"n_fft": 2**20}, "whole number of samples"),
        ("vits", {"num_mel_bins": 500}, "would hold nothing"),
        ("vits", {"n_mels": 100}, "no setting 'n_mels'"),
        ("vits", {"hop_size": 300}, "no setting 'hop_size'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(features, own, message):
    with pytest.raises(HfspeechError, match=message):
        SpeechFeatureExtractor(features, **own)


def test_the_flags_reach_the_rows_the_processor_and_the_recipe(tmp_path, out):
    samples = soundfile.read(write_noise(tmp_path / "a.wav", 1, 24000))[0]
    manifest = write_jsonl(tmp_path / "train.jsonl", [{"wav": "a.wav", "text": "a"}])
    flags = "--features hifigan --sampling-rate 24000 --num-mel-bins 100 --n-fft 1200 --win-length 1000"
    flags += " --hop-length 240 --fmin 0 --fmax 12000 --cmvn global"
    assert cli("prepare", manifest, *flags.split(), "--out", out).status == 0
    processor, row = hfspeech.load_processor(out), load(out)[0]
    expected = librosa_mels(samples, "hifigan", 24000, 100, 1200, 1000, 240, 0, 12000)
    assert_allclose(processor.feature_extractor.cmvn.invert(row["input_features"]), expected, atol=1e-3)
    assert_allclose(processor(samples, sampling_rate=24000)["input_features"][0], row["input_features"], atol=1e-5)
    assert len(stored_audio(row)[0]) == 240 * row["length"]
    hfspeech.prepare(manifest, tmp_path / "again", config=out / "recipe.yaml")
    assert_allclose(load(tmp_path / "again")[0]["input_features"], row["input_features"], rtol=0)

    SpeechFeatureExtractor.from_pretrained(out, trim_silence=True).save_pretrained(out)
    with pytest.raises(HfspeechError, match="disagree on trim_silence"):
        hfspeech.load_processor(out)


def test_a_preset_is_computed_from_audio_even_where_a_row_also_names_features(tmp_path, out):
    np.save(tmp_path / "a.npy", np.zeros((80, 80)))
    row = {"audio_filepath": write_noise(tmp_path / "a.wav"), "feature_file": "a.npy", "duration": 1, "text": "a"}
    hfspeech.prepare(write_jsonl(tmp_path / "train.jsonl", [row]), out, features="speecht5")
    expected = librosa_mels(noise(1), "speecht5", 16000, 80, 1024, 1024, 256, 80, 7600)
    assert_allclose(load(out)[0]["input_features"], expected, atol=1e-3)
