"""A Parquet table, with paths or with the audio itself."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from hfspeech.errors import ManifestError
from hfspeech.manifests import embedded
from hfspeech.manifests.manifest import Manifest, Record


def matches(manifest: Manifest) -> bool:
    if not manifest.path.is_file():
        return False
    with manifest.path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read(manifest: Manifest) -> Iterator[Record]:
    try:
        with pq.ParquetFile(manifest.path) as file:
            yield from embedded.records(manifest.path.name, file.iter_batches(embedded.BATCH_ROWS))
    except (pa.ArrowException, OSError) as error:
        raise ManifestError(f"{manifest.path} is not a readable Parquet file ({error}). Fetch it again.") from None
