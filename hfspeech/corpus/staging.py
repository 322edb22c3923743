"""Filling a new or empty folder so that it ends up whole or as it was, even if the process is killed."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from hfspeech.corpus.lock import FolderLock
from hfspeech.errors import HfspeechError
from hfspeech.files import read_json, write_json

_WORK = ".hfspeech-export"


@contextlib.contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield an empty folder whose contents become `out`'s if the block succeeds. `out` may be a symbolic link.

    A new folder is built beside its place and renamed. One that exists is the user's, and may be a mount point, so
    it is filled from within; if that is cut off, the next call takes back what was moved.
    """
    try:
        target = out.resolve()
    except RuntimeError:
        raise HfspeechError(f"{out} is a loop of symbolic links. Choose another --out.") from None
    exists = target.exists()
    work = target / _WORK if exists else target.with_name(f".{target.name}{_WORK}")
    if exists and not (target.is_dir() and {path.name for path in target.iterdir()} <= {_WORK, *_moved(work)}):
        raise HfspeechError(f"{out} is not empty. Choose a new folder for --out.")
    with _new_parents(work), _locked(work, out):
        _take_back(work)
        files = work / "files"
        shutil.rmtree(files, ignore_errors=True)
        files.mkdir()
        try:
            yield files
            if exists:
                _move_in(work)
            else:
                files.rename(target)
        except BaseException:
            _take_back(work)
            raise


def _move_in(work: Path) -> None:
    paths = sorted((work / "files").iterdir(), key=Path.is_file)  # data before the manifests that name it
    if taken := [path.name for path in paths if (work.parent / path.name).exists()]:
        raise HfspeechError(f"{work.parent / taken[0]} appeared during the export. Choose a new folder for --out.")
    write_json(work / "moving.json", [path.name for path in paths])
    for path in paths:
        path.rename(work.parent / path.name)
    (work / "moving.json").unlink()


def _moved(work: Path) -> list[str]:
    """What an unfinished `_move_in` has put in the user's folder."""
    if not (work / "moving.json").exists():
        return []
    names = read_json(work / "moving.json")
    return [
        path.name for path in work.parent.iterdir() if path.name in names and not (work / "files" / path.name).exists()
    ]


def _take_back(work: Path) -> None:
    for name in _moved(work):
        (work.parent / name).rename(work / "files" / name)
    (work / "moving.json").unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(work: Path, out: Path) -> Iterator[None]:
    """Own the folder `work`, and remove it afterwards."""
    lock = FolderLock(work / "lock")
    if not lock.acquire():
        raise HfspeechError(f"Another export is writing to {out}. Wait for it, or choose another --out.")
    try:
        yield
    finally:
        shutil.rmtree(work / "files", ignore_errors=True)
        for path in set(work.iterdir()) - {lock.path}:
            with contextlib.suppress(OSError):
                path.unlink()
        lock.release_and_remove()


@contextlib.contextmanager
def _new_parents(path: Path) -> Iterator[None]:
    """Make the folders above `path`, and on failure remove those that were made."""
    missing = [parent for parent in path.parents if not parent.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for parent in missing:
            with contextlib.suppress(OSError):  # something else has been put there
                parent.rmdir()
        raise
