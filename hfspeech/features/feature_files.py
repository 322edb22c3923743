"""Features that another toolkit computed: `.npy` files and Kaldi arks."""

import re
from pathlib import Path

import numpy as np

from hfspeech.audio import locations
from hfspeech.errors import RowError, import_extra
from hfspeech.features.cmvn import PARSE_ERRORS

TRANSPOSED = "[,]"  # ends the location of a matrix that was saved as (width, frames)
_RANGE = re.compile(r"\[(?:(\d+):(\d+)|:)?(?:,(?:(\d+):(\d+)|:))?\]\Z")


def load_features(location: str) -> np.ndarray:
    return np.ascontiguousarray(read_matrix(location), np.float32)


def read_matrix(location: str) -> np.ndarray:
    """`(frames, width)`, in its stored type, from `a.npy`, `a.zip:OFFSET:LENGTH` or `a.ark:OFFSET`.

    Any may end in Kaldi's `[ROW:ROW]` or `[ROW:ROW,COLUMN:COLUMN]`, ends included, or in `TRANSPOSED`.
    """
    locations.require_file(location)
    if location.endswith(TRANSPOSED):
        return read_matrix(location.removesuffix(TRANSPOSED)).T
    selection = _RANGE.search(location)
    whole = location[: selection.start()] if selection else location
    is_ark = whole != locations.file_of(whole) and locations.member_size(whole) is None
    try:
        matrix = _read_ark(whole) if is_ark else _read_npy(whole)
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiu" or not matrix.shape[1]:
            raise ValueError
    except PARSE_ERRORS:
        raise RowError("bad_features", f"{locations.name_of(whole)} is not a (frames, width) matrix") from None
    if selection:
        rows, columns = (
            slice(int(first), int(last) + 1) if first else slice(None)
            for first, last in (selection.group(1, 2), selection.group(3, 4))
        )
        # Kaldi lets a range of rows run up to three past the end.
        if (rows.stop or 0) > len(matrix) + 3 or (columns.stop or 0) > matrix.shape[1]:
            raise RowError("bad_segment", f"{locations.name_of(location)} is outside a matrix of shape {matrix.shape}")
        matrix = matrix[rows, columns]
    return matrix


def _read_npy(location: str) -> np.ndarray:
    with locations.open_binary(location) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_ark(location: str) -> np.ndarray:
    kaldi = import_extra("kaldi_native_io", "kaldi", "Reading Kaldi's arks")
    file, _, offset = location.rpartition(":")
    # Kaldi runs a name that begins or ends with a bar. This one begins at the root and ends in digits.
    return kaldi.FloatMatrix.read(f"{Path(file).absolute()}:{int(offset)}").numpy().copy()
