"""Reading CMVN statistics from the file layouts of other toolkits."""

import io
import json
import re
import struct
import tokenize
import zipfile
import zlib

import numpy as np

from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import Cmvn, cmvn_from_dict, cmvn_from_sums
from hfspeech.features.cmvn_writers import writer_for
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
