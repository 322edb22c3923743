"""From what the user named (files, folders, manifests, datasets) to recordings."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from hfspeech.errors import HfspeechError, ManifestError, warn
from hfspeech.files import PathLike
from hfspeech.manifests.discover import find_splits
from hfspeech.manifests.reading import read_options
from hfspeech.manifests.timed import reading as timed
from hfspeech.recordings import folders
from hfspeech.recordings.listed import listed_recordings
from hfspeech.recordings.options import Options
from hfspeech.recordings.recording import Recording

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

Input: TypeAlias = "PathLike | Dataset | IterableDataset"
Inputs: TypeAlias = "Input | Sequence[Input] | Mapping[str, Input]"

REJECTS_SUFFIX = ".rejects.jsonl"
_LISTS = (".jsonl", ".json", ".gz", ".csv", ".tsv", ".psv", ".txt", ".list", ".parquet", ".scp")


def find_recordings(inputs: Inputs, options: Options) -> Iterator[Recording]:
    """In order, each with an id of its own."""
    if not isinstance(inputs, list | tuple):
        inputs = [inputs]
    if not inputs:
        raise HfspeechError("No recording was given. Pass at least one file or folder.")
    finder, copies = _Finder(options), Counter[str]()
    for recording in (recording for source in inputs for recording in finder.recordings(source)):
        copies[recording.id] += 1
        yield (
            recording if copies[recording.id] == 1 else replace(recording, id=f"{recording.id}#{copies[recording.id]}")
        )


class _Finder:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._listing = functools.cache(lambda folder: sorted(folder.iterdir()))
        self._named: set[Path] = set()  # `talk.*` names a recording twice

    def recordings(self, source: Inputs) -> Iterable[Recording]:
        if isinstance(source, str | os.PathLike):
            path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 - a link's own folder is meant
            if path.is_dir():
                return self._in_folder(path)
            if path.is_file() and (found := self._of_file(path)) is not None:
                return found
        return _in_manifests(source)

    def _of_file(self, path: Path) -> Iterable[Recording] | None:
        """None for a manifest."""
        is_timed = timed.is_timed(path)
        if not (is_timed or folders.is_audio(path) or folders.is_untimed(path)):
            return None
        stem = timed.recording_stems(path)[-1]
        texts, _ = folders.pair([other for other in self._listing(path.parent) if other.name.startswith(stem)])
        audio = path if folders.is_audio(path) else next((key for key in texts if path in texts[key]), None)
        if audio is None:
            return folders.from_files({}, [path], path.parent, None) if is_timed else None
        if audio in self._named:
            return []
        self._named.add(audio)
        chosen = texts[audio] if audio == path else [path]
        return folders.from_files({audio: chosen}, [], path.parent, self._options.language)

    def _in_folder(self, folder: Path) -> Iterable[Recording]:
        files = _without_earlier_results(folders.files_under(folder))
        texts, unpaired = folders.pair(files)
        has_own_texts = any(texts.values()) or any(map(timed.is_timed, unpaired))
        if not has_own_texts and any(path.suffix.lower() in _LISTS for path in files):
            try:
                return _in_manifests(folder, allowed=files)
            except ManifestError as error:
                if not texts:
                    raise
                if len(unpaired) == 1 and not self._options.transcribe:
                    warn(f"Taking {unpaired[0].name} as the text of all the audio in {folder}.")
                    return folders.chapters([*texts], unpaired[0], folder)
                warn(f"Taking the audio in {folder} as having no text. {error}")
        if not texts and not has_own_texts:
            raise ManifestError(f"Found no audio in {folder}. Check the path.")
        return folders.from_files(texts, unpaired, folder, self._options.language)


def _without_earlier_results(files: list[Path]) -> list[Path]:
    """A manifest that we wrote into the folder is not its input the next time."""
    rejects = {path for path in files if path.name.endswith(REJECTS_SUFFIX)}
    ours = rejects | {path.with_name(path.name.removesuffix(REJECTS_SUFFIX) + ".jsonl") for path in rejects}
    return [path for path in files if path not in ours]


def _in_manifests(source: Inputs, allowed: Sequence[Path] | None = None) -> Iterator[Recording]:
    """Raises at once if there is no manifest; the rows are read later."""
    splits = find_splits(source, read_options(None, None, None, None))
    paths = [path for found in splits.values() for path in found if isinstance(path, Path) and path.is_file()]
    if allowed is not None and not set(paths) <= set(allowed):
        raise ManifestError("Its only manifest is an earlier result of `segment`.")
    return (
        replace(recording, labels={**recording.labels, "split": split}) if [*splits] != ["train"] else recording
        for split, manifests in splits.items()
        for recording in listed_recordings(manifests)
    )
