"""What a finder gives: one kind's findings about the rows that a scan kept."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Group(NamedTuple):
    """One kind's findings. A million may share a kind, so each is put into words only on demand."""

    kind: str
    positions: np.ndarray  # in the scan's table, worst first
    detail: Callable[[int], str]


def worst_first(flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(flagged)
    return positions[np.argsort(-badness[positions], kind="stable")]
