"""The stage that normalises text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import HfspeechError
from hfspeech.languages import language_code
from hfspeech.manifests import fields
from hfspeech.stages.batch import Batch
from hfspeech.text.characters import SOUND, TAG
from hfspeech.text.normalize import Rule, normalizer, wording


@dataclass(frozen=True)
class NormalizeText:
    """Rewrites each transcript by the rules, as its row's language has them."""

    rules: Sequence[Rule]
    text_column: str = "text"
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        texts = texts_of(batch.table, self.text_column).to_pylist()
        languages = tables.values(with_languages(batch.table), ROW_LANGUAGE)
        normalizers = {language: normalizer(self.rules, language) for language in set(languages)}
        normalized = [normalizers[language](text) for text, language in zip(texts, languages, strict=True)]
        return batch.with_columns({self.text_column: pa.array(normalized, pa.string())})


@dataclass(frozen=True)
class NameLanguages:
    """For rows whose languages are class labels, which a table holds as numbers."""

    classes: Mapping[str, Sequence[str]]  # by column
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        return batch.with_columns({ROW_LANGUAGE: with_languages(batch.table, self.classes)[ROW_LANGUAGE]})


def with_languages(table: pa.Table, classes: Mapping[str, Sequence[str]] | None = None) -> pa.Table:
    """A user's own rows get the working column from their fields, as those of a manifest do."""
    if ROW_LANGUAGE in table.column_names or not (names := fields.keys_for("language", table.column_names, {})):
        return table

    def code_of(name: str, cell: Any) -> str | None:
        if classes and name in classes:
            cell = None if cell is None or cell < 0 else classes[name][cell]
        spelled = tables.as_text(cell)
        return language_code(spelled) or (spelled if name == "language" else None)  # for a model to name in its refusal

    columns = [pa.array([code_of(name, cell) for cell in table[name].to_pylist()], pa.string()) for name in names]
    return tables.put(table, **{ROW_LANGUAGE: pc.coalesce(*columns)})


def lost_tags(before: pa.ChunkedArray, after: pa.ChunkedArray) -> Iterator[str]:
    """The tags of which the rules left not even the words."""
    has_any = pc.match_substring_regex(before, r"[\[<{【(（]")
    for old, new in zip(before.filter(has_any).to_pylist(), after.filter(has_any).to_pylist(), strict=True):
        was, stays = wording(old), wording(new)
        tags = [found[0] for kind in (TAG, SOUND) for found in kind.finditer(old)]
        yield from (tag for tag in tags if (words := wording(tag)) and was.count(words) > stays.count(words))


def texts_of(table: pa.Table, column: str) -> pa.Array:
    if column not in table.column_names:
        raise HfspeechError(f"There is no column {column!r} among {table.column_names}. Name it with text_column=.")
    return table[column].cast(pa.string()).combine_chunks().fill_null("")
