"""WeNet's data.list: JSON Lines, or a list of tar shards whose members are read in place."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError
from hfspeech.manifests import embedded
from hfspeech.manifests.manifest import Manifest, Record, numbered_lines
from hfspeech.manifests.paths import PathResolver


def lists_shards(manifest: Manifest) -> bool:
    return bool(manifest.head) and all(line.endswith(".tar") for line in manifest.head)


def matches(manifest: Manifest) -> bool:
    return {"key", "wav", "txt"} <= manifest.first_keys or lists_shards(manifest)


def read(manifest: Manifest) -> Iterator[Record]:
    if not lists_shards(manifest):
        yield from manifest.json_records()
        return
    resolver = PathResolver(manifest)
    for number, line in numbered_lines(manifest.path):
        path = resolver.resolve(pa.array([line.strip().replace("\\", "/")]))[0].as_py()
        try:
            for record in _members(path):
                yield f"{manifest.path.name}:{number}", record
        except embedded.ERRORS as error:
            # How many rows it held cannot be known, so they could not be accounted for.
            raise ManifestError(
                f"{manifest.path}:{number}: cannot read the shard ({error}). It must be a whole, uncompressed, local "
                "tar file with UTF-8 transcripts; if it lies elsewhere, "
                + manifest.options.advice("pass --audio-root.", "correct its path in the list.")
            ) from None


def _members(path: str) -> Iterator[dict[str, Any]]:
    with tarfile.open(path, "r:", errors="strict") as tar:
        for key, members in embedded.tar_samples(tar, lambda name: name.rpartition(".")[0]):
            record = {"@id": key}
            for member in members:
                suffix = Path(member.name).suffix.lower()
                if suffix == ".txt":
                    record["@text"] = embedded.tar_content(tar, member).decode("utf-8-sig").strip()
                elif suffix in AUDIO_SUFFIXES:
                    record["@audio_path"] = f"{path}:{member.offset_data}:{member.size}"
            yield record
