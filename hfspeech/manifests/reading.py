"""Manifests of every format, as tables of the same rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hfspeech.errors import HfspeechError, ManifestError
from hfspeech.files import PathLike
from hfspeech.manifests import embedded, fields, formats
from hfspeech.manifests.alignments import AlignmentFinder
from hfspeech.manifests.formats import kaldi, librispeech, sidecar
from hfspeech.manifests.manifest import Manifest, ReadOptions
from hfspeech.manifests.rows import Chunk, Ids, RowBuilder


def read_options(
    format: str | None,
    audio_root: PathLike | None,
    columns: Mapping[str, str] | Iterable[str] | None,
    alignments: PathLike | None,
    aligned: bool = False,
) -> ReadOptions:
    if format:
        formats.by_name(format)
    root, grids = (None if path is None else Path(path).expanduser().absolute() for path in (audio_root, alignments))
    for flag, folder in (("--audio-root", root), ("--alignments", grids)):
        if folder is not None and not folder.is_dir():
            raise HfspeechError(f"{flag} {folder} is not a folder. Check the path.")
    return ReadOptions(format, root, fields.parse_columns(columns), grids, aligned)


def read_chunks(
    sources: Iterable[Any], options: ReadOptions, *, carry: Collection[str] | None = None, unique: bool = False
) -> Iterator[Chunk]:
    """One split's rows, in order. A source is an absolute path or a dataset."""
    ids, finder = Ids(), AlignmentFinder(options.alignments)
    for source in sources:
        manifest = Manifest(source if isinstance(source, Path) else Path.cwd(), options)
        if isinstance(source, Path):
            module = formats.choose(manifest)
            if source.is_dir() and module not in (kaldi, librispeech, sidecar):
                raise ManifestError(f"{source} is a folder, but --format {options.format} reads a file. Name it.")
            records = module.read(manifest)
        else:
            records = embedded.dataset_records(source)
        for table, faults in RowBuilder(manifest, ids, carry, unique).chunks(records):
            yield finder.attach(table) if options.alignments or options.aligned else table, faults
