import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from support import golden_cases, needs, read_jsonl

import hfspeech
from hfspeech import Cmvn, HfspeechError, load_cmvn

FRAMES = np.random.default_rng(0).normal(5, 3, (50, 4)).astype(np.float32)


def statistics(*matrices):
    features = datasets.Features({"input_features": datasets.Array2D((None, matrices[0].shape[1]), "float32")})
    return hfspeech.compute_cmvn(datasets.Dataset.from_dict({"input_features": list(matrices)}, features))


@pytest.mark.parametrize("case", golden_cases("cmvn/cases.json"), ids=lambda case: case and case["file"])
def test_golden_layouts(golden, case):
    expected = case.get("by_spec", case["expected"])
    for filetype in (case["filetype"], None):
        if expected == "error":
            with pytest.raises(HfspeechError, match=case["file"]):
                load_cmvn(golden / case["file"], filetype)
            continue
        mean, istd = load_cmvn(golden / case["file"], filetype)
        assert mean.dtype == istd.dtype == np.float64
        assert_allclose(mean, expected["mean"], rtol=1e-12)
        assert_allclose(istd, expected["istd"], rtol=1e-12)


def test_golden_parakeet_statistics(golden, tmp_path):
    raw = golden / "tts_normalize/raw"
    matrices = [np.load(raw / row["feats"]).astype(np.float32) for row in read_jsonl(raw / "metadata.jsonl")]
    statistics(*matrices).save(tmp_path / "stats.npy", "npy")
    assert_allclose(np.load(tmp_path / "stats.npy"), np.load(golden / "tts_normalize/stats.npy"), atol=1e-6)


@pytest.mark.slow
@given(frames=arrays(np.float32, (40, 3), elements=st.floats(-20, 20, width=32)), cut=st.integers(1, 39))
def test_merged_statistics_are_those_of_the_whole(frames, cut):
    mean, istd = statistics(frames[:cut]) + statistics(frames[cut:])
    assert_allclose(mean, frames.mean(0, np.float64), atol=1e-12)
    assert_allclose(istd**-2, frames.astype(np.float64).var(0), atol=1e-9)


def test_a_constant_has_the_floor_for_its_variance():
    constant = np.full((100_000, 2), -15.9424, np.float32)
    cmvn = statistics(constant)
    assert_array_equal(cmvn.istd, 1e10)
    assert_array_equal(cmvn.apply(constant), 0)


@pytest.mark.parametrize("filetype", ["json", "KALDI", "kaldi_binary", "npz", "espnet", "mvn", "npy"])
def test_every_saved_layout_reads_back(filetype, tmp_path):
    statistics(FRAMES).save(tmp_path / "stats", filetype)
    mean, istd = load_cmvn(tmp_path / "stats")
    tolerance = 1e-6 if filetype == "npy" else 1e-12
    assert_allclose(mean, FRAMES.mean(0, np.float64), rtol=tolerance)
    assert_allclose(istd, 1 / FRAMES.astype(np.float64).std(0), rtol=tolerance)


@pytest.mark.parametrize("filetype", ["kaldi", "kaldi_binary"])
def test_kaldi_reads_what_we_write(filetype, tmp_path):
    kaldi = needs("kaldi_native_io")
    statistics(FRAMES).save(tmp_path / "stats", filetype)
    frames = FRAMES.astype(np.float64)
    expected = [[*frames.sum(0), 50], [*(frames**2).sum(0), 0]]
    assert_allclose(kaldi.DoubleMatrix.read(str(tmp_path / "stats")).numpy(), expected, rtol=1e-12)


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "stats.npz", mean=np.array([{}], object), std=np.ones(1))
    with pytest.raises(HfspeechError, match="not CMVN statistics"):
        load_cmvn(tmp_path / "stats.npz")


def test_statistics_without_sums_or_of_another_width_do_not_merge():
    with pytest.raises(HfspeechError, match="frame count"):
        Cmvn([0], [1]) + Cmvn([0], [1])
    with pytest.raises(HfspeechError, match=r"4 columns .* have 2"):
        statistics(FRAMES) + statistics(FRAMES[:, :2].copy())


def test_speakers_statistics_are_not_taken_for_global_ones(tmp_path):
    (tmp_path / "speaker_cmvn.json").write_text(
        '{"train": {"ann": {"mean_stat": [0], "var_stat": [1], "frame_num": 1}}}'
    )
    with pytest.raises(HfspeechError, match="--cmvn speaker"):
        load_cmvn(tmp_path / "speaker_cmvn.json")


def test_invert_undoes_apply_for_a_batch():
    features = np.random.default_rng(0).normal(3, 2, (2, 5, 4))
    cmvn = hfspeech.Cmvn([1, 2, 3, 4], [2, 1, 0.5, 0.25])
    np.testing.assert_allclose(cmvn.apply(features), (features - cmvn.mean) * cmvn.istd, atol=1e-5)
    np.testing.assert_allclose(cmvn.invert(cmvn.apply(features)), features, atol=1e-5)
