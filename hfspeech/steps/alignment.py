"""From a row's aligned phones to their lengths in frames."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hfspeech.audio.decode import MAX_OVERSHOOT_SECONDS
from hfspeech.errors import RowError
from hfspeech.features.extractor import SpeechFeatureExtractor

ALIGNMENT_COLUMNS = ("phones", "tones", "durations", "phone_ends", "marks_long_pauses", "alignment_error")
_LONG_PAUSE_FRAMES = 14


def is_aligned(table: pa.Table) -> bool:
    names = set(table.column_names)
    return "alignment_error" in names or ("phones" in names and bool({"phone_ends", "durations"} & names))


def alignments(table: pa.Table) -> Iterator[dict[str, Any] | None]:
    if not is_aligned(table):
        return iter([None] * len(table))
    return iter(table.select([name for name in ALIGNMENT_COLUMNS if name in table.column_names]).to_pylist())


def align(
    alignment: dict[str, Any], seconds: float, length: int, extractor: SpeechFeatureExtractor
) -> tuple[list[str], list[int]]:
    """The phones, and their lengths in frames, which sum to the row's `length`."""
    phones, ends, frames = alignment.get("phones"), alignment.get("phone_ends"), alignment.get("durations") or []
    if not phones or not (ends or frames):
        raise RowError("bad_alignment", alignment.get("alignment_error") or "the row has no aligned phones")
    if ends:
        if ends[-1] > seconds + MAX_OVERSHOOT_SECONDS:
            raise RowError("bad_alignment", f"the phones run to {ends[-1]:.2f} s, but the audio to {seconds:.2f} s")
        # Truncated in float64 and never rounded, as in Parakeet.
        edges = [int(min(end, seconds) * extractor.sampling_rate) // extractor.hop_length for end in ends]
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
