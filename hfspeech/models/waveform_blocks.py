"""wav2vec2's convolutions over the waveform, a second at a time, with the same result.

Whole, they make 7 MB of each second, several times over, and getting that memory takes a fifth of the time in 8 bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from hfspeech.models.ctc import Subsampling

if TYPE_CHECKING:
    import torch
    from torch import nn

_ENCODERS = ("Wav2Vec2FeatureEncoder", "HubertFeatureEncoder", "WavLMFeatureEncoder")
_FRAMES_AT_ONCE = 50


def run_in_blocks(model: nn.Module) -> None:
    for encoder in model.modules():
        if type(encoder).__name__ in _ENCODERS:
            encoder.forward = functools.partial(_encode, encoder.conv_layers)


def _encode(layers: nn.ModuleList, clips: torch.Tensor) -> torch.Tensor:
    """`(clips, samples)` to `(clips, channels, frames)`."""
    import torch

    framing = Subsampling(1, 1)
    for layer in layers:
        framing = framing.then(*layer.conv.kernel_size, *layer.conv.stride)
    starts = range(0, clips.shape[1] - framing.window + 1, _FRAMES_AT_ONCE * framing.hop)
    encoded = []
    for clip in clips:
        first, rest = _first_layer(layers[0], clip), torch.nn.Sequential(*layers[1:])
        blocks = (clip[start : start + framing.samples_for(_FRAMES_AT_ONCE)] for start in starts)
        encoded.append(torch.cat([rest(first(block)) for block in blocks], 2))
    return torch.cat(encoded)


def _first_layer(layer: nn.Module, clip: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """A group norm takes each channel's mean and variance over the whole clip. The samples' own give those."""
    import torch

    if not isinstance(norm := layer.layer_norm, torch.nn.GroupNorm):
        return lambda block: layer(block[None, None])
    kernel = *layer.conv.kernel_size, *layer.conv.stride
    weight, frames = layer.conv.weight[:, 0].double(), clip.double().unfold(0, *kernel)
    variance = (weight @ frames.t().cov(correction=0) * weight).sum(1)
    weight = weight * (norm.weight / (variance + norm.eps).sqrt())[:, None]
    weight, bias = weight.float(), (norm.bias - weight @ frames.mean(0)).float()
    return lambda block: layer.activation(torch.addmm(bias, block.unfold(0, *kernel), weight.t())).t()[None]
