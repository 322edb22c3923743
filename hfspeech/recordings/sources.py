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
from hfspeech.manifests import split_names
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
    """Loose recordings, then the rows of manifests. Each has an id of its own."""
    if isinstance(inputs, list | tuple) and not inputs:
        raise HfspeechError("No recording was given. Pass at least one file or folder.")
    copies = Counter[str]()
    for recording in _in_manifests(inputs) if isinstance(inputs, Mapping) else _Finder(options).recordings(inputs):
        copies[recording.id] += 1
        count = copies[recording.id]
        yield recording if count == 1 else replace(recording, id=f"{recording.id}#{count}")


class _Finder:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._listing = functools.cache(lambda folder: sorted(folder.iterdir()))
        self._named: set[Path] = set()  # `talk.*` names a recording twice

    def recordings(self, inputs: Inputs) -> Iterator[Recording]:
        manifests = []
        for source in inputs if isinstance(inputs, list | tuple) else [inputs]:
            found = self._at(source) if isinstance(source, str | os.PathLike) else None
            if found is None:
                manifests.append(source)
            else:
                yield from found
        if manifests:  # together, as their names then tell their splits
            yield from _in_manifests(manifests)

    def _at(self, source: PathLike) -> Iterable[Recording] | None:
        path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 - a link's own folder is the one meant
        if path.is_dir():
            return self._in_folder(path)
        return self._of_file(path) if path.is_file() else None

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
        return _with_splits(list(folders.from_files(texts, unpaired, folder, self._options.language)))


def _with_splits(recordings: list[Recording]) -> list[Recording]:
    """Recordings in folders such as `train/` and `test/` keep their split."""
    tops = [recording.id.partition("/")[0] if "/" in recording.id else "" for recording in recordings]
    if not all(map(split_names.begins_as_split, tops)):
        return recordings
    return [
        replace(recording, labels={"split": split_names.split_in(top)})
        for recording, top in zip(recordings, tops, strict=True)
    ]


def _without_earlier_results(files: list[Path]) -> list[Path]:
    """A manifest that we wrote into the folder is not its input the next time."""
    rejects = {path for path in files if path.name.endswith(REJECTS_SUFFIX)}
    ours = rejects | {path.with_name(path.name.removesuffix(REJECTS_SUFFIX) + ".jsonl") for path in rejects}
    return [path for path in files if path not in ours]


def _in_manifests(source: Inputs, allowed: Sequence[Path] | None = None) -> Iterator[Recording]:
    """Raises at once if there is no manifest; the rows are read later."""
    splits = find_splits(source, read_options(None, None, None, None))
    found = (manifest for manifests in splits.values() for manifest in manifests)
    paths = {manifest if isinstance(manifest, Path) else manifest.manifest.path for manifest in found}
    if allowed is not None and not set(filter(Path.is_file, paths)) <= set(allowed):
        raise ManifestError("Its only manifest is an earlier result of `segment`.")
    return (
        replace(recording, labels={**recording.labels, "split": split}) if [*splits] != ["train"] else recording
        for split, manifests in splits.items()
        for recording in listed_recordings(manifests)
    )
