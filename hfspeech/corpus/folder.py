"""Owning an output folder. All is built in `.work/`, and published so that the folder is whole or does not load.

Only the files that the folder's summary lists are ours to replace or remove.
"""

import contextlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from hfspeech.corpus import card
from hfspeech.corpus.lock import FolderLock
from hfspeech.corpus.summary import CARD, GENERATOR, JOURNAL, SUMMARY, Summary, read_ours
from hfspeech.errors import HfspeechError
from hfspeech.features import codec_files
from hfspeech.files import PathLike, expanded, read_json, read_text, write_json, write_text
from hfspeech.version import check_format_version

PROCESSOR_FILES = (
    *("vocab.txt", "tones.txt", "spm.model", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "normalizer.json", "cmvn.json", "speaker_cmvn.json", "processor_config.json"),
    *("model_config.json", "spm_char.model"),
    *codec_files.COPIES,
)
OTHER_FILES = ("recipe.yaml", "rejects.jsonl", "exclude.txt", "report.html", "durations.png", "sides.arrow")

# Without a card, load_dataset takes any lone shard or text file for a corpus. This one sends it nowhere.
_UNFINISHED_CARD = """---
configs:
- config_name: default
  data_files: .work/unfinished
---
hfspeech was stopped while publishing this corpus. Run the same command again to finish it.
"""
_PUBLISHED_LAST = (SUMMARY, CARD)  # until then, the old summary tells which files are ours


def _summary(folder: Path) -> Summary | None:
    return read_ours(folder / SUMMARY)


def _is_being_published(folder: Path) -> bool:
    return (folder / CARD).is_file() and b"data_files: .work/unfinished" in (folder / CARD).read_bytes()


def _lies_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def finished_summary(folder: PathLike) -> Summary:
    """The summary of a whole corpus, whose `files` all lie inside it."""
    path = Path(folder)
    summary = _summary(path)
    if summary is None or _is_being_published(path):
        if any(path.glob(".work/run-*")):
            raise HfspeechError(f"{folder} is unfinished. Run the same `hfspeech prepare` command again first.")
        raise HfspeechError(f"{folder} is not a corpus: it has no summary.json from `hfspeech prepare`.")
    check_format_version(summary.get("format_version"), f"The corpus {folder}")
    if (read_ours(path / JOURNAL) or {}).get("breaks") == summary["build"]:
        raise HfspeechError(
            f"{folder} was downloaded during a push, and holds shards of two corpora. Download it to a new folder once "
            "that push has been finished."
        )
    for name in summary["files"]:
        if not _lies_inside(name) or not (path / name).is_file():
            raise HfspeechError(f"{folder} is unfinished: it lacks {name}. Run `hfspeech prepare` again.")
    return summary


def read_rejects(folder: Path) -> Iterator[dict[str, str]]:
    """Nothing for a copy from the Hub, which has only their counts."""
    if (folder / "rejects.jsonl").exists():
        with (folder / "rejects.jsonl").open(encoding="utf-8", newline="\n") as lines:
            yield from map(json.loads, lines)


