"""Products in 8 bits, against the same layers in floating point."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import needs, sample_records

from hfspeech.models import eight_bits
from hfspeech.models.waveform_blocks import run_in_blocks
from hfspeech.segmenting.aligner_models import load_aligner
from hfspeech.segmenting.segment_options import ENGLISH_ALIGNER

# Rounding is off by a step over the root of 12. A frame's peak is under 6.5 deviations, and the weights' about 3.
MOST_ERROR = np.hypot(6.5, 3) / 127 / 12**0.5


def errors_by_frame(layer, inputs, axis):
    """As a share of what the frame's inputs add to the bias."""
    torch = needs("torch")
    with torch.inference_mode():
        expected, bias = layer(inputs), layer(torch.zeros_like(inputs))
        eight_bits.quantise(layer)
        found = layer(inputs)
    assert found.shape == expected.shape
    return (found - expected).norm(dim=axis) / (expected - bias).norm(dim=axis)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(1, 2), st.integers(1, 300), st.booleans())
def test_quiet_frames_beside_loud_ones_lose_no_more_than_they(rows, frames, has_bias):
    torch = needs("torch")
    torch.manual_seed(frames)
    inputs = torch.randn(rows, 256, frames).transpose(1, 2) * 10 ** (5 * torch.rand(rows, frames, 1) - 2)
    errors = errors_by_frame(torch.nn.Linear(256, 260, bias=has_bias), inputs, -1)
    assert 0 < errors.min() <= errors.max() < MOST_ERROR


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(1, 2), st.integers(3, 300), st.integers(1, 3), st.integers(1, 3))
def test_a_convolution_keeps_its_frames(rows, frames, width, stride):
    torch = needs("torch")
    torch.manual_seed(frames)
    errors = errors_by_frame(torch.nn.Conv1d(256, 260, width, stride), torch.randn(rows, 256, frames), 1)
    assert 0 < errors.min() <= errors.max() < MOST_ERROR


@pytest.mark.slow
def test_a_large_channel_that_counts_for_little_leaves_the_others_their_steps():
    torch = needs("torch")
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 256), torch.randn(50, 256)
    inputs[:, 7], layer.weight.data[:, 7] = 100, 0
    assert errors_by_frame(layer, inputs, -1).mean() < 100 / 127 / 12**0.5 / 3  # a third of plain rounding's


@pytest.mark.slow
def test_a_frame_of_zeros_and_the_layers_that_it_cannot_do_are_exact():
    torch = needs("torch")
    eight_bits.quantise(layer := torch.nn.Linear(256, 256))
    assert layer(torch.zeros(256)).equal(layer.bias)
    for options in ({"padding": 1}, {"dilation": 2}, {"groups": 2}):
        assert errors_by_frame(torch.nn.Conv1d(512, 512, 3, **options), torch.randn(1, 512, 9), 1).max() == 0


@pytest.mark.slow
def test_the_english_aligner_hears_nearly_the_same_in_8_bits(hub_model, monkeypatch):
    needs("torch")
    samples, logits = soundfile.read(sample_records()[0]["audio_filepath"], dtype="float32")[0], []
    for is_faster in (False, True):
        monkeypatch.setattr(eight_bits, "is_faster", lambda _, answer=is_faster: answer)
        logits.append(load_aligner(hub_model(ENGLISH_ALIGNER))._logits(samples))
    assert not np.array_equal(*logits)
    assert np.mean(logits[0].argmax(1) == logits[1].argmax(1)) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Wav2Vec2", "Hubert", "WavLM"])
@pytest.mark.parametrize(("norm", "has_bias"), [("group", False), ("group", True), ("layer", True)])
def test_convolutions_in_blocks_give_the_frames_of_the_whole_clip(kind, norm, has_bias):
    torch = needs("torch")
    import transformers

    torch.manual_seed(0)
    sizes = {"conv_dim": [8] * 7, "hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 8}
    config = getattr(transformers, f"{kind}Config")(**sizes, feat_extract_norm=norm, conv_bias=has_bias)
    encoder = transformers.AutoModel.from_config(config).eval().feature_extractor.requires_grad_(False)
    for parameter in encoder.conv_layers[0].parameters():
        parameter.normal_()
    batches = [torch.randn(2, length).cumsum(1) / 100 + 0.3 for length in (400, 16079, 16399, 16400, 40000)]
    expected = [encoder(batch) for batch in batches]
    run_in_blocks(encoder)
    assert "forward" in vars(encoder)
    for batch, frames in zip(batches, expected, strict=True):
        torch.testing.assert_close(encoder(batch), frames, atol=1e-4, rtol=1e-3)
