"""A table's text: normalising it, and turning it into ids."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError
from hfspeech.text.base import IDS, Encoded
from hfspeech.text.normalize import Rule, normalizer
from hfspeech.text.phones import PhoneTokenizer, split_tones
from hfspeech.text.stock import encode_column, label_column
from hfspeech.text.vocabulary import WHITESPACE


@dataclass
class TokenCounts:
    total: int = 0
    unknown: Counter[str] = field(default_factory=Counter)

    @property
    def unknown_rate(self) -> float:
        # An espeak table skips what it does not know, so those are not among the total.
        return self.unknown.total() / max(self.total, self.unknown.total(), 1)


def _texts(table: pa.Table, column: str) -> pa.Array:
    if column not in table.column_names:
        raise HfspeechError(f"There is no column {column!r} among {table.column_names}. Name it with text_column=.")
    return table[column].cast(pa.string()).combine_chunks().fill_null("")


def normalize_table(table: pa.Table, rules: Sequence[Rule], text_column: str = "text") -> pa.Table:
    normalized = list(map(normalizer(rules), _texts(table, text_column).to_pylist()))
    return tables.put(table, **{text_column: pa.array(normalized, pa.string())})


def label_table(
    table: pa.Table, tokenizer: Any, text_column: str = "text", counts: TokenCounts | None = None
) -> tables.Sorted:
    """Add `labels`, or `phone_ids` and perhaps `tone_ids`. The tokens are added to `counts`."""
    if isinstance(tokenizer, PhoneTokenizer):
        encoded, columns = _encode_phones(table, tokenizer, text_column)
        empty = pc.equal(encoded.ids.value_lengths(), 0)
    else:
        texts = _texts(table, text_column)
        encoded, columns = encode_column(tokenizer, texts), {}
        # A stock tokenizer gives even empty text its special tokens.
        empty = pc.or_(pc.equal(encoded.ids.value_lengths(), 0), pc.equal(pc.utf8_ltrim(texts, WHITESPACE), ""))
    if counts is not None:
        counts.total += len(encoded.ids.flatten())
        counts.unknown.update(encoded.unknown)
    faults = dict.fromkeys(
        pc.indices_nonzero(empty).to_pylist(), RowError("empty_text", "the transcript has no tokens")
    )
    return tables.sort_out(
        tables.put(table, **{label_column(tokenizer): encoded.ids}, **columns), faults | encoded.faults
    )


def phones_and_tones(table: pa.Table, with_tones: bool, text_column: str = "text") -> list[tuple[list[str], list[str]]]:
    """Each row's phones, from `phones` or else its text, and its tones: stated, or split off if `with_tones`."""
    if "phones" in table.column_names:
        rows = [phones or [] for phones in table["phones"].to_pylist()]
    else:
        rows = [text.split() for text in _texts(table, text_column).to_pylist()]
    pairs = zip(rows, tables.values(table, "tones"), strict=True)
    return [split_tones(phones) if with_tones and tones is None else (phones, tones or []) for phones, tones in pairs]


def _encode_phones(table: pa.Table, tokenizer: PhoneTokenizer, text_column: str) -> tuple[Encoded, dict[str, pa.Array]]:
    rows = phones_and_tones(table, tokenizer.tone_list is not None, text_column)
    encoded = tokenizer._encode_tokens(phones for phones, _ in rows)
    if tokenizer.tone_list is None:
        return encoded, {}
    tone_ids: list[list[int]] = []
    for row, (phones, tones) in enumerate(rows):
        try:
            if len(tones) != len(phones):
                raise RowError("bad_alignment", f"{len(phones)} phones but {len(tones)} tones")
            tone_ids.append(tokenizer.tones_to_ids(tones))
        except RowError as fault:
            encoded.faults.setdefault(row, fault)
            tone_ids.append([])
    return encoded, {"tone_ids": pa.array(tone_ids, IDS)}


def ids_of(table: pa.Table) -> pa.ListArray | None:
    name = next((name for name in ("labels", "phone_ids") if name in table.column_names), None)
    return table[name].combine_chunks() if name else None


def token_counts(table: pa.Table) -> np.ndarray:
    """From the ids, or else as the manifest states them; NaN where there is neither."""
    for name in ("labels", "phone_ids"):
        if name in table.column_names:
            return pc.list_value_length(table[name]).cast(pa.float64()).to_numpy()
    return tables.numbers(table, "num_tokens")
