"""The log-mel kernel: eight or sixteen frames at a time, one to each lane of a SIMD vector.

An FFT vectorises badly within a frame and perfectly across frames, where every lane does the same arithmetic and
nothing is shuffled. So each block of frames is transposed on the way in, windowed, put through a radix-4 complex FFT
of half the size, split into the real spectrum, weighted by the sparse mel filters, logged and transposed back.

Numba will not find that vectorisation by itself, so the first half of this file gives it a vector type. LLVM lowers
it to whatever the CPU has. Both halves share a file because Numba's cache notices changes to this file only.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

from hfspeech.compiled import compiled

# A vector that is wider than the registers spills from them. The results are the same for either width.
# These are the features that Numba compiles for, and under which it caches the code.
_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES.split(",") else 8

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FUSE = ("contract",)  # allow fused multiply-add, and no other liberty with floats


class _VectorType(types.Type):
    pass


_vector = _VectorType(f"hfspeech.float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _FLOATS)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32"), vectors)


@intrinsic
def _load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _vector(array, types.intp), generate


@intrinsic
def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _vector), generate


@intrinsic
def _splat(_: Any, number: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _vector(types.float32), generate


@intrinsic
def _sqrt(_: Any, value: Any) -> Any:
    return _vector(_vector), lambda _, builder, __, values: _call(builder, "sqrt", *values)


@intrinsic
def _floored_log(_: Any, value: Any, floor: Any) -> Any:
    """ln(max(value, floor)); NaN and infinity give NaN. With value = m 2^e, ln m is 2 atanh((m - 1) / (m + 1))."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        floored = builder.select(builder.fcmp_ordered("<", *values), values[1], values[0])
        root_half = _INTEGERS(0x3F3504F3)  # the bits of sqrt(1/2), so that m lies within a factor sqrt(2) of 1
        bits = builder.sub(builder.bitcast(floored, _INTEGERS), root_half)
        exponent = builder.sitofp(builder.ashr(bits, _INTEGERS(23)), _FLOATS)
        mantissa = builder.bitcast(builder.add(builder.and_(bits, _INTEGERS(0x7FFFFF)), root_half), _FLOATS)
        ratio = builder.fdiv(builder.fsub(mantissa, _FLOATS(1.0)), builder.fadd(mantissa, _FLOATS(1.0)))
        square = builder.fmul(ratio, ratio)
        series = _FLOATS(2 / 9)
        for power in (7, 5, 3, 1):
            series = _call(builder, "fmuladd", series, square, _FLOATS(2 / power))
        nan_or_zero = builder.fsub(floored, floored)
        log_mantissa = _call(builder, "fmuladd", series, ratio, nan_or_zero)
        return _call(builder, "fmuladd", exponent, _FLOATS(math.log(2)), log_mantissa)

    return _vector(_vector, _vector), generate


