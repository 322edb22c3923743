"""What a push would change in a repo on the Hub, and which of the repo's files are ours to change."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import xxhash
from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import RepositoryNotFoundError

from hfspeech.corpus import card
from hfspeech.corpus.folder import GENERATOR, PROCESSOR_FILES
from hfspeech.files import read_bytes

CARD, SUMMARY = "README.md", "summary.json"

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".gguf", ".nemo", ".pdparams")
_SEAL = re.compile(r"\n<!-- hfspeech card ([0-9a-f]{16}) -->\n?")


@dataclass
class Changes:
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)

    @property
    def uploads(self) -> list[str]:
        return self.added + self.replaced

    @property
    def losses(self) -> list[str]:
        return self.replaced + self.removed


class Repo:
    """A repo as it was before the push. One that does not exist has no files."""

    def __init__(self, api: HfApi, repo_id: str, repo_type: str) -> None:
        self.api, self.id, self.type = api, repo_id, repo_type
        try:
            entries = list(api.list_repo_tree(repo_id, repo_type=repo_type, recursive=True))
        except RepositoryNotFoundError:
            entries = []
        self.files = {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}
        self.card = self._download(CARD).decode(errors="replace") if CARD in self.files else None

    def _download(self, name: str) -> bytes:
        return read_bytes(self.api.hf_hub_download(self.id, name, repo_type=self.type))

    def listed_files(self) -> set[str]:
        """The files of the corpus that was last pushed here, by its summary. The card speaks for itself."""
        try:
            summary = json.loads(self._download(SUMMARY)) if SUMMARY in self.files else {}
            names = summary["files"] if summary["generator"] == GENERATOR else []
            return (self.files.keys() & names) - {CARD}
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):  # someone else's summary.json
            return set()

    def copies_of(self, other: "Repo", names: Iterable[str]) -> set[str]:
        """Those of `other`'s files that this repo holds too, with the same content."""
        return {name for name in names if name in self.files and self.files[name].blob_id == other.files[name].blob_id}

    def weights(self) -> list[str]:
        """A trained model's. Those of a codec are part of our processor."""
        return [name for name in self.files if name.lower().endswith(_WEIGHTS) and name not in PROCESSOR_FILES]

    def changes(self, folder: Path, names: Collection[str], stale: Iterable[str]) -> Changes:
        """What it takes for the repo to hold `names` as they are in `folder`, and no others of `stale`."""
        return Changes(
            added=[name for name in names if name not in self.files],
            replaced=[name for name in names if name in self.files and not _is_same(folder / name, self.files[name])],
            removed=sorted((self.files.keys() & stale) - set(names)),
        )

    def may_take_card(self, text: str) -> bool:
        """Whether `text` can replace the card and lose nothing that a person wrote there."""
        if self.card is None or _unsealed(self.card) == _unsealed(text):
            return True
        if _SEAL.search(self.card):
            return self.card == sealed(self.card)
        return card.MARK in self.card  # the first release did not seal its cards


def sealed(text: str) -> str:
    """A card with its own hash in a comment, so that a later push can tell whether it was edited on the Hub."""
    text = _unsealed(text)
    return f"{text}\n<!-- hfspeech card {xxhash.xxh64_hexdigest(text.encode())} -->\n"


def _unsealed(text: str) -> str:
    return _SEAL.sub("", text)


def _is_same(path: Path, remote: RepoFile) -> bool:
    size = path.stat().st_size
    if size != remote.size:
        return False
    with path.open("rb") as file:
        if remote.lfs:
            return hashlib.file_digest(file, "sha256").hexdigest() == remote.lfs.sha256
        return hashlib.file_digest(file, lambda: hashlib.sha1(b"blob %d\0" % size)).hexdigest() == remote.blob_id
