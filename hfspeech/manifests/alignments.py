"""Phones and their end times from Praat TextGrids, in Baker's and Montreal Forced Aligner's conventions."""

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa
from praatio import textgrid

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.manifests import fields

SUFFIXES = (".TextGrid", ".textgrid", ".interval")
COLUMNS = ("phones", "phone_ends", "marks_long_pauses", "alignment_error")

_Intervals = list[tuple[str, float]]  # label and end


def read_alignment(path: Path) -> dict[str, Any]:
    """The columns above, and `text` from the tier of words or else the phones."""
    try:
        grid = textgrid.openTextgrid(str(path), True, reportingMode="silence", duplicateNamesMode="rename")
    except Exception as error:  # praatio raises whatever its parser trips over
        return {"alignment_error": f"{path.name} is not a readable TextGrid ({type(error).__name__})"}
    tiers = {
        tier.name.strip().lower(): [(interval.label.strip(), interval.end) for interval in tier.entries]
        for tier in grid.tiers
        if isinstance(tier, textgrid.IntervalTier)
    }
    words = tiers.get("words") or tiers.get("word") or []
    text = " ".join(label for label, _ in words if label)
    named = tiers.get("phones") or tiers.get("phone")
    intervals = named or next(iter(tiers.values()), [])
    labels = {label for label, _ in intervals}
    if not any(labels) or not (named or "sil" in labels or path.suffix == ".interval"):
        return {"text": text, "alignment_error": f"{path.name} has no tier `phones` or `phone` with labels in it"}
    from_aligner = bool(named) and "sp1" not in labels
    intervals = [("sp" if label == "sp1" else label, end) for label, end in intervals]
    intervals = _name_pauses(intervals) if from_aligner else [interval for interval in intervals if interval[0]]
    phones = [label for label, _ in intervals]
    ends = [end for _, end in intervals]
    return {"text": text or " ".join(phones), "phones": phones, "phone_ends": ends, "marks_long_pauses": from_aligner}


def _name_pauses(intervals: _Intervals) -> _Intervals:
    """An unlabelled interval is `sil` at either end and `sp` inside; a `sil` absorbs the pauses before it."""
    named: _Intervals = []
    last = len(intervals) - 1
    for index, (label, end) in enumerate(intervals):
        if (not label and index in (0, last)) or (label == "sp" and index == last):
            label = "sil"
        while label == "sil" and named and named[-1][0] in ("sil", "sp"):
            named.pop()
        named.append((label or "sp", end))
    return named


class AlignmentFinder:
    """Finds each row's TextGrid: by its audio's name or its id under `folder`, or else beside the audio."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in sorted(self._folder.rglob("*")) if self._folder else ():
            if path.suffix in SUFFIXES:
                found[path.stem].append(path)
        if not found:
            raise HfspeechError(f"There is no TextGrid under {self._folder}. Point --alignments at their folder.")
        return found

    @functools.cached_property
    def _subfolders(self) -> set[str]:
        return {path.parent.name for paths in self._by_stem.values() for path in paths if path.parent != self._folder}

    def _read(self, name: str | None, audio: Path, is_segment: bool) -> dict[str, Any]:
        if self._folder is None:
            paths = [path for suffix in SUFFIXES if (path := audio.parent / (audio.stem + suffix)).is_file()][:1]
        else:
            # A TextGrid named for a long recording does not describe a segment of it.
            paths = self._by_stem.get(name or "") or self._by_stem.get(audio.stem, [])
            # Each speaker's folder may have its own 001.wav, and the aligner may have failed on this one's.
            if len(paths) > 1 or (name not in self._by_stem and audio.parent.name in self._subfolders):
                paths = [path for path in paths if path.parent.name == audio.parent.name]
        if len(paths) != 1 or (is_segment and paths[0].stem == audio.stem != name):
            return {"alignment_error": f"found no TextGrid of its own for {audio.name}"}
        return read_alignment(paths[0])

    def attach(self, table: pa.Table) -> pa.Table:
        if self._folder is None and {"phones", "alignment_error"} & set(table.column_names):
            return table  # the format has read them
        rows = table.select(["id", "audio_path", "offset", "text"]).to_pylist()
        found = [self._read(row["id"], Path(row["audio_path"] or ""), bool(row["offset"])) for row in rows]
        columns = {name: pa.array([entry.get(name) for entry in found], fields.COLUMNS[name]) for name in COLUMNS}
        texts = [row["text"] or entry.get("text", "") for row, entry in zip(rows, found, strict=True)]
        return tables.put(table, text=pa.array(texts, pa.string()), **columns)
