"""Whatever rows are read from, behind one interface: a manifest on disk, a dataset, or a stream."""

import abc
import functools
import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa

from hfspeech import splits
from hfspeech.errors import ManifestError, warn
from hfspeech.languages import language_in_name
from hfspeech.manifests import delimited, embedded, fields, manifest, registry
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.formats import kaldi, librispeech, ljspeech, parquet, sidecar, timed, vits, webdataset
from hfspeech.manifests.hub_files import HubFile
from hfspeech.manifests.manifest import Manifest, ReadOptions, Record
from hfspeech.splits import HELD_OUT_WORD

if TYPE_CHECKING:
    import datasets

_GLANCE_ROWS = 2048
_SAMPLES_TRIED = 8
_STREAM_GLANCE_ROWS = 256  # which are held in memory, audio and all
_WITHOUT_FIELDS = (kaldi, librispeech, sidecar, timed, webdataset)
_HELD_OUT_NAME = HELD_OUT_WORD.removesuffix("(?![a-z])") + r'(?:[^a-z/\\][^/\\\n"]{0,60})?'  # Arrow has no lookahead


class Source(abc.ABC):
    manifest: Manifest  # for a dataset, the working directory, from which its relative paths are tried
    name: str  # without folders
    place: str  # for messages
    is_remote = False  # too slow to look through before reading
    knows_its_fields = True  # False where a late row may have a field that there was no telling of
    own_folder: Path | None = None  # of a manifest on disk
    keeps_hub_files = True  # False where `datasets` streams them

    @property
    @abc.abstractmethod
    def format(self) -> str: ...

    @property
    def language(self) -> str | None:
        """That of rows which state none."""
        return None

    @property
    def unfiltered(self) -> "Source":
        """The source with the rows of every split."""
        return self

    @abc.abstractmethod
    def records(self) -> Iterator[Record]: ...

    @abc.abstractmethod
    def field_names(self) -> list[str]:
        """None, if the format has no named fields."""

    def with_audio(self, records: Iterator[Record]) -> Iterator[Record]:
        """The records that are wanted, with any audio that must be fetched one clip at a time."""
        return records

    def hub_files(self) -> list[HubFile]:
        """Those that reading all the records would fetch."""
        return []

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        """At least these fields of every sound record, read as cheaply as can be."""
        return (record for _, record in self.records() if isinstance(record, dict))

    def glance(self, names: Collection[str]) -> list[Fields]:
        """The same, of the first records only."""
        return list(islice(self.skim(names), _GLANCE_ROWS))

    def field_labels(self) -> Mapping[str, str]:
        """What to call the keys that a format's module sets outright, such as `@text`."""
        return {}

    def may_have_late_field(self, name: str) -> bool:
        """Whether it is worth looking through all the rows for a field that `field_names` lacks."""
        return False

    def path_fields_with_splits(self) -> list[str]:
        """The fields that name audio files, if the folders in them might tell held-out rows from others."""
        return []


class View(Source):
    """Another source's rows, chosen or changed."""

    def __init__(self, whole: Source) -> None:
        self._whole, self.manifest, self.name, self.place = whole, whole.manifest, whole.name, whole.place
        self.is_remote, self.own_folder, self.keeps_hub_files = whole.is_remote, whole.own_folder, whole.keeps_hub_files

    @property
    def format(self) -> str:
        return self._whole.format

    @property
    def language(self) -> str | None:
        return self._whole.language

    @property
    def unfiltered(self) -> Source:
        return self._whole.unfiltered

    def with_audio(self, records: Iterator[Record]) -> Iterator[Record]:
        return self._whole.with_audio(records)

    def hub_files(self) -> list[HubFile]:
        return self._whole.hub_files()

    def field_names(self) -> list[str]:
        return self._whole.field_names()

    def glance(self, names: Collection[str]) -> list[Fields]:
        return self._whole.glance(names)

    def field_labels(self) -> Mapping[str, str]:
        return self._whole.field_labels()


