"""The rows that the report shows: its findings, some ordinary ones, and their audio."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from markupsafe import escape

from hfspeech import tables
from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.checking import charts, findings
from hfspeech.checking.kinds import NOTES
from hfspeech.checking.review import Review
from hfspeech.checking.stored_rows import stored_features
from hfspeech.columns import ROW, SPEED
from hfspeech.errors import RowError
from hfspeech.features.cmvn import Cmvn, cmvn_of
from hfspeech.features.front_end import make_front_end
from hfspeech.manifests.fields import WRITTEN_PATH
from hfspeech.scan.scanning import Scan
from hfspeech.stages.batch import Batch, Stage, run_stages
from hfspeech.stages.segments import embedded_names, segments
from hfspeech.stages.waveforms import ConditionAudio, Decode, Features, LoadFeatures
from hfspeech.stored.corpus import Shard

EXCERPT_SECONDS = 8
_RATE = 16000
_LEAD_SECONDS = 2  # of what comes before a silence

MAX_ROWS, MAX_TEXT_BYTES, MAX_AUDIO_BYTES = 3000, 2_800_000, 2_400_000
MAX_PLAYERS = 24
_CELL_BYTES, _TRANSCRIPT_BYTES, _MARKUP_BYTES = 400, 6000, 200
_EXAMPLES = 5  # of a kind that a remark stands for

MAX_EXAMPLES, _MAX_EXAMPLE_BYTES = 12, 1_600_000
_FROM_EACH_SPLIT = 3
_ROWS_FOR_STATISTICS = 24


class Player(NamedTuple):
    flac: bytes
    excerpt: str  # which part it is; empty if it is the whole clip


def player(scan: Scan, position: int, row: pa.Table, kind: str | None, reader: AudioReader) -> Player | None:
    """For a row of the scan's table and its planned `row`, with a finding of `kind`. None if it has no audio."""
    if not scan.table["rate"][position].is_valid:
        return None
    with contextlib.suppress(RowError):  # the file has gone since the scan
        clip = segments(row)[0].read(reader)
        seconds = clip.seconds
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
        case "cut_off" if scan.table["opening"][position].as_py() <= findings.CUT_DB:
            return np.inf
    return 0


@dataclass
class ListedFinding:
    kind: str
    shard: Shard
    row: int  # in its shard
    position: int | None  # in the scan's table; None if it was rejected
    id: str
    source: str
    detail: str
    text: str = ""
    file: str = ""  # the audio's name, without its folders
    player: Player | None = None


def counts_by_kind(reviewed: Review) -> Counter[str]:
    found = Counter({group.kind: len(group.positions) for group in reviewed.groups})
    return sum(reviewed.scan.reasons.values(), found)


def listed(reviewed: Review, *, with_audio: bool) -> list[ListedFinding]:
    """As many findings as fit: the worst of each kind, then the second worst, and so on."""
    by_kind = _candidates(reviewed)
    in_turns = [entry for turn in zip_longest(*by_kind.values()) for entry in turn if entry]
    _add_texts_and_files(in_turns)
    in_turns = list(_fitting(in_turns))
    if with_audio:
        _add_players(reviewed.scan, in_turns)
    return in_turns


def shortened(text: str | None, most_bytes: int = _CELL_BYTES) -> str:
    """Cut by its size in the page."""
    text = text or ""
    kept = text[:most_bytes]
    while (size := _size(kept)) > most_bytes:
        kept = kept[: len(kept) * most_bytes // size]
    return kept if kept == text else f"{kept}…"


def transcript(text: str | None) -> str:
    return shortened(text, _TRANSCRIPT_BYTES)


def _size(text: str) -> int:
    return len(escape(text).encode(errors="replace"))


def _quotas(reviewed: Review) -> dict[str, int]:
    """An equal share of the rows for each kind. What a rare kind does not need goes to the others."""
    wanted = {
        kind: min(count, _EXAMPLES) if kind in reviewed.said_once else count
        for kind, count in counts_by_kind(reviewed).items()
        if kind not in NOTES
    }
    quotas: dict[str, int] = {}
    for kind in sorted(wanted, key=wanted.__getitem__):
        quotas[kind] = min(wanted[kind], (MAX_ROWS - sum(quotas.values())) // (len(wanted) - len(quotas)))
    return quotas


def _candidates(reviewed: Review) -> dict[str, list[ListedFinding]]:
    scan, quotas = reviewed.scan, _quotas(reviewed)
    by_kind: dict[str, list[ListedFinding]] = defaultdict(list)

    def add(kind: str, shard: Shard, row: int, position: int | None, told: findings.Finding) -> None:
        name, source, detail = (shortened(told[key]) for key in ("id", "source", "detail"))
        by_kind[kind].append(ListedFinding(kind, shard, row, position, name, source, detail))

    for shard, reject in scan.rejects():
        if len(by_kind[reject["reason"]]) < quotas.get(reject["reason"], 0):
            add(reject["reason"], shard, reject[ROW], None, reject)
    for group in reviewed.groups:
        for position in group.positions[: quotas[group.kind] - len(by_kind[group.kind])].tolist():
            row = scan.table[ROW][position].as_py()
            add(group.kind, scan.shard(position), row, position, findings.describe(scan, group, position))
    return by_kind


def _add_texts_and_files(entries: list[ListedFinding]) -> None:
    """From the plan, which has the rejected rows too."""
    by_shard: dict[Shard, list[ListedFinding]] = defaultdict(list)
    for entry in entries:
        by_shard[entry.shard].append(entry)
    for shard, here in by_shard.items():
        rows = [entry.row for entry in here]
        cells: dict[int, list[str | None]] = {}
        for batch in tables.load_batches(shard.path):
            wanted = batch.filter(np.isin(batch[ROW].to_numpy(), rows))
            found = zip(
                wanted["text"].to_pylist(), tables.values(wanted, WRITTEN_PATH), embedded_names(wanted), strict=True
            )
            cells.update(zip(wanted[ROW].to_pylist(), map(list, found), strict=True))
        for entry in here:
            text, written, embedded = cells[entry.row]
            entry.text, entry.file = transcript(text), shortened(PureWindowsPath(written or embedded or "").name)


def _fitting(entries: list[ListedFinding]) -> Iterator[ListedFinding]:
    size = 0
    for entry in entries:
        size += _MARKUP_BYTES + _size(
            entry.shard.split + entry.id + entry.source + entry.file + entry.detail + entry.text
        )
        if size > MAX_TEXT_BYTES:
            return
        yield entry


def _add_players(scan: Scan, entries: list[ListedFinding]) -> None:
    kept = ((entry.position, entry) for entry in entries if entry.position is not None)
    chosen = list(islice(kept, MAX_PLAYERS))
    rows: dict[int, pa.Table] = dict(scan.originals(np.unique([position for position, _ in chosen]).astype(int)))
    size = 0
    with AudioReader() as reader:
        for position, entry in chosen:
            made = player(scan, position, rows[position], entry.kind, reader)
            size += len(made.flac) if made else 0
            if size > MAX_AUDIO_BYTES:
                return
            entry.player = made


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
                    spectrogram=None if features is None else charts.spectrogram(features),
                    player=heard if audio_bytes <= _MAX_EXAMPLE_BYTES else None,
                )
            )
    return examples


def sampled_statistics(scan: Scan) -> Cmvn | None:
    """Of a few training rows, for a run that takes no statistics of them all."""
    total, silent = None, scan.table["level"].to_numpy() < findings.SILENT_DB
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