class Workspace(contextlib.AbstractContextManager["Workspace"]):
    def __init__(self, out: PathLike) -> None:
        self.out = expanded(out).absolute()
        self._work = self.out / ".work"
        self.plan = self._work / "plan"
        self._lock = FolderLock(self._work / "hfspeech.lock")

    def __enter__(self) -> "Workspace":
        if self.out.exists() and not (self.out.is_dir() and self._is_ours()):
            raise HfspeechError(
                f"{self.out} holds files that are not an hfspeech corpus, and is never overwritten. "
                "Choose a new or empty folder for --out."
            )
        self._created = not self.out.exists()
        try:
            if not self._lock.acquire(seconds=2):  # a killed run's workers take a moment to follow it
                raise HfspeechError(f"Another run is writing to {self.out}. Wait for it, or choose another --out.")
            (self._work / GENERATOR).touch()
        except OSError as error:
            raise HfspeechError(f"Cannot write to {self.out}: {error.strerror}. Choose another --out.") from None
        shutil.rmtree(self.plan, ignore_errors=True)
        self.plan.mkdir()
        if _is_being_published(self.out):  # finish what a killed run began
            for staged in list(self._work.glob("run-*/staged")):
                self.publish(staged.parent)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.plan, ignore_errors=True)
        if any(self._work.glob("run-*")):  # there is something to resume
            self._lock.release()
            return
        (self._work / GENERATOR).unlink(missing_ok=True)
        self._lock.release_and_remove()
        if self._created:
            with contextlib.suppress(OSError):  # it holds a corpus, or something else was put there
                self.out.rmdir()

    def _is_ours(self) -> bool:
        if set(self._work.glob("*")) - {self._lock.path} and not (self._work / GENERATOR).exists():
            return False
        is_empty = all(path == self._work for path in self.out.iterdir())
        return is_empty or _summary(self.out) is not None or _is_being_published(self.out)

    def previous(self) -> Summary | None:
        """The corpus that is here now."""
        summary = None if _is_being_published(self.out) else _summary(self.out)
        if summary:
            check_format_version(summary.get("format_version"), f"The corpus {self.out}")
        return summary

    def _own_files(self) -> set[str]:
        listed = set(filter(_lies_inside, (_summary(self.out) or {}).get("files", ())))
        return listed | {"README.md"} if _is_being_published(self.out) else listed

    def check_inputs(self, inputs: Iterable[Path]) -> None:
        """Refuse to replace a file that the run reads its rows from."""
        own = {(self.out / name).resolve() for name in self._own_files()}
        if replaced := own.intersection(path.resolve() for path in inputs):
            raise HfspeechError(f"{min(replaced)} is an input, and --out would replace it. Choose another --out.")

    def check_room(self, names: Iterable[str]) -> None:
        """Refuse if files that are not ours lie where these must go, or would be loaded with these shards."""
        paths, own = [self.out / name for name in names], {self.out / name for name in self._own_files()}
        folders = {folder for path in paths for folder in path.parents if self.out in folder.parents}
        loaded = [path for folder in folders if folder.parent != self.out for path in folder.glob("*.parquet")]
        foreign = [path for path in {*paths, *loaded} - own if path.exists() or path.is_symlink()]
        foreign += [folder for folder in folders if folder.is_symlink() or folder.is_file()]
        if foreign:
            raise HfspeechError(
                f"{min(foreign)} is in the way, and hfspeech did not make it. Move it, and run the command again."
            )

    def run_folder(self, key: str) -> Path:
        """Where work under this key is kept, with the corpus's new files in `corpus`. Any other work is stale."""
        folder = self._work / f"run-{key}"
        self.discard_runs(but=folder)
        (folder / "corpus").mkdir(parents=True, exist_ok=True)
        return folder

    def discard_runs(self, but: Path | None = None) -> None:
        for folder in self._work.glob("run-*"):
            if folder != but:
                # Renamed first, so that a half-deleted run is never taken for one to resume.
                shutil.rmtree(folder.rename(self.plan / folder.name), ignore_errors=True)

    @contextlib.contextmanager
    def discarding_on_error(self) -> Iterator[None]:
        """For a failure that the same command would meet again, so that there is nothing to resume."""
        try:
            yield
        except HfspeechError:
            self.discard_runs()
            raise

    def publish(self, run: Path) -> Summary:
        """Move a staged run's files into place, and return its summary. If interrupted, it can be called again."""
        summary, staged = read_json(run / "staged"), run / "corpus"
        if (staged / "README.md").exists():
            if not _is_being_published(self.out):
                self.check_room(summary["files"])
            self._carry_over_edits(run)
            write_text(run / "unfinished", _UNFINISHED_CARD)
            (run / "unfinished").replace(self.out / "README.md")
            for name in self._own_files() - set(summary["files"]):
                self._remove(name)
            for name in [*(name for name in summary["files"] if name not in _PUBLISHED_LAST), *_PUBLISHED_LAST]:
                if (staged / name).exists():
                    (self.out / name).parent.mkdir(parents=True, exist_ok=True)
                    (staged / name).replace(self.out / name)
        self.discard_runs()
        return summary

    def _carry_over_edits(self, run: Path) -> None:
        """Put what a person wrote in the folder's card into the staged one, at the last moment."""
        staged, generated = run / "corpus" / CARD, run / "generated-card"
        if _is_being_published(self.out):  # that was done, but the placeholder may have been written in since
            text = read_text(staged)
            known = {*_UNFINISHED_CARD.splitlines(), *text.splitlines()}
            if added := [line for line in read_text(self.out / CARD).splitlines() if line not in known]:
                write_text(staged, "\n".join([text, *added, ""]))
            return
        if not generated.exists():
            write_text(generated, read_text(staged))
        write_text(staged, card.with_edits(read_text(generated), self.out))

    def _remove(self, name: str) -> None:
        (self.out / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it holds more
            for folder in Path(name).parents[:-1]:
                (self.out / folder).rmdir()


def is_staged(run: Path) -> bool:
    return (run / "staged").exists()


def mark_staged(run: Path, summary: Summary) -> None:
    """Record that all the run's files are written, so that only publishing is left."""
    write_json(run / "staged", summary)
