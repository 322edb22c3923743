"""Common Voice's TSV files, with their clips in `clips/`."""

from collections.abc import Iterator
from pathlib import Path

from hfspeech.manifests import delimited
from hfspeech.manifests.manifest import Manifest, Record


def matches(manifest: Manifest) -> bool:
    header = delimited.find_header(manifest)
    return header is not None and header.has("client_id", "path", "sentence")


def read(manifest: Manifest) -> Iterator[Record]:
    return delimited.read(manifest)


def splits(folder: Path) -> dict[str, Path]:
    """`validated.tsv` holds the three official splits and more, so it is used only without them."""
    found = {name: path for name in ("train", "dev", "test") if (path := folder / f"{name}.tsv").is_file()}
    return found or ({"train": path} if (path := folder / "validated.tsv").is_file() else {})
