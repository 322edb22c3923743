"""Mean and variance statistics of features."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike

VARIANCE_FLOOR = 1e-20


class Cmvn:
    """Per-column `mean` and `istd`, both float64, used as `(x - mean) * istd`.

    `mean, istd = cmvn` unpacks, and `a + b` gives the statistics of the frames of both.
    """

    def __init__(self, mean: ArrayLike, istd: ArrayLike) -> None:
        self.mean, self.istd = _vectors(mean, istd)
        if not (self.istd > 0).all():
            raise HfspeechError("The statistics hold an inverse deviation that is not positive.")
        self._sums: tuple[np.ndarray, np.ndarray, float] | None = None

    @classmethod
    def _from_sums(cls, sums: ArrayLike, squares: ArrayLike, count: float) -> "Cmvn":
        sums, squares = _vectors(sums, squares)
        if not 0 < count < 2**63:
            raise HfspeechError(f"The statistics cover {count} frames; at least one is needed.")
        with np.errstate(all="ignore"):  # an overflow is reported by the constructor
            mean = sums / count
            cmvn = cls(mean, 1 / np.sqrt(np.maximum(squares / count - mean * mean, VARIANCE_FLOOR)))
        cmvn._sums = sums, squares, count
        return cmvn

    @classmethod
    def _of(cls, frames: np.ndarray) -> "Cmvn":
        """The statistics of `(frames, width)` float32 values."""
        from hfspeech.features.moments import sum_frames

        if not len(frames):
            raise HfspeechError("There are no frames to take statistics from.")
        sums, squares = sum_frames(_read_only(frames))
        return cls._from_sums(sums, squares, len(frames))

    @classmethod
    def _from_dict(cls, fields: "Mapping[str, Any] | Cmvn") -> "Cmvn":
        if isinstance(fields, Cmvn):
            return fields
        try:
            if "istd" in fields:
                return cls(fields["mean"], fields["istd"])
            return cls._from_sums(fields["mean_stat"], fields["var_stat"], float(fields["frame_num"]))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise HfspeechError("Statistics need the numbers `mean_stat`, `var_stat` and `frame_num`.") from None

    def _to_dict(self) -> dict[str, Any]:
        """WeNet's and PaddleSpeech's layout."""
        # Statistics that came without sums are written as those of one frame, beside their exact values.
        sums, squares, count = self._sums or (self.mean, self.istd**-2 + self.mean**2, 1)
        exact = {} if self._sums else {"mean": self.mean.tolist(), "istd": self.istd.tolist()}
        count = int(count) if count == int(count) else count
        return {"mean_stat": sums.tolist(), "var_stat": squares.tolist(), "frame_num": count, **exact}

    def _check_width(self, width: int) -> None:
        if len(self.mean) != width:
            raise HfspeechError(
                f"The statistics have {len(self.mean)} columns but the features have {width}. Use the feature settings "
                f"that they were made with (for fbank, --num-mel-bins {len(self.mean)}), or compute new statistics."
            )

    def _apply(self, frames: np.ndarray) -> np.ndarray:
        from hfspeech.features.moments import normalize_frames

        self._check_width(frames.shape[1])
        return normalize_frames(_read_only(frames), self.mean, self.istd)

    def save(self, path: PathLike, filetype: str = "json") -> None:
        """Write as `json`, `kaldi` (text), `kaldi_binary`, `npz` (fairseq), `espnet`, `mvn` (FunASR) or `npy`."""
        from hfspeech.features.cmvn_files import serialize_cmvn

        Path(path).write_bytes(serialize_cmvn(self, filetype))

    def __add__(self, other: "Cmvn") -> "Cmvn":
        if self._sums is None or other._sums is None:
            raise HfspeechError("Statistics that were stored without their frame count cannot be merged.")
        self._check_width(len(other.mean))
        ours, theirs = self._sums, other._sums
        return Cmvn._from_sums(ours[0] + theirs[0], ours[1] + theirs[1], ours[2] + theirs[2])

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.mean, self.istd))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cmvn) and all(map(np.array_equal, self, other))

    def __repr__(self) -> str:
        return f"Cmvn({len(self.mean)} columns{f', {self._sums[2]:.0f} frames' if self._sums else ''})"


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
