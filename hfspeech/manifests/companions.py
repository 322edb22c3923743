"""Which files of a tree go together: a recording, and the transcripts, TextGrids and timed text of its name."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.manifests import alignments, trees
from hfspeech.manifests.timed import reading as timed

TEXT_SUFFIXES = (".lab", ".txt")
GRID_SUFFIXES = tuple(dict.fromkeys(map(str.lower, alignments.SUFFIXES)))

_KINDS = {
    **dict.fromkeys(timed.SUFFIXES, "timed"),
    **dict.fromkeys(AUDIO_SUFFIXES, "audio"),
    **dict.fromkeys(TEXT_SUFFIXES, "texts"),
    **dict.fromkeys(GRID_SUFFIXES, "grids"),
}
_RANKS = {suffix: rank for rank, suffix in enumerate((*AUDIO_SUFFIXES, *TEXT_SUFFIXES, *GRID_SUFFIXES))}


@dataclass
class Group:
    """Each list has the best first."""

    audio: list[Path] = field(default_factory=list)
    texts: list[Path] = field(default_factory=list)
    grids: list[Path] = field(default_factory=list)
    timed: list[Path] = field(default_factory=list)  # by their suffixes alone


def groups(path: Path) -> Iterator[Group]:
    """All those under a folder, or the one that a file is in."""
    if not path.is_dir():
        yield _by_stem(path.parent, trees.file_names(path.parent))[path.stem]
        return
    for folder, names in trees.walk(path):
        yield from _by_stem(folder, names).values()


def _by_stem(folder: Path, names: list[str]) -> dict[str, Group]:
    parts = [(name, stem, f".{suffix.lower()}") for name in names for stem, _, suffix in [name.rpartition(".")] if stem]
    recordings = {stem for _, stem, suffix in parts if _KINDS.get(suffix) == "audio"}
    found: dict[str, Group] = defaultdict(Group)
    for name, stem, suffix in parts:
        if kind := _KINDS.get(suffix):
            if kind == "timed":  # talk.en.vtt
                stem = next(filter(recordings.__contains__, timed.recording_stems(Path(name))), stem)
            files = getattr(found[stem], kind)
            files.insert(0, folder / name)
            if len(files) > 1:
                files.sort(key=lambda file: _RANKS.get(file.suffix.lower(), 0))
    return found


def loose_timed_text(root: Path) -> Iterator[Path]:
    """That which has no recording of its name beside it, and every STM file, as each line names its own."""
    for folder, names in trees.walk(root):
        if any(name.lower().endswith(timed.SUFFIXES) for name in names):
            for group in _by_stem(folder, names).values():
                loose = [path for path in group.timed if not group.audio or path.suffix.lower() == ".stm"]
                if path := timed.first_timed(loose):
                    yield path
