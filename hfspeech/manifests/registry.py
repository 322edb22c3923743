"""The formats by name, and which of them a manifest is in."""

import importlib
from types import ModuleType

from hfspeech.errors import ManifestError
from hfspeech.manifests import delimited, foreign
from hfspeech.manifests.manifest import Manifest

# In the order in which they are tried. A name's module is the same with `_` for `-`.
NAMES = (
    "parquet",
    "webdataset",
    "kaldi",
    "librispeech",
    "timed",
    "sidecar",
    "lhotse",
    "parakeet",
    "paddlespeech",
    "nemo",
    "wenet",
    "speechbrain",
    "common-voice",
    "fairseq",
    "table",
    "vits",
    "ljspeech",
)
_SYNONYMS = {"espnet": "kaldi", "commonvoice": "common-voice", "textgrid": "sidecar"}
_SYNONYMS |= dict.fromkeys(("audiofolder", "csv", "tsv", "json", "jsonl", "xlsx"), "table")
_SYNONYMS |= dict.fromkeys(("srt", "vtt", "stm"), "timed")


def by_name(name: str) -> ModuleType:
    spelled = name.lower().replace("_", "-")
    spelled = _SYNONYMS.get(spelled, spelled)
    if spelled not in NAMES:
        raise ManifestError(f"Unknown format {name!r}. Choose from: {', '.join(sorted(NAMES))}.")
    return importlib.import_module(f"hfspeech.manifests.formats.{spelled.replace('-', '_')}")


def name_of(module: ModuleType) -> str:
    return module.__name__.rpartition(".")[2].replace("_", "-")


def recognise(manifest: Manifest) -> ModuleType | None:
    return next((module for module in map(by_name, NAMES) if module.matches(manifest)), None)


def choose(manifest: Manifest) -> ModuleType:
    foreign.refuse(manifest)
    module = by_name(manifest.options.format) if manifest.options.format else recognise(manifest)
    if module is None:
        raise delimited.unknown_header(manifest) or ManifestError(
            f"Cannot tell the format of {manifest.path}, which begins {manifest.head[0][:80]!r}. For a table, give it "
            + manifest.options.advice(
                "a header and pass --column audio=NAME --column text=NAME; otherwise pass --format.",
                "a header that names the columns `audio` and, if it has transcripts, `text`.",
            )
        )
    return module
