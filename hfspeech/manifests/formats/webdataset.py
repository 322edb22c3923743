"""A WebDataset tar, as Emilia's: each clip lies beside a `.json` or `.txt` member, and is read in place."""

import tarfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import embedded, tars
from hfspeech.manifests.manifest import Manifest, Record, parse_object

_SAMPLES_TRIED = 8


def matches(manifest: Manifest) -> bool:
    return manifest.path.suffix.lower() == ".tar" and manifest.path.is_file()


def has_speech(manifest: Manifest) -> bool:
    """Whether it begins with clips and their descriptions, as against being an archive of anything else."""
    try:
        records = [record for _, record in islice(read(manifest), _SAMPLES_TRIED) if isinstance(record, dict)]
    except ManifestError:
        return True  # reading it will report the fault
    fewest_fields = 3 if manifest.options.expects_text else 2
    return any("@audio_path" in record and len(record) >= fewest_fields for record in records)


def read(manifest: Manifest) -> Iterator[Record]:
    try:
        with tarfile.open(manifest.path, "r:", errors="strict") as tar:
            for number, (key, members) in enumerate(tars.samples(tar, _key), 1):
                yield f"{manifest.path.name}:{number}", _describe(manifest, tar, key, members)
    except tars.ERRORS as error:
        # How many rows it held cannot be known, so they could not be accounted for.
        raise ManifestError(
            f"Cannot read the shard {manifest.path} ({error}). It must be a whole, uncompressed tar file."
        ) from None


def _key(name: str) -> str:
    """A member's name up to the first dot after its folders."""
    folder, slash, file = name.removeprefix("./").rpartition("/")
    return folder + slash + file.partition(".")[0]


def _describe(
    manifest: Manifest, tar: tarfile.TarFile, key: str, members: list[tarfile.TarInfo]
) -> dict[str, Any] | RowError:
    record: dict[str, Any] = {"__key__": key}
    for member in members:
        suffix = Path(member.name).suffix.lower()
        if suffix in AUDIO_SUFFIXES:
            if "@audio_path" in record:
                return RowError("bad_record", f"several audio members are named {key}")
            record["@audio_path"] = f"{manifest.path.as_posix()}:{member.offset_data}:{member.size}"
        elif suffix in (".txt", ".json"):
            try:
                text = tars.content(tar, member).decode("utf-8-sig").strip()
            except UnicodeError:
                return RowError("bad_record", f"{member.name} is not UTF-8")
            if isinstance(described := parse_object(text) if suffix == ".json" else {"txt": text}, RowError):
                return described
            embedded.unpack(record, described, manifest.options.columns)
    return record
