"""The corrections file, as one that other tabs, other servers and a text editor may change at any time."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hfspeech.corrections import Correction, by_id, read_corrections, write_corrections
from hfspeech.errors import HfspeechError
from hfspeech.files import read_bytes
from hfspeech.lock import FolderLock
from hfspeech.reviewing.source_rows import SourceRow

Edit = dict[str, Any]
UNEDITED: Edit = {"text": None, "speaker": None, "offset": None, "duration": None, "drop": False}
_LOCK_SECONDS = 5


class ConflictError(HfspeechError):
    """The page would replace something that it has not seen."""


class Lines:
    """The file at one moment."""

    def __init__(self, corrections: list[Correction]) -> None:
        self.corrections = corrections
        self._by_id = by_id(corrections)

    def _with_id_of(self, row: SourceRow) -> list[Correction]:
        splits = (row.split,) if row.shares_id else (row.split, None)
        return [line for line in self._by_id.get(row.id, ()) if line.split in splits]

    def of(self, row: SourceRow) -> list[Correction]:
        return [line for line in self._with_id_of(row) if line.is_for(row.text)]

    def outdated(self, row: SourceRow) -> list[Correction]:
        """Those made for another text. They may be of another input's row, so they are never changed."""
        return [line for line in self._with_id_of(row) if not line.is_for(row.text)]

    def edit(self, row: SourceRow) -> Edit:
        edit = dict(UNEDITED)
        for line in self.of(row):
            edit |= {name: getattr(line, name) for name in UNEDITED if getattr(line, name) is not UNEDITED[name]}
        return edit


class Edits:
    """Nothing is held that is not on disk: each change reads the file, and writes it again, under a lock."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # replacing a link would part it from its file
        self._threads = threading.RLock()
        self._parsed = b"", Lines([])
        try:
            self.read()
        except HfspeechError as error:
            raise HfspeechError(f"{error} --out must be a corrections file, or a new one.") from None

    def read(self) -> Lines:
        with self._threads:
            content = read_bytes(self.path) if self.path.exists() else b""
            if content != self._parsed[0]:
                self._parsed = content, Lines(read_corrections(self.path) if content else [])
            return self._parsed[1]

    def require_writable(self) -> None:
        with self._locked():
            pass

    def change(self, row: SourceRow, changes: Mapping[str, Any], seen: Mapping[str, Any]) -> None:
        """Set these fields, unless one of them is no longer as it was `seen`."""
        with self._locked():
            lines = self.read()
            now, own = lines.edit(row), lines.of(row)
            for name, value in changes.items():
                if now[name] not in (value, seen.get(name, UNEDITED[name])):
                    shown = "the source's" if now[name] is None else f"“{now[name]}”"
                    raise ConflictError(f"The {name} was changed elsewhere, to {shown}. Do it again to replace that.")
            split = row.split if row.shares_id or any(line.split for line in own) else None
            edit = now | dict(changes)
            # Even a line that changes nothing spares its row a drop that was made for another text.
            is_needed = edit != UNEDITED or any(line.drop for line in lines.outdated(row))
            new = [Correction(row.id, split, row.text, **edit)] if is_needed else []
            written = [*(line for line in lines.corrections if line not in own), *new]
            write_corrections(self.path, written)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        lock = FolderLock(self.path.with_name(f".{self.path.name}.lock"))
        try:
            with self._threads:
                if not lock.acquire(_LOCK_SECONDS):
                    raise HfspeechError(f"Another `hfspeech review` is holding {self.path.name}. Try again.")
                try:
                    yield
                finally:
                    lock.release_and_remove()
        except OSError as error:
            raise HfspeechError(
                f"Cannot write {self.path}: {error.strerror}. Mend that, or pass another --out."
            ) from None
