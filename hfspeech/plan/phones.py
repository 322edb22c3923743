"""Phones that come without times: from a field of the manifest, or as the transcripts themselves."""

import pyarrow as pa

from hfspeech import tables
from hfspeech.manifests.rows import carried_name
from hfspeech.text.tones import as_transcript

LISTED_FIELDS = ("phones", "tones")  # of any manifest: a list, or symbols between spaces
TIMES = {"phone_ends", "durations"}
_ALIGNMENT = ("phones", "tones", *TIMES, "marks_long_pauses", "alignment_error")


def with_listed_phones(table: pa.Table) -> pa.Table:
    """Rows that got no phones from a TextGrid take the manifest's, and their text too if they have none."""
    if carried_name("phones") not in table.column_names:
        return table
    was_aligned = [phones is not None for phones in tables.values(table, "phones")]
    for name in LISTED_FIELDS:
        rows = zip(was_aligned, tables.values(table, name), tables.values(table, carried_name(name)), strict=True)
        symbols = [own if aligned else _symbols(listed) for aligned, own, listed in rows]
        if any(symbols):
            table = tables.put(table, **{name: pa.array(symbols, pa.list_(pa.string()))})
    rows = zip(table["text"].to_pylist(), tables.values(table, "phones"), tables.values(table, "tones"), strict=True)
    return tables.put(
        table, text=pa.array([text or as_transcript(phones or [], tones) for text, phones, tones in rows])
    )


def filled_columns(table: pa.Table) -> set[str]:
    """Which of the columns of phones and times hold anything."""
    names = {"phones", "tones", *TIMES}.intersection(table.column_names)
    return {name for name in names if table[name].null_count < len(table)}


def without_alignments(schema: pa.Schema, filled: set[str]) -> pa.Schema:
    """Drop what the search for TextGrids left behind, when it found none."""
    return pa.schema([field for field in schema if field.name in filled or field.name not in _ALIGNMENT])


def _symbols(listed: object) -> list[str] | None:
    if listed is None:
        return None
    return [str(symbol) for symbol in listed] if isinstance(listed, list) else str(listed).split()
