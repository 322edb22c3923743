"""The audio in `check`'s report: for each finding, the part of its clip in which the fault can be heard."""

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.audit import sound
from hfspeech.errors import RowError
from hfspeech.scan.result import Scan
from hfspeech.stages.segments import segments

EXCERPT_SECONDS = 8
_RATE = 16000
_LEAD_SECONDS = 2  # of what comes before a silence


class Player(NamedTuple):
    flac: bytes
    excerpt: str  # which part it is; empty if it is the whole clip


def player(scan: Scan, position: int, row: pa.Table, kind: str | None, reader: AudioReader) -> Player | None:
    """For a row of the scan's table and its planned `row`, with a finding of `kind`. None if it has no audio."""
    if not scan.table["rate"][position].is_valid:
        return None
    with contextlib.suppress(RowError):  # the file has gone since the scan
        clip = segments(row)[0].read(reader)
        seconds = len(clip.samples) / clip.rate
        start = max(0, min(_fault_start(scan, position, clip, kind), seconds - EXCERPT_SECONDS))
        samples = clip.samples[round(start * clip.rate) :][: EXCERPT_SECONDS * clip.rate]
        excerpt = f"Excerpt: {start:.1f} to {start + EXCERPT_SECONDS:.1f} s of {seconds:.1f} s"
        flac = waveform.encode(waveform.resample(samples, clip.rate, _RATE), _RATE)
        return Player(flac, excerpt if seconds > EXCERPT_SECONDS else "")
    return None


def _fault_start(scan: Scan, position: int, clip: Clip, kind: str | None) -> float:
    """The second at which to start playing."""
    match kind:
        case "clipped" | "flat_topped":
            peak = 1.0 if kind == "clipped" else np.abs(clip.samples).max()
            at_peak = np.flatnonzero(np.abs(clip.samples) >= 0.95 * peak) / clip.rate
            return np.bincount(at_peak.astype(int), minlength=1).argmax() - EXCERPT_SECONDS / 2 + 0.5
        case "long_silence":
            return scan.table["silence_start"][position].as_py() - _LEAD_SECONDS
        case "cut_off" if scan.table["opening"][position].as_py() <= sound.CUT_DB:
            return np.inf
    return 0
