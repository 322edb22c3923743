"""CMVN statistics in the file layouts of other toolkits."""

import io
import json
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable

import numpy as np

from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import Cmvn
from hfspeech.files import PathLike, read_bytes
from hfspeech.limits import MAX_DOCUMENT_BYTES

# What NumPy, zipfile, json and struct raise for a damaged file.
PARSE_ERRORS = (
    *(ValueError, KeyError, IndexError, TypeError, EOFError, OSError, MemoryError, RuntimeError, OverflowError),
    *(SyntaxError, tokenize.TokenError, struct.error, zipfile.BadZipFile, zlib.error),
)
_KALDI_BINARY = re.compile(rb"(?:\S+ )?\0B([FD])M \x04(.{4})\x04(.{4})", re.DOTALL)


def load_cmvn(path: PathLike, filetype: str | None = None) -> Cmvn:
    """Read statistics from WeNet, PaddleSpeech, Kaldi, ESPnet, fairseq, DeepSpeech, FunASR or Parakeet.

    The layout is told from the content, since these files are often misnamed; `filetype` need only be a known name.
    """
    if filetype is not None:
        _writer(filetype)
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
        return Cmvn._from_dict(fields)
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
    return Cmvn._from_sums(matrix[0, :-1], matrix[1, :-1], float(matrix[0, -1]))


def _parse_npz(data: bytes) -> Cmvn:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        if sum(member.file_size for member in arrays.zip.infolist()) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"it unpacks to over {MAX_DOCUMENT_BYTES >> 20} MB")
        if "sum" in arrays:
            return Cmvn._from_sums(arrays["sum"], arrays["sum_square"], float(arrays["count"].item()))
        if "istd" in arrays:
            return Cmvn(arrays["mean"], arrays["istd"])
        return Cmvn(arrays["mean"], 1 / (arrays["std"].astype(np.float64) + 1e-14))


def _kaldi_matrix(cmvn: Cmvn) -> np.ndarray:
    fields = cmvn._to_dict()
    return np.array([[*fields["mean_stat"], fields["frame_num"]], [*fields["var_stat"], 0]], "<f8")


def _numbers(values: np.ndarray) -> str:
    return " ".join(repr(value).removesuffix(".0") for value in values.tolist())


def _kaldi_text(cmvn: Cmvn) -> bytes:
    return " [\n  {}\n  {} ]\n".format(*map(_numbers, _kaldi_matrix(cmvn))).encode()


def kaldi_matrix_bytes(matrix: np.ndarray) -> bytes:
    """A float32 or float64 matrix in Kaldi's binary form."""
    kind = b"DM " if matrix.dtype == np.float64 else b"FM "
    return b"\0B" + kind + struct.pack("<bibi", 4, len(matrix), 4, matrix.shape[1]) + matrix.tobytes()


def _funasr(cmvn: Cmvn) -> bytes:
    sizes = f"{len(cmvn.mean)} {len(cmvn.mean)}"
    return (
        f"<Nnet>\n<Splice> {sizes}\n[ 0 ]\n<AddShift> {sizes}\n<LearnRateCoef> 0 [ {_numbers(-cmvn.mean)} ]\n"
        f"<Rescale> {sizes}\n<LearnRateCoef> 0 [ {_numbers(cmvn.istd)} ]\n</Nnet>\n"
    ).encode()


def _saved(save: Callable[..., None], **arrays: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def _espnet(cmvn: Cmvn) -> bytes:
    matrix = _kaldi_matrix(cmvn)
    return _saved(np.savez, sum=matrix[0, :-1], sum_square=matrix[1, :-1], count=matrix[0, -1])


def _parakeet(cmvn: Cmvn) -> bytes:
    deviation = 1 / cmvn.istd
    constant = deviation <= 1e-10 + 1e-7 * np.abs(cmvn.mean)  # all that rounding can leave of zero variance
    return _saved(np.save, arr=np.array([cmvn.mean, np.where(constant, 1, deviation)], np.float32))


_WRITERS: dict[str, Callable[[Cmvn], bytes]] = {
    "json": lambda cmvn: (json.dumps(cmvn._to_dict()) + "\n").encode(),
    "kaldi": _kaldi_text,
    "kaldi_binary": lambda cmvn: kaldi_matrix_bytes(_kaldi_matrix(cmvn)),
    "npz": lambda cmvn: _saved(np.savez, mean=cmvn.mean, std=1 / cmvn.istd),
    "espnet": _espnet,
    "mvn": _funasr,
    "npy": _parakeet,
}


def _writer(filetype: str) -> Callable[[Cmvn], bytes]:
    if filetype.lower() not in _WRITERS:
        raise HfspeechError(f"Unknown statistics file type {filetype!r}. Choose from: {', '.join(_WRITERS)}.")
    return _WRITERS[filetype.lower()]


def serialize_cmvn(cmvn: Cmvn, filetype: str) -> bytes:
    return _writer(filetype)(cmvn)
