"""From a row's aligned phones to their lengths in frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hfspeech.audio.decode import MAX_OVERSHOOT_SECONDS
from hfspeech.columns import DURATION_LABELS
from hfspeech.errors import RowError
from hfspeech.features.front_end import FrontEnd
from hfspeech.stages.batch import Batch
from hfspeech.stages.waveforms import FRAMES_CUT, UNTRIMMED

_ALIGNMENT = ("phones", "durations", "phone_ends", "marks_long_pauses", "alignment_error")
_NEEDED = ("duration", "length", UNTRIMMED, FRAMES_CUT, *_ALIGNMENT)
_LONG_PAUSE_FRAMES = 14


def is_aligned(names: list[str]) -> bool:
    """Whether rows with these columns have phones with times."""
    return "alignment_error" in names or ("phones" in names and ("phone_ends" in names or "durations" in names))


@dataclass(frozen=True)
class Align:
    """Adds `duration_labels`, and marks the long pauses in `phones`. A row without an alignment is rejected."""

    front_end: FrontEnd
    adds = (DURATION_LABELS,)

    def __call__(self, batch: Batch) -> Batch:
        rows = batch.table.select([name for name in _NEEDED if name in batch.table.column_names]).to_pylist()
        batch, aligned = batch.map_rows(lambda row: _align(row, self.front_end), rows)
        phones = pa.array([phones for phones, _ in aligned], pa.list_(pa.string()))
        frames = pa.array([frames for _, frames in aligned], DURATION_LABELS.type)
        return batch.with_columns({"phones": phones, DURATION_LABELS.name: frames})


def _align(row: dict[str, Any], front_end: FrontEnd) -> tuple[list[str], list[int]]:
    """The phones, and their lengths in frames, which sum to the row's `length`.

    Trimming takes frames from the phones that held them, and never removes a phone.
    """
    if row.get(UNTRIMMED) is None:
        return _count_frames(row, row["duration"], row["length"], front_end)
    whole_length = front_end.num_frames(round(row[UNTRIMMED] * front_end.sampling_rate))
    phones, frames = _count_frames(row, row[UNTRIMMED], whole_length, front_end)
    inner_edges = np.clip(np.cumsum(frames[:-1], dtype=int) - row[FRAMES_CUT], 0, row["length"])
    return phones, np.diff([0, *inner_edges, row["length"]]).tolist()


def _count_frames(
    alignment: dict[str, Any], seconds: float, length: int, front_end: FrontEnd
) -> tuple[list[str], list[int]]:
    phones, ends, frames = alignment.get("phones"), alignment.get("phone_ends"), alignment.get("durations") or []
    if not phones or not (ends or frames):
        raise RowError("bad_alignment", alignment.get("alignment_error") or "the row has no aligned phones")
    if ends:
        if ends[-1] > seconds + MAX_OVERSHOOT_SECONDS:
            raise RowError("bad_alignment", f"the phones run to {ends[-1]:.2f} s, but the audio to {seconds:.2f} s")
        # Truncated in float64 and never rounded, as in Parakeet.
        edges = [int(min(end, seconds) * front_end.sampling_rate) // front_end.hop_length for end in ends]
        frames = np.diff([0, *edges]).tolist()
        if alignment.get("marks_long_pauses"):
            phones = [
                "spl" if phone == "sp" and count >= _LONG_PAUSE_FRAMES else phone
                for phone, count in zip(phones, frames, strict=True)
            ]
        excess = sum(frames) - length
        if excess <= 0 or frames[-1] > excess:
            frames[-1] -= excess
        elif frames[0] > excess:
            frames[0] -= excess
    if len(frames) != len(phones) or None in frames or min(frames) < 0 or sum(frames) != length:
        total = sum(filter(None, frames))
        detail = f"{len(phones)} phones have {len(frames)} durations that sum to {total}, but there are {length} frames"
        raise RowError("bad_alignment", detail)
    return phones, frames
