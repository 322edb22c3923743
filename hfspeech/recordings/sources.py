"""From what the user named (files, folders, manifests, datasets) to recordings."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import HfspeechError, ManifestError, RowError, warn
from hfspeech.files import PathLike, absolute
from hfspeech.manifests import companions, split_names, trees
from hfspeech.manifests.companions import TEXT_SUFFIXES, Companions
from hfspeech.manifests.discover import find_splits
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.split_column import UNASSIGNED
from hfspeech.manifests.timed import reading as timed
from hfspeech.recordings import folders
from hfspeech.recordings.listed import listed_recordings
from hfspeech.recordings.options import SegmentOptions
from hfspeech.recordings.recording import InputRecording
from hfspeech.splits import is_held_out

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

SegmentInput: TypeAlias = "PathLike | Dataset | IterableDataset"
SegmentInputs: TypeAlias = "SegmentInput | Sequence[SegmentInput] | Mapping[str, SegmentInput]"

REJECTS_SUFFIX = ".rejects.jsonl"
_LISTS = (".jsonl", ".json", ".gz", ".csv", ".tsv", ".psv", ".txt", ".list", ".parquet", ".scp")


def find_recordings(inputs: SegmentInputs, options: SegmentOptions) -> Iterator[InputRecording]:
    """Loose recordings, then the rows of manifests. Each has an id of its own."""
    if isinstance(inputs, list | tuple) and not inputs:
        raise HfspeechError("No recording was given. Pass at least one file or folder.")
    copies = Counter[str]()
    found = list(
        _in_manifests(inputs) if isinstance(inputs, Mapping) else _RecordingFinder(inputs, options).recordings()
    )
    has_splits = any("split" in recording.labels for recording in found)
    for recording in found:
        if has_splits and "split" not in recording.labels:  # `prepare` looks for the field in the first rows only
            recording = replace(recording, labels={**recording.labels, "split": "train"})
        if isinstance(audio := recording.audio.source, str) and trees.printable(audio) != audio:
            fault = RowError("bad_record", "the audio's path is not UTF-8. Rename it")
            recording = InputRecording.broken(recording.id, recording.source, fault)
        copies[recording.id] += 1
        count = copies[recording.id]
        yield recording if count == 1 else replace(recording, id=f"{recording.id}#{count}")


class _RecordingFinder:
    def __init__(self, inputs: SegmentInputs, options: SegmentOptions) -> None:
        self._options = options
        self._inputs = [
            (source, _path(source)) for source in (inputs if isinstance(inputs, list | tuple) else [inputs])
        ]
        self._named = {path for _, path in self._inputs}
        self._groups_in = functools.cache(_groups_by_file)
        self._taken: set[Path] = set()  # `talk.*` names a recording several times

    def recordings(self) -> Iterator[InputRecording]:
        loose: list[InputRecording] = []
        tops: list[str] = []
        manifests = []
        for source, path in self._inputs:
            found = (self._in_folder if path.is_dir() else self._of_file)(path) if path else None
            if path is None or found is None:
                manifests.append(source)
            else:
                loose += found
                tops += [path.name if path.is_dir() else ""] * (len(loose) - len(tops))
        yield from folders.best_described(_with_splits(loose, tops, "train") if len(self._inputs) > 1 else loose)
        if manifests:  # together, as their names then tell their splits
            yield from _in_manifests(manifests)

    def _of_file(self, path: Path) -> Iterable[InputRecording] | None:
        """None for a manifest."""
        is_timed = timed.is_timed(path)
        if not (is_timed or (path.is_file() and path.suffix.lower() in (*AUDIO_SUFFIXES, *TEXT_SUFFIXES))):
            return None
        group = self._groups_in(path.parent).get(path)
        if group is None or not group.audio:
            return folders.from_group(Companions(timed=[path]), path.parent, None) if is_timed else None
        if group.audio[0] in self._taken:
            return []
        self._taken.add(group.audio[0])
        language = self._options.language
        named = Companions(*([file for file in files if file in self._named] for files in astuple(group)))
        if not named.audio:
            named = replace(named, audio=group.audio[:1])
        elif not folders.has_text(named.without_translations(language)):
            named = replace(group, audio=named.audio)
        return folders.from_group(named, path.parent, language)

    def _in_folder(self, folder: Path) -> Iterable[InputRecording]:
        listings = list(trees.walk(folder))
        files = _without_earlier_results([parent / name for parent, names in listings for name in names])
        groups = [group for listing in listings for group in companions.by_stem(*listing).values()]
        with_audio = [group for group in groups if group.audio]
        has_own_texts = any((group.audio and group.texts) or group.timed_texts() for group in groups)
        if not has_own_texts and any(path.suffix.lower() in _LISTS for path in files):
            try:
                return _in_manifests(folder, allowed=files)
            except ManifestError as error:
                if not with_audio:
                    raise
                books = [path for group in groups for path in group.texts]
                if len(books) == 1 and not self._options.transcribe:
                    warn(f"Taking {books[0].name} as the text of all the audio in {folder}.")
                    return folders.chapters(with_audio, books[0], folder)
                warn(f"Taking the audio in {folder} as having no text. {error}")
        if not with_audio and not has_own_texts:
            raise ManifestError(f"Found no audio in {folder}. Check the path.")
        found = [one for group in groups for one in folders.from_group(group, folder, self._options.language)]
        tops = [recording.id.partition("/")[0] if "/" in recording.id else "" for recording in found]
        return _with_splits(found, tops, UNASSIGNED)


def _groups_by_file(folder: Path) -> dict[Path, Companions]:
    """With hidden files, as the user may name one."""
    groups = companions.by_stem(folder, sorted(path.name for path in folder.iterdir())).values()
    return {file: group for group in groups for file in group.files}


def _path(source: object) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    return absolute(source)


def _with_splits(recordings: list[InputRecording], tops: list[str], other: str) -> list[InputRecording]:
    """Recordings whose top folders are such as `train` and `test` keep their split. Any beside those get `other`."""
    splits = {top: split_names.split_in(top) for top in tops if split_names.begins_as_split(top)}
    has_both_kinds = len(set(map(is_held_out, splits))) == 2
    if not has_both_kinds and splits.keys() != set(tops):
        return recordings
    return [
        replace(recording, labels={"split": splits.get(top, other), **recording.labels})
        for recording, top in zip(recordings, tops, strict=True)
    ]


def _without_earlier_results(files: list[Path]) -> list[Path]:
    """A manifest that we wrote into the folder is not its input the next time."""
    rejects = {path for path in files if path.name.endswith(REJECTS_SUFFIX)}
    ours = rejects | {path.with_name(path.name.removesuffix(REJECTS_SUFFIX) + ".jsonl") for path in rejects}
    return [path for path in files if path not in ours]


def _in_manifests(source: SegmentInputs, allowed: Sequence[Path] | None = None) -> Iterator[InputRecording]:
    """Raises at once if there is no manifest; the rows are read later."""
    # Without the need for text, any folder of audio would count as a manifest.
    splits = find_splits(source, ReadOptions(needs_text=allowed is not None, has_flags=False))
    found = (manifest for manifests in splits.values() for manifest in manifests)
    paths = {manifest if isinstance(manifest, Path) else manifest.manifest.path for manifest in found}
    if allowed is not None and not set(filter(Path.is_file, paths)) <= set(allowed):
        raise ManifestError("Its only manifest is an earlier result of `segment`.")
    return (
        replace(recording, labels={**recording.labels, "split": split}) if [*splits] != ["train"] else recording
        for split, manifests in splits.items()
        for recording in listed_recordings(manifests)
    )
