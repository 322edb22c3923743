"""Working through the recordings: some at once, resuming, writing the manifest, and counting what was kept."""

import contextlib
import functools
import hashlib
import json
import os
import sqlite3
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import IO

import numpy as np
import soundfile
import xxhash
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from hfspeech.audio import locations
from hfspeech.audio.video import warn_of_track
from hfspeech.errors import HfspeechError, RunError, warn
from hfspeech.files import PathLike, expanded, replacing
from hfspeech.manifests.timed.cues import Cue
from hfspeech.segmenting.books import Books
from hfspeech.segmenting.find_recordings import REJECTS_SUFFIX, SegmentInputs, find_recordings
from hfspeech.segmenting.language_fit import LanguageCheck
from hfspeech.segmenting.listed_turns import rttm_of
from hfspeech.segmenting.long_audio import InputRecording, ManifestRow, Outcome
from hfspeech.segmenting.segment_options import SegmentOptions
from hfspeech.segmenting.segmenter import Segmenter
from hfspeech.text.normalize import wording
from hfspeech.version import __version__
from hfspeech.voices.diarise import Voice
from hfspeech.voices.roster import Roster

HOUR = 3600
_TYPICAL_BYTES_PER_SECOND = 16_000
_QUEUED_PER_WORKER = 8

_WARNINGS = 10  # recordings lost whole that are named as it happens


class ProgressFile(contextlib.AbstractContextManager["ProgressFile"]):
    def __init__(self, manifest: Path, options: SegmentOptions) -> None:
        self._options, self._lock = options, threading.Lock()
        self._path = path = manifest.with_name(f".{manifest.name}.progress")
        try:
            self._database = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS finished (key TEXT PRIMARY KEY, outcome TEXT);"
                "CREATE TABLE IF NOT EXISTS written (digest TEXT PRIMARY KEY);"
                "CREATE TABLE IF NOT EXISTS voices (model TEXT, name TEXT, vector TEXT, PRIMARY KEY (model, name));"
                "COMMIT"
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

    def known_voices(self, model: str) -> dict[str, np.ndarray]:
        """Those of earlier runs with that embedder, whatever their other options."""
        found = self._execute("SELECT json_group_object(name, json(vector)) FROM voices WHERE model = ?", model)
        return {name: np.array(vector) for name, vector in json.loads(found[0] if found else "{}").items()}

    def put_voice(self, model: str, name: str, vector: np.ndarray) -> None:
        self._execute("REPLACE INTO voices VALUES (?, ?, ?)", model, name, json.dumps(vector.tolist()))

    def note_written(self, *paths: Path) -> None:
        for path in paths:
            self._execute("REPLACE INTO written VALUES (?)", _digest(path))

    def require_ours(self, *paths: Path) -> None:
        """A manifest is there to be corrected, and corrections must not be written over."""
        for path in filter(Path.exists, paths):
            if not self._execute("SELECT digest FROM written WHERE digest = ?", _digest(path)):
                remedy = (
                    "To add recordings, segment only the new ones, with another --out: `prepare` takes both "
                    "manifests. To start over, move it away."
                )
                raise HfspeechError(f"{path} exists, and is not as `segment` left it. {remedy}")

    def _key(self, recording: InputRecording) -> str:
        """It changes with the audio, the text, the turns, the options and our version."""
        files = [recording.audio.source, rttm_of(recording), self._options.like, self._options.speaker_model]
        stamps = [locations.stamp(str(expanded(str(file)))) for file in files if file and not isinstance(file, bytes)]
        return xxhash.xxh3_128_hexdigest(ascii([recording, stamps, self._options, __version__]).encode())

    def _execute(self, statement: str, *values: str) -> tuple[str] | None:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise RunError(f"Cannot use {self._path} ({error}). Check the disk, or delete that file.") from None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# Working through the recordings, some at once, with progress in hours of audio.


