"""Mean and variance statistics of features, and the file layouts in which other toolkits keep them."""

import io
import json
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, read_bytes
from hfspeech.limits import MAX_DOCUMENT_BYTES

VARIANCE_FLOOR = 1e-20

# What NumPy, zipfile, json and struct raise for a damaged file.
PARSE_ERRORS = (
    *(ValueError, KeyError, IndexError, TypeError, EOFError, OSError, MemoryError, RuntimeError, OverflowError),
    *(SyntaxError, tokenize.TokenError, struct.error, zipfile.BadZipFile, zlib.error),
)
_KALDI_BINARY = re.compile(rb"(?:\S+ )?\0B([FD])M \x04(.{4})\x04(.{4})", re.DOTALL)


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
        from hfspeech.features.kernel import normalize_frames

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
    from hfspeech.features.kernel import sum_frames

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


def load_cmvn(path: PathLike, filetype: str | None = None) -> Cmvn:
    """Read statistics from WeNet, PaddleSpeech, Kaldi, ESPnet, fairseq, DeepSpeech, FunASR or Parakeet.

    The layout is told from the content, since these files are often misnamed; `filetype` need only be a known name.

    >>> Cmvn(mean=[1.0], istd=[0.5]).save("cmvn.ark", "kaldi_binary")
    >>> load_cmvn("cmvn.ark").istd
    array([0.5])
    """
    if filetype is not None:
        writer_for(filetype)
    data = read_bytes(path)
    try:
        with np.errstate(all="ignore"):
            return _parse(data)
    except HfspeechError as error:
        raise HfspeechError(f"{path}: {error}") from None
    except PARSE_ERRORS as error:
        raise HfspeechError(
            f"{path} is cut short, or is not CMVN statistics ({error}). Give JSON, a Kaldi matrix, npz, npy or am.mvn."
        ) from None


def _parse(data: bytes) -> Cmvn:
    if data.startswith(b"PK"):
        return _parse_npz(data)
    if data.startswith(b"\x93NUMPY"):
        mean, deviation = np.load(io.BytesIO(data), allow_pickle=False).astype(np.float64)
        return Cmvn(mean, 1 / deviation)
    if header := _KALDI_BINARY.match(data):
        shape = struct.unpack("<ii", header[2] + header[3])
        values = np.frombuffer(data, "<f4" if header[1] == b"F" else "<f8", offset=header.end())
        return _from_kaldi(values.reshape(shape))
    text = data.decode("utf-8-sig").strip()
    if text.startswith("{"):
        fields = json.loads(text)
        if fields and all(isinstance(value, dict) for value in fields.values()):
            raise HfspeechError("It holds a set of statistics for each speaker, not one for all. Use --cmvn speaker.")
        return cmvn_from_dict(fields)
    if "<AddShift>" in text:
        return Cmvn(-_bracketed(text, "<AddShift>"), _bracketed(text, "<Rescale>"))
    if text.count("[") > 1:
        raise ValueError("it holds several matrices, not one global one")
    return _from_kaldi(_bracketed(text, "").reshape(2, -1))


def _bracketed(text: str, after: str) -> np.ndarray:
    start = text.index("[", text.index(after)) + 1
    return np.array(text[start : text.index("]", start)].split(), np.float64)


def _from_kaldi(matrix: np.ndarray) -> Cmvn:
    if len(matrix) != 2 or matrix[1, -1] != 0:
        raise ValueError("a Kaldi statistics matrix has two rows and ends in 0")
    return cmvn_from_sums(matrix[0, :-1], matrix[1, :-1], float(matrix[0, -1]))


def _parse_npz(data: bytes) -> Cmvn:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        if sum(member.file_size for member in arrays.zip.infolist()) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it unpacks to over {MAX_DOCUMENT_BYTES >> 20} MB")
        if "sum" in arrays:
            return cmvn_from_sums(arrays["sum"], arrays["sum_square"], float(arrays["count"].item()))
        if "istd" in arrays:
            return Cmvn(arrays["mean"], arrays["istd"])
        return Cmvn(arrays["mean"], 1 / (arrays["std"].astype(np.float64) + 1e-14))


class CmvnArrays(NamedTuple):
    mean: np.ndarray
    istd: np.ndarray
    fields: dict[str, Any]  # the sums and their count, in WeNet's layout


def _kaldi_matrix(cmvn: CmvnArrays) -> np.ndarray:
    fields = cmvn.fields
    return np.array([[*fields["mean_stat"], fields["frame_num"]], [*fields["var_stat"], 0]], "<f8")


def _numbers(values: np.ndarray) -> str:
    return " ".join(repr(value).removesuffix(".0") for value in values.tolist())


def _kaldi_text(cmvn: CmvnArrays) -> bytes:
    return " [\n  {}\n  {} ]\n".format(*map(_numbers, _kaldi_matrix(cmvn))).encode()


def kaldi_matrix_bytes(matrix: np.ndarray) -> bytes:
    """A float32 or float64 matrix in Kaldi's binary form."""
    kind = b"DM " if matrix.dtype == np.float64 else b"FM "
    return b"\0B" + kind + struct.pack("<bibi", 4, len(matrix), 4, matrix.shape[1]) + matrix.tobytes()


def _funasr(cmvn: CmvnArrays) -> bytes:
    sizes = f"{len(cmvn.mean)} {len(cmvn.mean)}"
    return (
        f"<Nnet>\n<Splice> {sizes}\n[ 0 ]\n<AddShift> {sizes}\n<LearnRateCoef> 0 [ {_numbers(-cmvn.mean)} ]\n"
        f"<Rescale> {sizes}\n<LearnRateCoef> 0 [ {_numbers(cmvn.istd)} ]\n</Nnet>\n"
    ).encode()


def _saved(save: Callable[..., None], **arrays: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def _espnet(cmvn: CmvnArrays) -> bytes:
    matrix = _kaldi_matrix(cmvn)
    return _saved(np.savez, sum=matrix[0, :-1], sum_square=matrix[1, :-1], count=matrix[0, -1])


def _parakeet(cmvn: CmvnArrays) -> bytes:
    deviation = 1 / cmvn.istd
    constant = deviation <= 1e-10 + 1e-7 * np.abs(cmvn.mean)  # all that rounding can leave of zero variance
    return _saved(np.save, arr=np.array([cmvn.mean, np.where(constant, 1, deviation)], np.float32))


_WRITERS: dict[str, Callable[[CmvnArrays], bytes]] = {
    "json": lambda cmvn: (json.dumps(cmvn.fields) + "\n").encode(),
    "kaldi": _kaldi_text,
    "kaldi_binary": lambda cmvn: kaldi_matrix_bytes(_kaldi_matrix(cmvn)),
    "npz": lambda cmvn: _saved(np.savez, mean=cmvn.mean, std=1 / cmvn.istd),
    "espnet": _espnet,
    "mvn": _funasr,
    "npy": _parakeet,
}


def writer_for(filetype: str) -> Callable[[CmvnArrays], bytes]:
    if filetype.lower() not in _WRITERS:
        raise HfspeechError(f"Unknown statistics file type {filetype!r}. Choose from: {', '.join(_WRITERS)}.")
    return _WRITERS[filetype.lower()]
