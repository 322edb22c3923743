"""Segmenting into a manifest, with its rejects beside it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, expanded, replacing
from hfspeech.recordings.journal import ProgressFile
from hfspeech.recordings.options import SegmentOptions
from hfspeech.recordings.recording import InputRecording, ManifestRow, Outcome
from hfspeech.recordings.running import outcomes
from hfspeech.recordings.sources import REJECTS_SUFFIX, SegmentInputs, find_recordings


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
