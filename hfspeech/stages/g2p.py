"""From text to phones, for a tokenizer that knows how."""

import pyarrow as pa

from hfspeech.stages.batch import Batch
from hfspeech.text import pinyin


def with_pinyin_phones(batch: Batch, texts: list[str]) -> Batch:
    """Adds `phones`, each ending in its tone. A row that cannot be read aloud is rejected."""
    batch, phones = batch.map_rows(pinyin.to_phones, texts)
    return batch.with_columns({"phones": pa.array(phones, pa.list_(pa.string()))})