def outcomes(
    recordings: Sequence[InputRecording], options: SegmentOptions, progress_file: ProgressFile | None = None
) -> Iterator[tuple[InputRecording, Outcome]]:
    """In the order of the recordings. Workers are threads: they share one model, whose work releases the GIL."""
    segmenter, workers = Segmenter(options), options.workers
    hours = [_rough_seconds(recording) / HOUR for recording in recordings]
    bar = Progress(
        TextColumn("Segmenting"),
        BarColumn(),
        TextColumn("{task.completed:,.2f}/{task.total:,.2f} hours"),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, force_jupyter=False),
        redirect_stdout=False,
    )
    task, stopping = bar.add_task("", total=sum(hours)), threading.Event()
    shares = [0.0] * len(recordings)

    def on_progress(index: int, share: float) -> None:
        if stopping.is_set():
            raise CancelledError
        bar.advance(task, (share - shares[index]) * hours[index])
        shares[index] = share

    def work(index: int) -> Outcome:
        recording = recordings[index]
        outcome = progress_file.get(recording) if progress_file else None
        if outcome is None:
            outcome = segmenter(recording, functools.partial(on_progress, index))
            if progress_file:
                progress_file.put(recording, outcome)
        on_progress(index, 1.0)
        return outcome

    @functools.cache
    def roster() -> Roster:
        return Roster(progress_file.known_voices(segmenter.voice_finder.embedder().digest) if progress_file else None)

    def with_names(recording: InputRecording, outcome: Outcome) -> Outcome:
        """In the order of the recordings, and only once for each, so that a name never changes."""
        names = roster().names({own: Voice(np.array(saved[1:]), saved[0]) for own, saved in outcome.voices.items()})
        rows = [
            row | {"speaker": names[row["speaker"]]} if row.get("speaker") in names else row for row in outcome.rows
        ]
        outcome = replace(outcome, rows=rows, voices={})
        if progress_file:
            for name in names.values():
                progress_file.put_voice(segmenter.voice_finder.embedder().digest, name, roster().sums[name])
            progress_file.put(recording, outcome)
        return outcome

    running, language_check, books = deque[Future[Outcome]](), LanguageCheck(), Books(recordings)
    track_choices: set[str] = set()
    with bar, ThreadPoolExecutor(workers) as pool:
        try:
            for index, recording in enumerate(recordings):
                stop = min(index + workers * _QUEUED_PER_WORKER, len(recordings))
                running.extend([pool.submit(work, later) for later in range(index + len(running), stop)])
                outcome = running.popleft().result()
                outcome = with_names(recording, outcome) if outcome.voices else outcome
                language_check.add(recording, outcome)
                for choice in outcome.track_choices.keys() - track_choices:
                    warn_of_track(choice, outcome.track_choices[choice])
                    track_choices.add(choice)
                yield recording, books.settled(recording, outcome)
            language_check.finish()
        finally:
            stopping.set()  # each worker stops at the end of its block
            pool.shutdown(cancel_futures=True)


def _rough_seconds(recording: InputRecording) -> float:
    """Without decoding anything, as it is only for the progress bar."""
    source = recording.audio.source
    if recording.audio.duration is not None:
        return max(recording.audio.duration, 0)
    if isinstance(source, bytes):
        return len(source) / _TYPICAL_BYTES_PER_SECOND
    size = locations.member_size(source) or locations.stamp(source)[0]
    try:
        return min(soundfile.info(source).duration, size) if size else 0.0  # a header may overstate it wildly
    except (soundfile.LibsndfileError, TypeError, UnicodeError):
        return size / _TYPICAL_BYTES_PER_SECOND


# Segmenting into a manifest, with its rejects beside it.


def rejects_path(manifest: PathLike) -> Path:
    return Path(manifest).with_suffix(REJECTS_SUFFIX)


def write_manifest(
    inputs: SegmentInputs,
    out: PathLike,
    options: SegmentOptions,
    on_outcome: Callable[[InputRecording, Outcome], None],
) -> None:
    """Neither file changes until every recording is done."""
    path = expanded(out).absolute()
    if path.suffix != ".jsonl" or path.name.endswith(REJECTS_SUFFIX) or path.is_dir():
        raise HfspeechError(f"--out {out} must be a file whose name ends in .jsonl, such as segments.jsonl.")
    recordings = list(map(_require_a_file, find_recordings(inputs, options)))
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = path.parent.resolve()  # `..` in a path is followed from where the folder really is
    with ProgressFile(path, options) as progress_file:
        progress_file.require_ours(path, rejects_path(path))
        with replacing(path) as new_manifest, replacing(rejects_path(path)) as new_rejects:
            with _open(new_manifest) as manifest, _open(new_rejects) as rejects:
                for recording, outcome in outcomes(recordings, options, progress_file):
                    for row in outcome.rows:
                        _write_line(manifest, {"audio_filepath": _relative(str(recording.audio.source), folder)} | row)
                    for reject in outcome.rejects:
                        _write_line(rejects, reject)
                    on_outcome(recording, outcome)
            progress_file.require_ours(path, rejects_path(path))  # they may have been corrected meanwhile
            progress_file.note_written(new_manifest, new_rejects)


