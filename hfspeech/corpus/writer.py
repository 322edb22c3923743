"""Pass 2 over one shard: normalise, write Parquet, free the scratch."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from datasets import Array2D, Audio, Features

from hfspeech import tables
from hfspeech.files import replacing, write_text
from hfspeech.scan.cutter import Shard
from hfspeech.scan.shard import Job, kept_batches
from hfspeech.steps.statistics import Normalization, normalize_features

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_PARQUET_OPTIONS = {
    # Features neither repeat nor compress, and trying costs five times the writing.
    "use_dictionary": False,
    "compression": dict.fromkeys(("id", "text", "speaker", "labels.list.element", "phone_ids.list.element"), "snappy"),
    "write_statistics": False,
    "write_batch_size": 1 << 14,
}


def shard_name(shard: Shard) -> str:
    return f"data/{shard.split}/{shard.index:05d}.parquet"


def write_shard(job: Job, shard: Shard, cmvn: Normalization | None, dropped: Collection[int], dtype: str) -> str:
    """Returns a hash of the file. Each batch becomes a row group, small enough for the Hub's viewer."""
    done, target = job.file(shard, "written"), job.folder / "corpus" / shard_name(shard)
    if not done.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(job.file(shard, "parquet")) as temporary:
            _write(temporary, job, shard, cmvn, dropped, dtype)
        job.file(shard, "parquet").replace(target)
        write_text(done, _hash(target))
    job.file(shard, "rows").unlink(missing_ok=True)
    return done.read_text()


def _write(
    path: Path, job: Job, shard: Shard, cmvn: Normalization | None, dropped: Collection[int], dtype: str
) -> None:
    writer = None
    with pa.OSFile(str(path), "wb") as file:
        for table in filter(len, kept_batches(job, shard, dropped)):
            table = table.drop_columns("row")
            if cmvn is not None:
                table = normalize_features(table, cmvn)
            if dtype == "float16" and "input_features" in table.column_names:
                frames, lengths = tables.column_to_matrices(table["input_features"])
                halves = np.clip(frames, -_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
                table = tables.put(table, input_features=tables.matrices_to_column(halves, lengths))
            if writer is None:
                schema = _schema(table.schema, job, dtype)
                writer = pq.ParquetWriter(file, schema, **_PARQUET_OPTIONS)
            writer.write_table(tables.as_schema(schema, table))
        assert writer is not None
        writer.close()


def _schema(scanned: pa.Schema, job: Job, dtype: str) -> pa.Schema:
    features, extractor = Features.from_arrow_schema(scanned), job.featurizer.extractor
    if "input_features" in features:
        features["input_features"] = Array2D((None, extractor.feature_size), dtype)
    if "audio" in features:
        features["audio"] = Audio(extractor.sampling_rate, decode=False)  # decoding would need torchcodec
    return features.arrow_schema


def _hash(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()
