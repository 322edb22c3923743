"""Any CSV, TSV or JSON table whose columns have usual names. Hugging Face audiofolders are of this kind."""

from collections.abc import Iterator

from hfspeech.manifests import delimited
from hfspeech.manifests.manifest import Manifest, Record


def matches(manifest: Manifest) -> bool:
    return manifest.path.is_file() and (manifest.is_json or not manifest.head or bool(delimited.find_header(manifest)))


def read(manifest: Manifest) -> Iterator[Record]:
    return manifest.json_records() if manifest.is_json or not manifest.head else delimited.read(manifest)
