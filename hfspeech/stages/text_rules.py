"""The stage that normalises text."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from hfspeech import tables
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import HfspeechError
from hfspeech.stages.batch import Batch
from hfspeech.text.normalize import Rule, for_language, normalizer


@dataclass(frozen=True)
class NormalizeText:
    """Rewrites each transcript by the rules, with the letter case of its row's language."""

    rules: Sequence[Rule]
    text_column: str = "text"
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        texts, languages = texts_of(batch.table, self.text_column).to_pylist(), tables.values(batch.table, ROW_LANGUAGE)
        normalizers = {language: normalizer(for_language(self.rules, language)) for language in set(languages)}
        normalized = [normalizers[language](text) for text, language in zip(texts, languages, strict=True)]
        return batch.with_columns({self.text_column: pa.array(normalized, pa.string())})


def texts_of(table: pa.Table, column: str) -> pa.Array:
    if column not in table.column_names:
        raise HfspeechError(f"There is no column {column!r} among {table.column_names}. Name it with text_column=.")
    return table[column].cast(pa.string()).combine_chunks().fill_null("")