@intrinsic
def _transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, target_start: Any, target_stride: Any) -> Any:
    """Copy a square tile, turning rows into columns, by rounds of interleaving its upper rows with its lower."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        def row(array_type: Any, operands: Any, index: int) -> Any:
            array, first, step = operands
            position = builder.add(first, builder.mul(step, step.type(index)))
            return _address(context, builder, array_type, array, position)

        half = LANES // 2
        masks = [_INTEGERS([base + i // 2 + i % 2 * LANES for i in range(LANES)]) for base in (0, half)]
        rows = [builder.load(row(source, values[:3], index), align=4) for index in range(LANES)]
        for _ in range(LANES.bit_length() - 1):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], mask) for i in range(half) for mask in masks]
        for index, column in enumerate(rows):
            builder.store(column, row(target, values[3:], index), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _vector(left, right), lambda _, builder, __, values: getattr(builder, instruction)(*values, flags=_FUSE)

    @overload(function)
    def select(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's exact signature
        return (lambda left, right: apply(left, right)) if left == right == _vector else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

_POINT = 2 * LANES  # a complex point in the work area: a vector of real parts, then one of imaginary parts
_inline = numba.njit(inline="always", error_model="numpy")


class KernelTables(NamedTuple):
    """One kind of spectrogram, as the tables that the kernel reads."""

    hop: int
    window: np.ndarray  # padded with zeros at the end to the FFT's size, which shifts only the phase
    preemphasis: float  # above 0 also removes each frame's mean, as Kaldi does
    magnitude_epsilon: float  # filter sqrt(power + this); negative to filter the power itself
    floor: float
    log_scale: float
    twiddles: np.ndarray  # (fft_size, 2): cos and sin of -2 pi k / fft_size
    positions: np.ndarray  # where in the work area the FFT leaves each frequency
    filter_starts: np.ndarray  # the first spectral bin of each mel filter
    weight_offsets: np.ndarray  # each filter's slice of `weights`
    weights: np.ndarray


def make_plan(
    window: np.ndarray,
    filters: np.ndarray,
    *,
    hop: int,
    floor: float,
    preemphasis: float = 0.0,
    magnitude_epsilon: float = -1.0,
    log_scale: float = 1.0,
) -> KernelTables:
    """`filters` is `(bins, fft_size / 2 + 1)`, where `fft_size` is a power of two."""
    half = filters.shape[1] - 1
    angles = -np.pi * np.arange(2 * half) / half
    # Decimation in frequency leaves the digits of the index reversed.
    positions, rest, span = np.zeros(half, np.int64), np.arange(half), half
    while span > 1:
        radix = min(4, span)
        span //= radix
        positions += rest % radix * span
        rest //= radix
    supports = [np.flatnonzero(row) for row in filters]
    return KernelTables(
        hop,
        window.astype(np.float32),
        float(preemphasis),
        float(magnitude_epsilon),
        float(floor),
        float(log_scale),
        np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32),
        (np.append(positions, 0) * _POINT).astype(np.uint32),  # the spectrum is periodic
        np.array([support[0] if len(support) else 0 for support in supports], np.uint32),
        np.cumsum([0, *map(len, supports)]).astype(np.uint32),
        filters[filters != 0].astype(np.float32),
    )


def log_mel(samples: np.ndarray, plan: KernelTables, *, with_energy: bool = False) -> np.ndarray:
    """`(samples,)` float32, at least one window long, to `(frames, bins)`. Nothing is padded.

    `with_energy` adds a last column: the log of each frame's sum of squares about its mean.
    """
    frames = 1 + (len(samples) - len(plan.window)) // plan.hop
    width = len(plan.filter_starts) + with_energy
    if frames < LANES:  # the kernel works on whole tiles only
        samples = np.concatenate([samples, np.zeros(LANES * plan.hop, np.float32)])
    features = np.empty((max(frames, LANES), max(width, LANES)), np.float32)
    _log_mel(np.require(samples, np.float32, ["C", "A", "W"]), features, with_energy, *plan)
    return np.ascontiguousarray(features[:frames, :width])


@_inline
def _aligned_vectors(count: int) -> np.ndarray:
    memory = np.zeros(count * LANES + 64 // 4, np.float32)
    return memory[(64 - np.int64(memory.ctypes.data) % 64) % 64 // 4 :]


@_inline
def _store_rotated(work: np.ndarray, at: int, real: Any, imag: Any, cos: Any, sin: Any) -> None:
    _store(work, at, real * cos - imag * sin)
    _store(work, at + LANES, real * sin + imag * cos)


@_inline
def _fft(work: np.ndarray, twiddles: np.ndarray) -> None:
    """In place, over `len(twiddles) / 2` complex points."""
    size = len(twiddles) // 2
    span, turn = size, 2
    while span >= 4:
        step = span // 4 * _POINT
        for j in range(span // 4):
            cos1, sin1 = _splat(twiddles[j * turn, 0]), _splat(twiddles[j * turn, 1])
            cos2, sin2 = _splat(twiddles[2 * j * turn, 0]), _splat(twiddles[2 * j * turn, 1])
            cos3, sin3 = _splat(twiddles[3 * j * turn, 0]), _splat(twiddles[3 * j * turn, 1])
            for group in range(turn // 2):
                a = (group * span + j) * _POINT
                b, c, d = a + step, a + 2 * step, a + 3 * step
                ar, ai, cr, ci = _load(work, a), _load(work, a + LANES), _load(work, c), _load(work, c + LANES)
                br, bi, dr, di = _load(work, b), _load(work, b + LANES), _load(work, d), _load(work, d + LANES)
                ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
                br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
                _store(work, a, ar + br)
                _store(work, a + LANES, ai + bi)
                _store_rotated(work, b, cr + di, ci - dr, cos1, sin1)
                _store_rotated(work, c, ar - br, ai - bi, cos2, sin2)
                _store_rotated(work, d, cr - di, ci + dr, cos3, sin3)
        span, turn = span // 4, turn * 4
    if span == 2:
        for pair in range(size // 2):
            for a in (2 * pair * _POINT, 2 * pair * _POINT + LANES):
                first, second = _load(work, a), _load(work, a + _POINT)
                _store(work, a, first + second)
                _store(work, a + _POINT, first - second)


@_inline
def _real_spectrum(work: np.ndarray, twiddles: np.ndarray, positions: np.ndarray, magnitude_epsilon: float) -> None:
    """Even samples went in as real parts and odd ones as imaginary parts: untangle bins k and size - k together.

    Each result replaces its point's real part, and that of the last bin the imaginary part of the first.
    """
    size = len(twiddles) // 2
    quarter, epsilon = _splat(0.25), _splat(magnitude_epsilon)
    for k in range(size // 2 + 1):
        a, b = positions[k], positions[size - k]
        ar, ai, br, bi = _load(work, a), _load(work, a + LANES), _load(work, b), _load(work, b + LANES)
        even_r, even_i, odd_r, odd_i = ar + br, ai - bi, ai + bi, br - ar
        cos, sin = _splat(twiddles[k, 0]), _splat(twiddles[k, 1])
        odd_r, odd_i = odd_r * cos - odd_i * sin, odd_r * sin + odd_i * cos
        ar, ai, br, bi = even_r + odd_r, even_i + odd_i, even_r - odd_r, even_i - odd_i
        low, high = (ar * ar + ai * ai) * quarter, (br * br + bi * bi) * quarter
        if magnitude_epsilon >= 0:
            low, high = _sqrt(low + epsilon), _sqrt(high + epsilon)
        _store(work, a, low)
        _store(work, b if k else LANES, high)


@compiled(error_model="numpy")
def _log_mel(
    samples: np.ndarray,
    features: np.ndarray,
    with_energy: bool,
    hop: int,
    window: np.ndarray,
    preemphasis: float,
    magnitude_epsilon: float,
    floor: float,
    log_scale: float,
    twiddles: np.ndarray,
    positions: np.ndarray,
    filter_starts: np.ndarray,
    weight_offsets: np.ndarray,
    weights: np.ndarray,
) -> None:
    frames, width = features.shape
    length, fft_size, bins = len(window), len(twiddles), len(filter_starts)
    work, mels = _aligned_vectors(fft_size), _aligned_vectors(width)
    spectrum_at = positions.copy()
    spectrum_at[-1] = LANES
    zero, lowest, scale, emphasis = _splat(0.0), _splat(floor), _splat(log_scale), _splat(preemphasis)
    # A last partial tile, in any direction, slides back to overlap the one before it.
    for block in range(0, frames, LANES):
        frame = min(block, frames - LANES)
        for tile in range(0, length, LANES):
            sample = min(tile, length - LANES)
            _transpose(samples, frame * hop + sample, hop, work, sample * LANES, LANES)

        mean = zero
        if preemphasis > 0:
            for i in range(0, (length - 3) * LANES, 4 * LANES):  # in fours, to shorten the chain of additions
                pair = _load(work, i) + _load(work, i + LANES)
                mean = mean + (pair + (_load(work, i + 2 * LANES) + _load(work, i + 3 * LANES)))
            for i in range(length - length % 4, length):
                mean = mean + _load(work, i * LANES)
            mean = mean * _splat(1 / length)
        if with_energy:
            energy = zero
            for i in range(length):
                centred = _load(work, i * LANES) - mean
                energy = energy + centred * centred
            _store(mels, bins * LANES, _floored_log(energy, lowest))
        previous = _load(work, 0) - mean
        for i in range(length):
            centred = _load(work, i * LANES) - mean
            _store(work, i * LANES, (centred - emphasis * previous) * _splat(window[i]))
            previous = centred
        for i in range(length, fft_size):
            _store(work, i * LANES, zero)

        _fft(work, twiddles)
        _real_spectrum(work, twiddles, positions, magnitude_epsilon)

        for mel in range(bins):
            total, start, first = zero, filter_starts[mel], weight_offsets[mel]
            for i in range(np.uint64(weight_offsets[mel + 1] - first)):
                total = total + _load(work, spectrum_at[start + i]) * _splat(weights[first + i])
            _store(mels, mel * LANES, total)
        for mel in range(bins):
            _store(mels, mel * LANES, _floored_log(_load(mels, mel * LANES), lowest) * scale)
        for tile in range(0, width, LANES):
            mel = min(tile, width - LANES)
            _transpose(mels, mel * LANES, LANES, features, frame * width + mel, width)


@compiled()
def sum_frames(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's sum and sum of squares, taken about the first frame so that a constant gathers no rounding."""
    count, width = frames.shape
    origin = frames[0].astype(np.float64)
    sums, squares = np.zeros(width), np.zeros(width)
    for frame in range(count):
        for column in range(width):
            value = frames[frame, column] - origin[column]
            sums[column] += value
            squares[column] += value * value
    return sums + count * origin, squares + 2 * origin * sums + count * (origin * origin)


@compiled()
def normalize_frames(frames: np.ndarray, mean: np.ndarray, istd: np.ndarray) -> np.ndarray:
    normalized = np.empty(frames.shape, np.float32)
    for frame in range(frames.shape[0]):
        for column in range(frames.shape[1]):
            normalized[frame, column] = (frames[frame, column] - mean[column]) * istd[column]
    return normalized
