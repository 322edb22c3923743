"""A dataset on the Hugging Face Hub, streamed one split at a time."""

import contextlib
import copy
import functools
import posixpath
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator
from pathlib import Path

import datasets
import pyarrow.parquet as pq
from huggingface_hub import HfFileSystem

from hfspeech.errors import ManifestError
from hfspeech.hub import DATASETS, reading_dataset
from hfspeech.languages import language_in_name
from hfspeech.manifests import embedded
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.formats import parquet, webdataset
from hfspeech.manifests.manifest import Manifest, ReadOptions, Record
from hfspeech.manifests.sources import FileSource, Source, StreamSource, class_labels

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def hub_splits(address: str, options: ReadOptions) -> dict[str, Source]:
    """For `hf://datasets/OWNER/NAME[/CONFIG][@REVISION]`. Only its card and the names of its files are fetched."""
    name, _, revision = address.removeprefix(DATASETS).strip("/").partition("@")
    parts = name.split("/", 2)
    with reading_dataset(address):
        builder = datasets.load_dataset_builder("/".join(parts[:2]), *parts[2:], revision=revision or None)
    kind = _kind_of_split(builder)
    return {str(split): kind(address, builder, str(split), options) for split in builder.config.data_files}


def _kind_of_split(
    builder: datasets.DatasetBuilder,
) -> Callable[[str, datasets.DatasetBuilder, str, ReadOptions], Source]:
    urls = [url for files in builder.config.data_files.values() for url in files]
    is_filtered = any(getattr(builder.config, name, None) for name in ("columns", "filters"))
    if is_filtered or not all(_is_in_repo(url, builder) for url in urls):
        return StreamedSplit
    if builder.name == "audiofolder":
        return FolderSplit
    if builder.name == "parquet":
        return ParquetSplit
    return TarSplit if all(url.endswith(".tar") for url in urls) else StreamedSplit


def _is_in_repo(url: str, builder: datasets.DatasetBuilder) -> bool:
    return url.startswith(f"{DATASETS}{builder.repo_id}@")


class _HubSplit(Source):
    is_remote, format = True, "dataset"

    def __init__(self, address: str, builder: datasets.DatasetBuilder, split: str, options: ReadOptions) -> None:
        self.manifest, self.place, self.name = Manifest(Path.cwd(), options), address, f"{address} ({split})"
        self._builder, self._split = builder, split
        self._files: list[str] = builder.config.data_files[split]

    @functools.cached_property
    def language(self) -> str | None:
        return language_in_name(self._builder.config.name)


class ParquetSplit(_HubSplit):
    """Read here and not by `datasets`, so as to fetch a page or a single column at a time."""

    def _opened(self, cache_type: str) -> Generator[pq.ParquetFile, None, None]:
        for url in self._files:
            with HfFileSystem().open(url, "rb", cache_type=cache_type) as remote, parquet.open_file(remote) as file:
                yield file

    @functools.cached_property
    def _columns(self) -> tuple[list[str], embedded.Labels]:
        """As the card declares them, or else as the first file does."""
        if features := self._builder.info.features:
            return list(features), class_labels(features)
        with reading_dataset(self.place), contextlib.closing(self._opened("none")) as files:
            first = next(files)
            return first.schema_arrow.names, parquet.labels(first)

    def records(self) -> Iterator[Record]:
        batches = (batch for file in self._opened("readahead") for batch in parquet.batches(file))
        with reading_dataset(self.place):
            yield from embedded.records("dataset", batches, self._columns[1], self.manifest.options.columns)

    def field_names(self) -> list[str]:
        return self._columns[0]

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        with reading_dataset(self.place):
            for file in self._opened("none"):
                yield from parquet.skim(file, names, self._columns[1])


class TarSplit(_HubSplit):
    format, knows_its_fields = "webdataset", False

    def records(self) -> Iterator[Record]:
        with reading_dataset(self.place):
            for url in self._files:
                with HfFileSystem().open(url, "rb") as file:
                    file.read(1)  # so that a refusal is not blamed on the tar
                    file.seek(0)
                    yield from webdataset.read_remote(file, url.rpartition("/")[2], self.manifest.options.columns)

    def field_names(self) -> list[str]:
        return []


