"""Arrow data, from a Parquet file or a Hugging Face dataset, whose audio may be in the table itself."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile

from hfspeech.errors import ManifestError
from hfspeech.manifests import fields
from hfspeech.manifests.manifest import Record

HUB_PREFIX = "hf://datasets/"
BATCH_ROWS = 64


def is_audio(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and any(field.name in ("bytes", "array") for field in kind)


def audio_source(value: Any) -> str | bytes | None:
    """A path or a file's content, from any form of audio cell."""
    if not isinstance(value, dict):
        return value
    if value.get("array") is not None:  # how datasets used to hand audio out, and so how many were saved
        buffer = io.BytesIO()
        soundfile.write(buffer, np.asarray(value["array"], np.float32), value["sampling_rate"], "FLOAT", format="WAV")
        return buffer.getvalue()
    return value.get("bytes") or value.get("path")


def records(name: str, batches: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[Record]:
    batches, count = iter(batches), 0
    for first in batches:
        column = next((field.name for field in first.schema if is_audio(field.type)), None)
        for record in chain.from_iterable(batch.to_pylist() for batch in chain([first], batches)):
            count += 1
            if column:
                cell = record.pop(column) or {}
                audio, written = audio_source(cell), (cell.get("path") or "").replace("\\", "/")
                if not isinstance(audio, bytes):
                    record["@audio_path"] = audio
                else:
                    # Paths and times beside embedded audio tell where it came from, not what to read.
                    for key in (
                        key for name in ("audio_path", "offset", "end") for key in fields.keys_for(name, [*record], {})
                    ):
                        record[f"original_{key}"] = record.pop(key)
                    record["@audio"] = {"bytes": audio, "path": written.rpartition("/")[2] or None}
            yield f"{name}:{count}", record


def dataset_records(dataset: Any) -> Iterator[Record]:
    """A `Dataset` or `IterableDataset`, in Arrow format so that datasets decodes no audio."""
    try:
        yield from records("dataset", dataset.with_format("arrow").iter(BATCH_ROWS))
    except (OSError, pa.ArrowException) as error:
        raise ManifestError(f"Reading the dataset failed ({error}). Check the connection, and run again.") from None


def load_from_hub(address: str) -> dict[str, Any]:
    """The streamed splits of `hf://datasets/OWNER/NAME[/CONFIG][@REVISION]`."""
    import datasets

    name, _, revision = address.removeprefix(HUB_PREFIX).strip("/").partition("@")
    parts = name.split("/", 2)
    try:
        return dict(datasets.load_dataset("/".join(parts[:2]), *parts[2:], revision=revision or None, streaming=True))
    except Exception as error:  # datasets, huggingface_hub and httpx each have their own kinds
        raise ManifestError(
            f"Cannot load {address}: {error} Write {HUB_PREFIX}OWNER/NAME[/CONFIG]; if private, run `hf auth login`."
        ) from None
