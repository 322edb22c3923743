import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features
from numpy.testing import assert_allclose, assert_array_equal
from support import failed, golden_cases, needs, noise, python, sample_records

import hfspeech
from hfspeech import HfspeechError, SpeechFeatureExtractor


def kaldi(samples, rate, bins, mfcc=False):
    options = knf.MfccOptions() if mfcc else knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq, options.mel_opts.num_bins = 0, rate, bins
    computer = (knf.OnlineMfcc if mfcc else knf.OnlineFbank)(options)
    computer.accept_waveform(rate, (samples * 32768).tolist())
    computer.input_finished()
    return np.stack([computer.get_frame(frame) for frame in range(computer.num_frames_ready)])


def ours(samples, *args, **kwargs):
    extractor = SpeechFeatureExtractor(*args, **kwargs)
    return extractor(samples, extractor.sampling_rate)["input_features"][0]


def errors_against_kaldi(paths, rate, bins, kind):
    errors = []
    for path in paths:
        samples, own_rate = soundfile.read(path, dtype="float32")
        assert own_rate == rate
        expected, found = kaldi(samples, rate, bins, kind == "mfcc"), ours(samples, kind, rate, bins)
        assert found.shape == expected.shape
        errors.append(np.abs(found - expected).ravel())
    return np.concatenate(errors)


REAL = [("fsdd/recordings/*", 8000), ("librispeech/*/*/*/*.flac", 16000), ("ljspeech/wavs/*", 22050)]


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "rate"), REAL)
def test_fbank_matches_kaldi_on_real_speech(corpora, pattern, rate):
    errors = errors_against_kaldi(corpora.glob(pattern), rate, 80, "fbank")
    assert (errors <= 2e-3).mean() >= 0.9999
    assert errors.max() <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "rate"), REAL)
def test_mfcc_matches_kaldi_on_real_speech(corpora, pattern, rate):
    errors = errors_against_kaldi(corpora.glob(pattern), rate, 23, "mfcc")
    # The lifter multiplies a mel's float32 error by up to 12, in both implementations.
    assert (errors <= 12 * 2e-3).mean() >= 0.9999
    assert errors.max() <= 0.1


@settings(max_examples=60)
@given(
    st.sampled_from([4000, 8000, 11025, 16000, 22050, 24000, 44100, 48000]), st.integers(3, 40), st.floats(0.026, 0.6)
)
def test_fbank_matches_kaldi_at_any_rate_width_and_length(rate, bins, seconds):
    samples = noise(seconds, rate) + np.float32(0.1)
    assert_allclose(ours(samples, "fbank", rate, bins), kaldi(samples, rate, bins), atol=2e-3)


def test_int16_floats_and_stereo_give_the_same_features():
    floats = noise(1)
    expected = ours(floats)
    for same in ((floats * 32768).astype(np.int16), floats.astype(np.float64), floats.tolist(), np.c_[floats, floats]):
        assert_array_equal(ours(same), expected)
    assert_allclose(expected, kaldi(floats, 16000, 80), atol=2e-3)


def test_audio_without_its_rate_draws_a_warning():
    with pytest.warns(UserWarning, match="taken to be at 8000 Hz"):
        assert SpeechFeatureExtractor(sampling_rate=8000)(noise(1, 8000))["input_features"].shape == (1, 98, 80)


def test_a_batch_is_padded_and_masked():
    batch = SpeechFeatureExtractor()([noise(1, 8000), noise(0.5, 8000)], sampling_rate=8000)
    assert batch["input_features"].shape == (2, 98, 80)
    assert batch["attention_mask"].sum(1).tolist() == [98, 48]
    assert_array_equal(batch["input_features"][1, :48], ours(soxr.resample(noise(0.5, 8000), 8000, 16000)))


def test_one_frame_with_utterance_cmvn_is_finite_and_less_is_an_error():
    assert_array_equal(ours(noise(0.025), cmvn="utterance"), np.zeros((1, 80)))
    with pytest.raises(HfspeechError, match="399 samples"):
        ours(noise(0.025)[1:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hifigan", 8000), "Lower --fmax"),
        (("mel",), "Choose from"),
        (("fbank", 10**7), "limits"),
        (("mfcc", 8000, 5), "13 to"),
    ],
)
def test_impossible_settings_are_refused(arguments, message):
    with pytest.raises(HfspeechError, match=message):
        SpeechFeatureExtractor(*arguments)