class FolderSplit(_HubSplit):
    """Audio files that a metadata table names. `datasets` would need torchcodec for them."""

    is_remote = False  # only the audio is costly, and that is fetched last

    @functools.cached_property
    def _table_urls(self) -> dict[str, list[str]]:
        """Each split's. `datasets` lists none for `data/train` if the table lies above that folder."""
        with reading_dataset(self.place):
            return {
                str(split): [url for url in files if posixpath.basename(url) in _METADATA] or _table_above(files)
                for split, files in self._builder.config.data_files.items()
            }

    def _tables(self) -> Iterator[tuple[str, Source]]:
        if not (urls := self._table_urls[self._split]):
            raise ManifestError(
                f"{self.place} has no metadata table. Fetch it with `hf download`, and name the folder."
            )
        for url in urls:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, posixpath.basename(url))
                with reading_dataset(self.place):
                    path.write_bytes(HfFileSystem().read_bytes(url))
                yield url, FileSource(path, self.manifest.options)

    def records(self) -> Iterator[Record]:
        splits, own = self._builder.config.data_files, set(self._files)
        elsewhere = {url for files in splits.values() for url in files} - own
        for table_url, table in self._tables():
            # A table may serve several splits. A row whose file is in none of them is lost, and goes with the first.
            takes_lost = self._split == next(split for split, urls in self._table_urls.items() if table_url in urls)
            for source, record in table.records():
                url = ""
                if isinstance(record, dict) and isinstance(name := record.pop("file_name", None), str):
                    url = posixpath.join(posixpath.dirname(table_url), posixpath.normpath(name.replace("\\", "/")))
                    record |= {"@url": url if url in own else None, "@name": name, "@file": name}
                if url in own or (takes_lost and url not in elsewhere):
                    yield source, record

    def with_audio(self, records: Iterator[Record]) -> Iterator[Record]:
        fetch = functools.lru_cache(maxsize=1)(HfFileSystem().read_bytes)  # a recording's segments come together
        for source, record in records:
            if isinstance(record, dict):
                url = record.pop("@url", None)
                with reading_dataset(self.place):
                    record["@audio"] = url and {"bytes": fetch(url), "path": posixpath.basename(url)}
            yield source, record

    def field_names(self) -> list[str]:
        return next(table.field_names() for _, table in self._tables())

    def path_fields_with_splits(self) -> list[str]:
        return ["@name"] if len(self._builder.config.data_files) == 1 else []


def _table_above(files: list[str]) -> list[str]:
    """The metadata table in the nearest folder that holds all these files, if there is one."""
    folder = posixpath.commonpath([posixpath.dirname(url).removeprefix(DATASETS) for url in files]) if files else ""
    while "/" in folder:  # OWNER/NAME is the top
        for name in _METADATA:
            if HfFileSystem().isfile(url := f"{DATASETS}{folder}/{name}"):
                return [url]
        folder = posixpath.dirname(folder)
    return []


class StreamedSplit(_HubSplit):
    """Any other kind of file, which `datasets` streams."""

    knows_its_fields = False

    @functools.cached_property
    def _stream(self) -> StreamSource:
        builder = copy.copy(self._builder)  # without the other splits, whose files it would open for their columns
        builder.config = copy.copy(builder.config)
        builder.config.data_files = datasets.data_files.DataFilesDict({self._split: self._files})
        return StreamSource(builder.as_streaming_dataset(self._split), self.manifest.options)

    def records(self) -> Iterator[Record]:
        with reading_dataset(self.place):
            yield from self._stream.records()

    def field_names(self) -> list[str]:
        with reading_dataset(self.place):
            return self._stream.field_names()

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        with reading_dataset(self.place):
            yield from self._stream.skim(names)

    def glance(self, names: Collection[str]) -> list[Fields]:
        with reading_dataset(self.place):
            return self._stream.glance(names)
