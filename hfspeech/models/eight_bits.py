"""A model's large matrix products in 8-bit integers, which a processor with AVX-512 VNNI does four times as fast.

A few channels of a speech model are far larger than the rest, and would leave those no steps. So a Hadamard matrix
first spreads each channel over its neighbours, in the frames and in the weights alike, which leaves their product as it
was (as in QuaRot, arXiv:2404.00456). Then each frame has its own scale, and so has each output.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from hfspeech.models.waveform_blocks import run_in_blocks

if TYPE_CHECKING:
    import torch
    from torch import nn

_LEAST_WIDTH = 256  # a narrower product gains less than its rounding costs
_ROWS_AT_ONCE = 256  # so that what lies between the steps stays in the processor's cache
_WEIGHTS_AT_ONCE = 64  # rows; whole layers would leave gigabytes of holes in the heap
_SPREAD = 64  # channels; more are a little more exact, and slower
_TINY = 1e-12


def is_faster(device: str) -> bool:
    """On any other processor torch multiplies integers in a plain loop."""
    import llvmlite.binding

    return device == "cpu" and llvmlite.binding.get_host_cpu_features().get("avx512vnni", False)


def quantise(model: nn.Module) -> None:
    """The layers keep their weights, which some models read. MMS loads another `lm_head` for each language."""
    from torch import nn

    run_in_blocks(model)
    for name, layer in model.named_modules():
        if type(layer) is nn.Linear and _is_wide(layer) and name != "lm_head":
            layer.forward = _Linear(layer.weight, layer.bias)
        elif type(layer) is nn.Conv1d and _is_wide(layer) and _is_plain(layer):
            layer.forward = _Convolution(layer)


def _is_wide(layer: nn.Module) -> bool:
    outputs, inputs = layer.weight.shape[:2]
    return min(outputs, inputs) >= _LEAST_WIDTH and inputs % _SPREAD == 0


def _is_plain(layer: nn.Conv1d) -> bool:
    return (layer.groups, layer.padding, layer.dilation) == (1, (0,), (1,))


@functools.cache
def _hadamard(size: int) -> torch.Tensor:
    import scipy.linalg
    import torch

    return torch.tensor(scipy.linalg.hadamard(size) / size**0.5, dtype=torch.float32)


def _spread(rows: torch.Tensor) -> torch.Tensor:
    return (rows.reshape(-1, _SPREAD) @ _hadamard(_SPREAD)).view(rows.shape)


def _rounded(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row in steps, and the size of its step."""
    step = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True)).clamp_min(_TINY) / 127
    return (rows * step.reciprocal()).round_().char(), step


class _Linear:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        import torch

        self._outputs, weight = len(weight), weight.detach()
        rounded, steps = torch.empty(weight.shape, dtype=torch.int8), weight.new_empty(self._outputs, 1)
        for start in range(0, self._outputs, _WEIGHTS_AT_ONCE):
            rows = slice(start, start + _WEIGHTS_AT_ONCE)
            rounded[rows], steps[rows] = _rounded(_spread(weight[rows]))
        self._weights, self._steps = rounded.t(), steps.t()
        self._bias = weight.new_zeros(self._outputs) if bias is None else bias.detach()

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        rows = frames.reshape(-1, frames.shape[-1])
        result = rows.new_empty(len(rows), self._outputs)
        parts = max(1, len(rows) // _ROWS_AT_ONCE)
        for out, part in zip(result.tensor_split(parts), rows.tensor_split(parts), strict=True):
            self._multiply(_spread(part), out)
        return result.view(*frames.shape[:-1], self._outputs)

    def _multiply(self, spread_rows: torch.Tensor, out: torch.Tensor) -> None:
        import torch

        rows, steps = _rounded(spread_rows)
        out.copy_(torch._int_mm(rows, self._weights)).mul_(steps)
        torch.addcmul(self._bias, out, self._steps, out=out)


class _Convolution(_Linear):
    """With the channels last, the frames under the kernel lie side by side, and so are one row."""

    def __init__(self, layer: nn.Conv1d) -> None:
        super().__init__(layer.weight.transpose(1, 2).flatten(1), layer.bias)
        (self._width,), (self._stride,) = layer.kernel_size, layer.stride

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        (clips, channels, length), width, stride = frames.shape, self._width, self._stride
        result = frames.new_empty(clips, (length - width) // stride + 1, self._outputs)
        for own, clip in zip(result, frames, strict=True):
            for number, out in enumerate(own.split(_ROWS_AT_ONCE)):
                under = clip.t()[number * _ROWS_AT_ONCE * stride :][: (len(out) - 1) * stride + width]
                self._multiply(_spread(under).flatten().unfold(0, width * channels, stride * channels), out)
        return result.transpose(1, 2)
