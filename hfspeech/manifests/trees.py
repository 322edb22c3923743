"""Walking a folder of the user's: each of its folders once, and never into a corpus that we wrote."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hfspeech.errors import HfspeechError, warn
from hfspeech.files import read_json
from hfspeech.splits import Role, split_name

_NAMES_SHOWN = 8


def is_corpus(folder: Path) -> bool:
    """Whether `prepare` wrote this folder, or is writing it."""
    with contextlib.suppress(HfspeechError, OSError):
        if (folder / ".work" / "hfspeech").exists():
            return True
        summary = read_json(folder / "summary.json")
        return isinstance(summary, dict) and summary.get("generator") == "hfspeech"
    return False


def stored_splits(folder: Path) -> dict[str, tuple[list[Path], Role | None]]:
    """If the folder is a corpus, each split's shards, and its role where the summary has that."""
    if not (folder / "summary.json").is_file() or not is_corpus(folder):
        return {}
    splits = read_json(folder / "summary.json")["splits"]
    return {
        name: (shards, Role(split["role"]) if "role" in split else None)
        for name, split in splits.items()
        if (shards := sorted((folder / "data" / split_name(name)).glob("*.parquet")))
    }


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except OSError as error:
        warn(f"Not reading {folder}: {error.strerror}.")
        return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _leads_back(child: Path) -> bool:
    return child.is_symlink() and child.parent.resolve().is_relative_to(child.resolve())


def _folders_among(entries: list[os.DirEntry[str]]) -> list[Path]:
    folders = sorted(Path(entry) for entry in entries if _is_folder(entry))
    return [folder for folder in folders if not _leads_back(folder) and not is_corpus(folder)]


def subfolders(folder: Path) -> list[Path]:
    """Sorted, and without hidden ones, corpora, and links to the folder itself or to one above it."""
    return _folders_among(_entries(folder))


def file_names(folder: Path) -> list[str]:
    """Sorted, and without hidden ones."""
    return sorted(entry.name for entry in _entries(folder) if not _is_folder(entry))


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its `file_names`, parents first. Links are followed, unless they lead to what is read anyway."""
    real_root, visited, pending = root.resolve(), set(), [root]
    while pending:
        folder = pending.pop()
        real = folder.resolve()
        if real in visited or (folder != root and folder.is_symlink() and _is_in_tree(real, real_root)):
            continue
        visited.add(real)
        entries = _entries(folder)
        yield folder, sorted(entry.name for entry in entries if not _is_folder(entry))
        pending += reversed(_folders_among(entries))


def _is_in_tree(target: Path, root: Path) -> bool:
    if target.is_relative_to(root):
        return not any(part.startswith(".") for part in target.relative_to(root).parts)
    return root.is_relative_to(target)


def printable(name: str) -> str:
    """A file's name that can be stored, even if its bytes are not UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")


def some_names(paths: Sequence[Path], root: Path) -> str:
    """The first few, for a message."""
    names = [printable(path.relative_to(root).as_posix()) for path in paths[:_NAMES_SHOWN]]
    return ", ".join([*names, "..."] if len(paths) > _NAMES_SHOWN else names)
