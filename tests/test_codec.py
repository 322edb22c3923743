"""Codes from small random codecs, against each model's own `encode`."""

import numpy as np
import pytest
import transformers
from numpy.testing import assert_array_equal
from support import needs, noise

from hfspeech import HfspeechError
from hfspeech.features.codec import Codec

SMALL = {"hidden_size": 16, "num_filters": 4, "codebook_size": 64, "codebook_dim": 16}
CONFIGS = {
    "mimi": SMALL
    | {"num_quantizers": 4, "vector_quantization_hidden_dimension": 16, "upsample_groups": 16, "intermediate_size": 16}
    | {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2},
    "encodec": SMALL | {"target_bandwidths": [0.9, 1.8], "num_lstm_layers": 1},
    "dac": {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "n_codebooks": 4, "codebook_size": 64},
}


def small_codec(kind, folder, **changes):
    torch = needs("torch")
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **CONFIGS[kind] | changes))
    with torch.no_grad():  # as initialised, every frame would get the same code
        for name, values in model.state_dict().items():
            if name.endswith(("embed", "embed_sum")):
                values.copy_(1e-3 * torch.nn.functional.normalize(torch.randn_like(values)))
            elif "bias" in name:
                values.zero_()
    model.save_pretrained(folder)
    return model.eval()


def own_codes(model, samples):
    """`(frames, codebooks)`"""
    import torch

    if model.config.model_type == "dac":
        extractor = transformers.DacFeatureExtractor(hop_length=model.config.hop_length)
        samples = extractor(samples, sampling_rate=16000)["input_values"][0][0]
    options = {"bandwidth": 1.8} if model.config.model_type == "encodec" else {}
    with torch.no_grad():
        return model.encode(torch.tensor(samples)[None, None], **options).audio_codes.squeeze().T.numpy()


@pytest.mark.parametrize("kind", CONFIGS)
def test_codes_are_the_models_own(kind, tmp_path):
    model, samples = small_codec(kind, tmp_path), noise(0.77, 24000)
    expected = own_codes(model, samples)
    assert expected.shape[1] == 4
    assert len(np.unique(expected[:, 0])) > 3
    assert_array_equal(Codec.named(str(tmp_path)).encode(samples), expected)
    assert_array_equal(Codec.named(str(tmp_path), 3).encode(samples), expected[:, :3])
    assert Codec.named(str(tmp_path), 1).encode(samples[:30]).shape == (1, 1)


def test_models_that_cannot_give_usable_codes_are_refused(tmp_path):
    needs("torch")
    for config, codebooks, message in [
        (transformers.MimiConfig(), 33, "from 1 to 32"),
        (transformers.EncodecConfig(normalize=True), None, "codes alone"),
        (transformers.EncodecConfig(audio_channels=2), None, "stereo"),
        (transformers.BertConfig(), None, "takes Mimi, EnCodec or DAC"),
    ]:
        config.save_pretrained(tmp_path)
        with pytest.raises(HfspeechError, match=message):
            Codec.named(str(tmp_path), codebooks)
    with pytest.raises(HfspeechError, match="Cannot load the codec"):
        Codec.named(str(tmp_path / "absent"))


def test_missing_weights_are_not_made_up(tmp_path):
    model = small_codec("dac", tmp_path)
    model.config.n_codebooks = 5
    model.config.save_pretrained(tmp_path)
    with pytest.raises(HfspeechError, match="lacks weights"):
        Codec.named(str(tmp_path)).encode(noise(0.1))
