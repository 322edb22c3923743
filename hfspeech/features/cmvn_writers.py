"""Writing CMVN statistics in the file layouts of other toolkits."""

import io
import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hfspeech.errors import HfspeechError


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