class FileSource(Source):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.manifest, self.name, self.place = Manifest(path, options), path.name, str(path)
        self.own_folder = self.manifest.folder

    @functools.cached_property
    def _module(self) -> ModuleType:
        module = registry.choose(self.manifest)
        if self.manifest.path.is_dir() and module not in (kaldi, librispeech, sidecar):
            wanted = self.manifest.options.format
            raise ManifestError(f"{self.place} is a folder, but --format {wanted} reads a file. Name it.")
        return module

    @property
    def format(self) -> str:
        return registry.name_of(self._module)

    @functools.cached_property
    def language(self) -> str | None:
        """A copy of a Hub dataset keeps each config's shards in a folder of its name."""
        return language_in_name(self.manifest.folder.name) if splits.is_shard(self.name) else None

    def records(self) -> Iterator[Record]:
        warn_if_partial(self.manifest.path.as_posix())
        return self._module.read(self.manifest)

    def field_names(self) -> list[str]:
        if self.manifest.path.is_dir() or self._module in _WITHOUT_FIELDS:
            return []
        if self._module is parquet:
            with parquet.local(self.manifest.path) as file:
                return file.schema_arrow.names
        header = delimited.find_header(self.manifest)
        return header.names if header else sorted(self.manifest.first_keys)

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        if self._module is not parquet:
            yield from super().skim(names)
            return
        with parquet.local(self.manifest.path) as file:
            yield from parquet.skim(file, names, parquet.labels(file))

    def field_labels(self) -> Mapping[str, str]:
        if self._module not in (ljspeech, vits):
            return {}
        layout = self._module.layout(self.manifest)
        positions = {"@audio_path": layout.audio, "@text": layout.text, **layout.others}
        return {key: f"field {position + 1}" for key, position in positions.items()}

    def may_have_late_field(self, name: str) -> bool:
        if self._module is webdataset:
            return any(fields.keys_for(name, record, {}) for record in islice(self.skim([]), _SAMPLES_TRIED))
        if self._module is parquet or self._module in _WITHOUT_FIELDS or not self.manifest.is_json:
            return False
        return manifest.mentions(self.manifest.path, rf'"\W*{name}\W*"\s*:')

    def path_fields_with_splits(self) -> list[str]:
        if self._module in _WITHOUT_FIELDS or splits.split_in(self.name):
            return []
        names, chosen = self.field_names(), self.manifest.options.columns
        if self._module is parquet:
            return [] if parquet.embeds_audio(self.manifest.path) else fields.keys_for("audio_path", names, chosen)
        separator = r"(?:/|\\[/\\])" if self.manifest.is_json else r"[/\\]"  # JSON's other backslashes are escapes
        if not manifest.mentions(self.manifest.path, _HELD_OUT_NAME + separator):
            return []
        return fields.keys_for("audio_path", [*names, "@audio_path"], chosen)


class DatasetSource(Source):
    """Read in Arrow format, so that `datasets` decodes no audio."""

    name, place, format = "dataset", "The dataset", "dataset"

    def __init__(self, dataset: "datasets.Dataset | datasets.IterableDataset", options: ReadOptions) -> None:
        self._dataset, self.manifest = dataset, Manifest(Path.cwd(), options)

    def records(self) -> Iterator[Record]:
        labels, chosen = class_labels(self._dataset.features), self.manifest.options.columns
        return embedded.records("dataset", self._batches(), labels, chosen, may_be_ours=True)

    def _batches(self) -> Iterator[pa.Table]:
        # datasets cannot put the samples of a tar in one batch, as the last has its columns in another order.
        size = 1 if "__key__" in (self._dataset.column_names or ()) else embedded.BATCH_ROWS
        try:
            yield from self._dataset.with_format("arrow").iter(size)
        except (OSError, pa.ArrowException) as error:
            raise ManifestError(f"Reading the dataset failed ({error}). Check the connection, and run again.") from None

    def field_names(self) -> list[str]:
        return list(self._dataset.column_names or ())

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        labels = class_labels(self._dataset.features)
        for batch in self._dataset.with_format("arrow").select_columns(list(set(names))).iter(embedded.BATCH_ROWS):
            yield from embedded.skimmed(batch, labels)


class StreamSource(DatasetSource):
    """The rows that are glanced at are kept for reading, as a stream may be slow to start or run only once."""

    is_remote, knows_its_fields = True, False
    _started: tuple[deque[Record], Iterator[Record]] | None = None

    def records(self) -> Iterator[Record]:
        first, rest = self._started or (deque(), super().records())
        self._started = None
        while first:
            yield first.popleft()
        yield from rest

    def _first(self, count: int) -> list[Fields]:
        first, rest = self._started = self._started or (deque(), super().records())
        first.extend(islice(rest, max(0, count - len(first))))
        return [record for _, record in first if isinstance(record, dict)]

    def field_names(self) -> list[str]:
        return super().field_names() or [key for record in self._first(1) for key in record]

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        return Source.skim(self, names)

    def glance(self, names: Collection[str]) -> list[Fields]:
        return self._first(_STREAM_GLANCE_ROWS)


def warn_if_partial(path: str) -> None:
    if found := re.search(rf"(?:^|/)({splits.PARTIAL}[^/]+)/\d+\.parquet$", path):
        warn(
            f"{found[1]} is not the whole split: the Hub's Parquet copy stops at 5 GB. For all its rows, use the "
            "dataset's own files."
        )


def class_labels(features: "datasets.Features | None") -> embedded.Labels:
    import datasets

    return {name: kind.names for name, kind in (features or {}).items() if isinstance(kind, datasets.ClassLabel)}


Readable: TypeAlias = "Source | Path | datasets.Dataset | datasets.IterableDataset"


def open_source(source: Readable, options: ReadOptions) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, Path):
        return FileSource(source, options)
    return DatasetSource(source, options) if hasattr(source, "__len__") else StreamSource(source, options)
