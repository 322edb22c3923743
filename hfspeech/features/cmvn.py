"""Mean and variance statistics of features."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn_writers import CmvnArrays, writer_for
from hfspeech.files import PathLike

VARIANCE_FLOOR = 1e-20


class Cmvn:
    """Per-column `mean` and `istd` (the inverse deviation), both `(width,)` float64.

    `mean, istd = cmvn` unpacks, and `a + b` gives the statistics of the frames of both.

    >>> Cmvn(mean=[1.0], istd=[0.5]).apply([[5.0]])
    array([[2.]], dtype=float32)
    """

    def __init__(self, mean: ArrayLike, istd: ArrayLike) -> None:
        self.mean, self.istd = _vectors(mean, istd)
        if not (self.istd > 0).all():
            raise HfspeechError("The statistics hold an inverse deviation that is not positive.")
        self._sums: tuple[np.ndarray, np.ndarray, float] | None = None

    def apply(self, features: ArrayLike) -> np.ndarray:
        """Normalise `(..., width)` features to float32: `(features - mean) * istd`."""
        from hfspeech.features.moments import normalize_frames

        features = np.atleast_1d(features)
        check_width(self, features.shape[-1])
        frames = _read_only(features.reshape(-1, len(self.mean)))
        return normalize_frames(frames, self.mean, self.istd).reshape(features.shape)

    def invert(self, features: ArrayLike) -> np.ndarray:
        """Undo `apply`, as a vocoder needs for a model's `(..., width)` output. Gives float32."""
        features = np.atleast_1d(features)
        check_width(self, features.shape[-1])
        return (features / self.istd + self.mean).astype(np.float32)

    def save(self, path: PathLike, filetype: str = "json") -> None:
        """Write as `json`, `kaldi` (text), `kaldi_binary`, `npz` (fairseq), `espnet`, `mvn` (FunASR) or `npy`."""
        Path(path).write_bytes(serialize_cmvn(self, filetype))

    def __add__(self, other: "Cmvn") -> "Cmvn":
        if self._sums is None or other._sums is None:
            raise HfspeechError("Statistics that were stored without their frame count cannot be merged.")
        check_width(self, len(other.mean))
        ours, theirs = self._sums, other._sums
        return cmvn_from_sums(ours[0] + theirs[0], ours[1] + theirs[1], ours[2] + theirs[2])

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.mean, self.istd))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cmvn) and all(map(np.array_equal, self, other))

    def __repr__(self) -> str:
        return f"Cmvn({len(self.mean)} columns{f', {self._sums[2]:.0f} frames' if self._sums else ''})"


def cmvn_of(frames: np.ndarray) -> Cmvn:
    """The statistics of `(frames, width)` float32 values."""
    from hfspeech.features.moments import sum_frames

    if not len(frames):
        raise HfspeechError("There are no frames to take statistics from.")
    sums, squares = sum_frames(_read_only(frames))
    return cmvn_from_sums(sums, squares, len(frames))


def cmvn_from_sums(sums: ArrayLike, squares: ArrayLike, count: float) -> Cmvn:
    sums, squares = _vectors(sums, squares)
    if not 0 < count < 2**63:
        raise HfspeechError(f"The statistics cover {count} frames; at least one is needed.")
    with np.errstate(all="ignore"):  # an overflow is reported by the constructor
        mean = sums / count
        cmvn = Cmvn(mean, 1 / np.sqrt(np.maximum(squares / count - mean * mean, VARIANCE_FLOOR)))
    cmvn._sums = sums, squares, count
    return cmvn


def cmvn_from_dict(fields: Mapping[str, Any] | Cmvn) -> Cmvn:
    if isinstance(fields, Cmvn):
        return fields
    try:
        if "istd" in fields:
            return Cmvn(fields["mean"], fields["istd"])
        return cmvn_from_sums(fields["mean_stat"], fields["var_stat"], float(fields["frame_num"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise HfspeechError("Statistics need the numbers `mean_stat`, `var_stat` and `frame_num`.") from None


def cmvn_to_dict(cmvn: Cmvn) -> dict[str, Any]:
    """The statistics in WeNet's and PaddleSpeech's layout."""
    # Statistics that came without sums are written as those of one frame, beside their exact values.
    sums, squares, count = cmvn._sums or (cmvn.mean, cmvn.istd**-2 + cmvn.mean**2, 1)
    exact = {} if cmvn._sums else {"mean": cmvn.mean.tolist(), "istd": cmvn.istd.tolist()}
    count = int(count) if count == int(count) else count
    return {"mean_stat": sums.tolist(), "var_stat": squares.tolist(), "frame_num": count, **exact}


def serialize_cmvn(cmvn: Cmvn, filetype: str) -> bytes:
    return writer_for(filetype)(CmvnArrays(cmvn.mean, cmvn.istd, cmvn_to_dict(cmvn)))


def check_width(cmvn: Cmvn, width: int) -> None:
    if len(cmvn.mean) != width:
        raise HfspeechError(
            f"The statistics have {len(cmvn.mean)} columns but the features have {width}. Use the feature settings "
            f"that they were made with (for fbank, --num-mel-bins {len(cmvn.mean)}), or compute new statistics."
        )


def _vectors(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.array(first, np.float64).ravel(), np.array(second, np.float64).ravel()
    if len(first) != len(second) or not len(first):
        raise HfspeechError(f"The statistics hold {len(first)} means and {len(second)} variances.")
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise HfspeechError("The statistics hold NaN or infinite values.")
    return first, second


def _read_only(frames: np.ndarray) -> np.ndarray:
    """One array type for Numba to compile, whether the frames come from Arrow or from the kernel."""
    view = np.ascontiguousarray(frames, np.float32).view()
    view.flags.writeable = False
    return view
