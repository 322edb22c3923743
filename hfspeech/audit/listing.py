"""Which findings the report lists. Kinds take turns, so a common one cannot crowd out a rare one."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
from markupsafe import escape

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.audit import findings
from hfspeech.audit.kinds import NOTES
from hfspeech.audit.players import Player, player
from hfspeech.audit.review import Review
from hfspeech.columns import ROW
from hfspeech.scan.result import Scan
from hfspeech.stored.corpus import Shard

MAX_ROWS, MAX_TEXT_BYTES, MAX_AUDIO_BYTES = 3000, 2_800_000, 2_400_000
MAX_PLAYERS = 24
_CELL_BYTES, _TRANSCRIPT_BYTES, _MARKUP_BYTES = 400, 6000, 200
_EXAMPLES = 5  # of a kind that a remark stands for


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
    player: Player | None = None


def counts_by_kind(reviewed: Review) -> Counter[str]:
    found = Counter({group.kind: len(group.positions) for group in reviewed.groups})
    return sum(reviewed.scan.reasons.values(), found)


def listed(reviewed: Review, *, with_audio: bool) -> list[ListedFinding]:
    """As many findings as fit: the worst of each kind, then the second worst, and so on."""
    by_kind = _candidates(reviewed)
    in_turns = [entry for turn in zip_longest(*by_kind.values()) for entry in turn if entry]
    _add_transcripts(in_turns)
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


def _add_transcripts(entries: list[ListedFinding]) -> None:
    """From the plan, which has the rejected rows too."""
    by_shard: dict[Shard, list[ListedFinding]] = defaultdict(list)
    for entry in entries:
        by_shard[entry.shard].append(entry)
    for shard, here in by_shard.items():
        rows = [entry.row for entry in here]
        texts: dict[int, str | None] = {}
        for batch in tables.load_batches(shard.path):
            wanted = batch.select([ROW, "text"]).filter(np.isin(batch[ROW].to_numpy(), rows))
            texts.update(zip(wanted[ROW].to_pylist(), wanted["text"].to_pylist(), strict=True))
        for entry in here:
            entry.text = transcript(texts[entry.row])


def _fitting(entries: list[ListedFinding]) -> Iterator[ListedFinding]:
    size = 0
    for entry in entries:
        size += _MARKUP_BYTES + _size(entry.shard.split + entry.id + entry.source + entry.detail + entry.text)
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
