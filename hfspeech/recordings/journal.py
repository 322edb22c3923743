"""The finished recordings of a manifest, kept in a hidden file beside it so that another run need not redo them."""

import contextlib
import hashlib
import json
import sqlite3
import threading
from pathlib import Path

import xxhash

from hfspeech.audio import locations
from hfspeech.errors import HfspeechError, RunError
from hfspeech.recordings.options import SegmentOptions
from hfspeech.recordings.recording import InputRecording, Outcome
from hfspeech.version import __version__


class ProgressFile(contextlib.AbstractContextManager["ProgressFile"]):
    def __init__(self, manifest: Path, options: SegmentOptions) -> None:
        self._options, self._lock = options, threading.Lock()
        self._path = path = manifest.with_name(f".{manifest.name}.progress")
        try:
            self._database = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS finished (key TEXT PRIMARY KEY, outcome TEXT);"
                "CREATE TABLE IF NOT EXISTS written (digest TEXT PRIMARY KEY); COMMIT"
            )
        except sqlite3.Error as error:
            remedy = "If no other run is writing this manifest, delete that file or choose another --out."
            raise HfspeechError(f"Cannot use {path} ({error}). {remedy}") from None

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def get(self, recording: InputRecording) -> Outcome | None:
        found = self._execute("SELECT outcome FROM finished WHERE key = ?", self._key(recording))
        return Outcome(**json.loads(found[0])) if found else None

    def put(self, recording: InputRecording, outcome: Outcome) -> None:
        if not outcome.failure:  # its cause may be gone by the next run
            self._execute("REPLACE INTO finished VALUES (?, ?)", self._key(recording), json.dumps(vars(outcome)))

    def note_written(self, *paths: Path) -> None:
        for path in paths:
            self._execute("REPLACE INTO written VALUES (?)", _digest(path))

    def require_ours(self, *paths: Path) -> None:
        """A manifest is there to be corrected, and corrections must not be written over."""
        for path in filter(Path.exists, paths):
            if not self._execute("SELECT digest FROM written WHERE digest = ?", _digest(path)):
                remedy = "Move it away, or choose another --out."
                raise HfspeechError(f"{path} exists, and is not as `segment` left it. {remedy}")

    def _key(self, recording: InputRecording) -> str:
        """It changes with the audio, the text, the options and our version."""
        stamp = locations.stamp(str(recording.audio.source))
        return xxhash.xxh3_128_hexdigest(ascii([recording, stamp, self._options, __version__]).encode())

    def _execute(self, statement: str, *values: str) -> tuple[str] | None:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise RunError(f"Cannot use {self._path} ({error}). Check the disk, or delete that file.") from None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
