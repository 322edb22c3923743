"""Ordinary rows for the report, to read, see and hear; and what their features are like."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.audit import pictures, sound
from hfspeech.audit.players import Player, player
from hfspeech.audit.review import Review
from hfspeech.audit.stored import stored_features
from hfspeech.columns import SPEED
from hfspeech.features.cmvn import Cmvn, cmvn_of
from hfspeech.features.front_end import make_front_end
from hfspeech.scan.result import Scan
from hfspeech.stages.audio import ConditionAudio, Decode
from hfspeech.stages.batch import Batch, Stage, run_stages
from hfspeech.stages.features import Features, LoadFeatures

MAX_EXAMPLES, _MAX_EXAMPLE_BYTES = 12, 1_600_000
_FROM_EACH_SPLIT = 3
_ROWS_FOR_STATISTICS = 24


class Example(NamedTuple):
    split: str
    id: str
    speaker: str | None
    seconds: float
    text: str
    spectrogram: bytes | None
    player: Player | None


def ordinary_rows(reviewed: Review, *, with_audio: bool) -> list[Example]:
    scan = reviewed.scan
    examples, audio_bytes = [], 0
    with AudioReader() as reader:
        for position, row in scan.originals(_ordinary_positions(reviewed)):
            features = _features(scan, row, reader)
            heard = player(scan, position, row, None, reader) if with_audio else None
            audio_bytes += len(heard.flac) if heard else 0
            examples.append(
                Example(
                    split=scan.shard(position).split,
                    id=row["id"][0].as_py(),
                    speaker=row["speaker"][0].as_py(),
                    seconds=scan.table["duration"][position].as_py(),
                    text=row["text"][0].as_py(),
                    spectrogram=None if features is None else pictures.spectrogram(features),
                    player=heard if audio_bytes <= _MAX_EXAMPLE_BYTES else None,
                )
            )
    return examples


def sampled_statistics(scan: Scan) -> Cmvn | None:
    """Of a few training rows, for a run that takes no statistics of them all."""
    total, silent = None, scan.table["level"].to_numpy() < sound.SILENT_DB
    with AudioReader() as reader:
        for _, row in scan.originals(_spread(np.flatnonzero(scan.training & ~silent), _ROWS_FOR_STATISTICS)):
            if (features := _features(scan, row, reader)) is not None:
                total = cmvn_of(features) if total is None else total + cmvn_of(features)
    return total


def _ordinary_positions(reviewed: Review) -> np.ndarray:
    """From each split, rows without a finding of their own, if it has any such."""
    scan = reviewed.scan
    ordinary = np.ones(len(scan.table), bool)
    for group in reviewed.groups:
        if group.kind not in reviewed.said_once:
            ordinary[group.positions] = False
    splits = [split for split, figures in reviewed.splits.items() if figures["written"]][:MAX_EXAMPLES]
    chosen = [np.empty(0, int)]
    for split in splits:
        positions = np.arange(len(scan.table))[scan.in_split(split)]
        candidates = positions[ordinary[positions]] if ordinary[positions].any() else positions
        chosen.append(_spread(candidates, min(_FROM_EACH_SPLIT, MAX_EXAMPLES // len(splits))))
    return np.concatenate(chosen)


def _spread(positions: np.ndarray, count: int) -> np.ndarray:
    """The middle of each of `count` equal parts."""
    if len(positions) <= count:
        return positions
    return positions[(2 * np.arange(count) + 1) * len(positions) // (2 * count)]


def _features(scan: Scan, row: pa.Table, reader: AudioReader) -> np.ndarray | None:
    """As a finished corpus stores them, or else from the source. Filterbanks stand in where the run has none."""
    if (stored := stored_features(row)) is not None:
        return stored
    if not {"audio", "audio_path"} & set(row.column_names):
        return None
    front_end = scan.job.front_end
    if not front_end.has_features:
        front_end = make_front_end("fbank", front_end.sampling_rate)
    stages: list[Stage] = [Decode(front_end.reads_stored_features), ConditionAudio(front_end)]
    stages += [LoadFeatures(front_end), Features(front_end)]
    kept = run_stages(stages, Batch(tables.without(row, SPEED), reader)).table
    return tables.column_to_matrices(kept["input_features"])[0] if len(kept) else None
