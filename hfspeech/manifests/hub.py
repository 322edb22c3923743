"""A dataset on the Hugging Face Hub, streamed one split at a time."""

import contextlib
import copy
import functools
from collections.abc import Collection, Iterator
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import HfFileSystem

from hfspeech.errors import ManifestError
from hfspeech.languages import language_in_name
from hfspeech.manifests import embedded
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.formats import parquet
from hfspeech.manifests.manifest import Manifest, ReadOptions, Record
from hfspeech.manifests.sources import Source, StreamSource, class_labels

_PREFIX = "hf://datasets/"


def hub_splits(address: str, options: ReadOptions) -> dict[str, Source]:
    """For `hf://datasets/OWNER/NAME[/CONFIG][@REVISION]`. Only its card and the names of its files are fetched."""
    name, _, revision = address.removeprefix(_PREFIX).strip("/").partition("@")
    parts = name.split("/", 2)
    with _explained(address):
        builder = datasets.load_dataset_builder("/".join(parts[:2]), *parts[2:], revision=revision or None)
    return {str(split): HubSplit(address, builder, str(split), options) for split in builder.config.data_files or ()}


@contextlib.contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except ManifestError:
        raise
    except Exception as error:  # datasets, huggingface_hub and httpx each have their own kinds
        repo = "/".join(address.removeprefix(_PREFIX).partition("@")[0].split("/")[:2])
        if "gated" in f"{type(error).__name__} {error}".lower().replace(repo.lower(), ""):
            raise ManifestError(
                f"{repo} is a gated dataset. Accept its terms on its page on the Hub, then run `hf auth login` as "
                "that user."
            ) from None
        if "scripts are no longer supported" in str(error):
            raise ManifestError(
                f"{repo} needs a loading script, and scripts are never run. If the Hub has converted it, run "
                f"`hf download {repo} --repo-type dataset --revision refs/convert/parquet --local-dir FOLDER` and "
                "name a config's folder in that. Otherwise look for a copy in Parquet."
            ) from None
        raise ManifestError(
            f"Cannot load {address}: {error} Write {_PREFIX}OWNER/NAME[/CONFIG]; if private, run `hf auth login`."
        ) from None


class HubSplit(Source):
    """Parquet is read here, a page or a column at a time. `datasets` streams any other kind of file."""

    is_remote, format = True, "dataset"

    def __init__(self, address: str, builder: datasets.DatasetBuilder, split: str, options: ReadOptions) -> None:
        self.manifest, self.place, self.name = Manifest(Path.cwd(), options), address, f"{address} ({split})"
        self._builder, self._split = builder, split
        self._files = (builder.config.data_files or {})[split]

    @functools.cached_property
    def language(self) -> str | None:
        return language_in_name(self._builder.config.name)

    @functools.cached_property
    def _stream(self) -> StreamSource | None:
        is_filtered = any(getattr(self._builder.config, name, None) for name in ("columns", "filters"))
        if self._builder.name == "parquet" and not is_filtered and all(map(self._is_in_repo, self._files)):
            return None
        builder = copy.copy(self._builder)  # or it would open the other splits' files, to learn their columns
        builder.config = copy.copy(builder.config)
        builder.config.data_files = datasets.data_files.DataFilesDict({self._split: self._files})
        with _explained(self.place):
            return StreamSource(builder.as_streaming_dataset(self._split), self.manifest.options)

    def _is_in_repo(self, url: object) -> bool:
        return isinstance(url, str) and url.startswith(f"{_PREFIX}{self._builder.repo_id}@")

    def _parquet_files(self, cache_type: str) -> Iterator[pq.ParquetFile]:
        for url in self._files:
            with HfFileSystem().open(url, "rb", cache_type=cache_type) as remote, parquet.open_file(remote) as file:
                yield file

    @functools.cached_property
    def _columns(self) -> tuple[list[str], embedded.Labels]:
        """As the card declares them, or else as the first file does."""
        if features := self._builder.info.features:
            return list(features), class_labels(features)
        with _explained(self.place), contextlib.closing(self._parquet_files("none")) as files:
            first = next(files)
            return first.schema_arrow.names, parquet.labels(first)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for file in self._parquet_files("readahead"):
            yield from parquet.batches(file)

    def records(self) -> Iterator[Record]:
        chosen = self.manifest.options.columns
        with _explained(self.place):
            if self._stream is None:
                yield from embedded.records("dataset", self._batches(), self._columns[1], chosen)
                return
            for source, record in self._stream.records():
                yield source, self._with_audio(record) if isinstance(record, dict) else record

    def _with_audio(self, record: Fields) -> Fields:
        """The rows of an audio folder only name their files."""
        if self._is_in_repo(url := record.get("@audio_path")):
            try:
                record["@audio"] = {"bytes": HfFileSystem().read_bytes(url), "path": str(url).rpartition("/")[2]}
            except FileNotFoundError:
                record["@audio"] = None
            record["@name"], record["@audio_path"] = str(url).rpartition("/")[2], None
        return record

    def field_names(self) -> list[str]:
        with _explained(self.place):
            return self._stream.field_names() if self._stream else self._columns[0]

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        with _explained(self.place):
            if self._stream:
                yield from self._stream.skim(names)
                return
            for file in self._parquet_files("none"):
                yield from parquet.skim(file, names, self._columns[1])

    def glance(self, names: Collection[str]) -> list[Fields]:
        with _explained(self.place):
            return self._stream.glance(names) if self._stream else super().glance(names)