def _require_a_file(recording: InputRecording) -> InputRecording:
    if isinstance(recording.audio.source, bytes):
        raise HfspeechError(
            f"{recording.source} has its audio embedded, and a manifest can only point to files. "
            "In Python, hfspeech.segment(dataset) without `out` gives a dataset that holds the cut audio."
        )
    return recording


def _relative(source: str, folder: Path) -> str:
    audio = Path(source).parent.resolve() / Path(source).name
    try:
        return Path(os.path.relpath(audio, folder)).as_posix()
    except ValueError:  # on another Windows drive
        return audio.as_posix()


def _open(path: Path) -> IO[str]:
    return path.open("w", encoding="utf-8", errors="replace", newline="\n")


def _write_line(file: IO[str], record: ManifestRow) -> None:
    file.write(json.dumps(record, ensure_ascii=False) + "\n")


# What a run kept of its audio and its text.


@dataclass
class Totals:
    recordings: int = 0
    rows: int = 0
    seconds_in: float = 0.0
    seconds_kept: float = 0.0
    letters_in: int = 0
    letters_kept: int = 0


@dataclass
class SpeakerTotals:
    rows: int = 0
    seconds: float = 0.0
    longest: float = 0.0  # the seconds of the row to listen to
    example: str = ""  # and where it is


@dataclass
class SegmentSummary:
    totals: dict[str, Totals] = field(default_factory=dict)  # by the kind of text that came with the audio
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # each reason's first case
    seconds_lost: Counter[str] = field(default_factory=Counter)  # by reason
    speakers: dict[str, SpeakerTotals] = field(default_factory=dict)
    unlabelled_rows: int = 0
    _failures: int = 0
    _books: set[str] = field(default_factory=set)

    @property
    def rows(self) -> int:
        return sum(totals.rows for totals in self.totals.values())

    def add(self, recording: InputRecording, outcome: Outcome) -> None:
        kind = "unusable" if recording.fault else "timed" if recording.cues else "untimed" if recording.text else "none"
        totals = self.totals.setdefault(kind, Totals())
        totals.recordings += 1
        totals.rows += len(outcome.rows)
        totals.seconds_in += outcome.seconds
        totals.seconds_kept += sum(row["duration"] for row in outcome.rows)
        totals.letters_kept += sum(len(wording(row["text"])) for row in outcome.rows)
        totals.letters_in += sum(len(wording(cue.text)) for _, cue in recording.cues if isinstance(cue, Cue))
        if recording.text not in self._books:
            totals.letters_in += len(wording(recording.text))
        if recording.shares_text:
            self._books.add(recording.text)
        self.unlabelled_rows += sum(not row["text"] for row in outcome.rows)
        for row in (row for row in outcome.rows if "speaker" in row):
            own = self.speakers.setdefault(row["speaker"], SpeakerTotals())
            own.rows, own.seconds = own.rows + 1, own.seconds + row["duration"]
            if row["duration"] > own.longest:
                own.longest, own.example = row["duration"], f"{recording.id} at {timedelta(seconds=int(row['offset']))}"
        for reject in outcome.rejects:
            self.reasons[reject["reason"]] += 1
            self.seconds_lost[reject["reason"]] += reject.get("duration", 0)
            self.examples.setdefault(reject["reason"], f"{reject['source']}: {reject['detail']}")
        self._failures += bool(outcome.failure)
        if outcome.failure and self._failures <= _WARNINGS:
            warn(f"Kept nothing of {recording.id}: {outcome.failure.rstrip('.')}.")