def speech(corpora, rate):
    samples, own_rate = soundfile.read(corpora / "ljspeech/wavs/LJ001-0001.wav", dtype="float32")
    return soxr.resample(samples, own_rate, rate)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "rate", "fft", "window", "hop"),
    [("parakeet", 24000, 2048, 1200, 300), ("parallel-wavegan", 22050, 1024, 1024, 256)],
)
def test_presets_match_librosa(corpora, preset, rate, fft, window, hop):
    librosa = needs("librosa")
    samples = speech(corpora, rate)
    spectrum = np.abs(librosa.stft(samples, n_fft=fft, hop_length=hop, win_length=window, pad_mode="reflect"))
    mels = librosa.filters.mel(sr=rate, n_fft=fft, n_mels=80, fmin=80, fmax=7600) @ spectrum
    assert_allclose(ours(samples, preset), np.log10(np.maximum(mels, 1e-10)).T, atol=1e-3)


@pytest.mark.parametrize(("preset", "top", "epsilon"), [("hifigan", 8000, 1e-9), ("vits", 11025, 1e-6)])
def test_presets_match_torch(corpora, preset, top, epsilon):
    torch, librosa = needs("torch"), needs("librosa")
    samples = speech(corpora, 22050)
    padded = torch.from_numpy(np.pad(samples, 384, mode="reflect"))
    spectrum = torch.stft(padded, 1024, 256, window=torch.hann_window(1024), center=False, return_complex=True)
    mels = (
        librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=top) @ (spectrum.abs() ** 2 + epsilon).sqrt().numpy()
    )
    assert_allclose(ours(samples, preset), np.log(np.maximum(mels, 1e-5)).T, atol=1e-3)


def test_the_speecht5_preset_is_that_models_extractor():
    from transformers import SpeechT5FeatureExtractor

    samples = soundfile.read(sample_records()[0]["audio_filepath"], dtype="float32")[0]
    theirs = SpeechT5FeatureExtractor()(audio_target=samples, sampling_rate=16000)["input_values"][0]
    assert_allclose(ours(samples, "speecht5"), theirs, atol=1e-3)


@pytest.mark.parametrize("case", golden_cases("level/scalars.json"))
def test_golden_level_scalars(golden, case):
    assert getattr(hfspeech.level, case["function"])(case["input"]) == pytest.approx(
        case["expected"], rel=1e-12, abs=1e-12
    )


@pytest.mark.parametrize("case", golden_cases("level/signals.json"), ids=lambda case: case and case["input"])
def test_golden_level_signals(golden, case):
    level, samples = hfspeech.level, np.load(golden / case["input"])
    samples.flags.writeable = False
    assert level.mean_dbfs(samples) == pytest.approx(case["mean_dbfs"], rel=1e-12)
    if failed(case["max_dbfs"]):
        for function in (level.max_dbfs, level.normalize_audio):
            with pytest.raises(HfspeechError):
                function(samples)
        return
    assert level.max_dbfs(samples) == pytest.approx(case.get("by_spec", case)["max_dbfs"], rel=1e-12)
    for target in case["normalize"]:
        found = level.normalize_audio(samples, *([] if target["dbfs"] is None else [target["dbfs"]]))
        expected = np.load(golden / target["output"])
        if case.get("reference_bug"):
            peak = 10 ** (((target["dbfs"] or -3.0103) + 3.0103) / 20)
            expected = np.clip(samples / 32768 * peak, -1, 1)
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, atol=1e-6 if found.dtype == np.float32 else 1e-12, rtol=0)


def test_each_level_setting_reaches_its_target():
    import pyloudnorm

    samples = soundfile.read(sample_records()[0]["audio_filepath"], dtype="float32")[0]
    assert np.abs(ours(samples, "none", level="peak:-6")).max() == pytest.approx(10 ** (-6 / 20))
    assert np.sqrt(np.mean(ours(samples, "none", level="rms:-26") ** 2)) == pytest.approx(10 ** (-26 / 20))
    assert pyloudnorm.Meter(16000).integrated_loudness(ours(samples, "none", level="lufs:-23")) == pytest.approx(
        -23, abs=0.05
    )
    assert not ours(np.zeros(800), "none", level="lufs:-23").any()
    short = noise(0.1)
    assert_allclose(ours(short, "none", level="lufs:-23"), ours(short / 4, "none", level="lufs:-23"), atol=1e-6)


@pytest.mark.slow
def test_the_kernel_gives_the_same_bits_at_eight_lanes_and_at_this_processors_width(tmp_path):
    code = (
        "import sys, numpy as np, hfspeech; from hfspeech.features.kernel import LANES; print(LANES)\n"
        "np.save(sys.argv[2], hfspeech.SpeechFeatureExtractor()(np.load(sys.argv[1]), 16000)['input_features'][0])"
    )
    np.save(tmp_path / "samples.npy", samples := noise(1.3))
    narrow = get_host_cpu_features().replace("+avx512", "-avx512").replace("+avx10", "-avx10")
    environment = {"NUMBA_CPU_FEATURES": narrow, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(code, tmp_path / "samples.npy", tmp_path / "narrow.npy", env=environment).strip() == "8"
    assert_array_equal(np.load(tmp_path / "narrow.npy"), ours(samples))
