"""Owning an output folder: all is built in `.work/`, and published so that the folder is whole or does not load."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, read_json, write_text
from hfspeech.version import check_format_version

Summary = dict[str, Any]

GENERATOR = "hfspeech"
PROCESSOR_FILES = (
    *("vocab.txt", "tones.txt", "spm.model", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "normalizer.json", "cmvn.json", "speaker_cmvn.json", "processor_config.json"),
)
OTHER_FILES = ("recipe.yaml", "rejects.jsonl", "exclude.txt", "report.html", "durations.png")

# Without a card, load_dataset takes any lone shard or text file for a corpus. This one sends it nowhere.
_UNFINISHED_CARD = """---
configs:
- config_name: default
  data_files: .work/unfinished
---
hfspeech was stopped while publishing this corpus. Run the same command again to finish it.
"""


def _summary(folder: Path) -> Summary | None:
    with contextlib.suppress(HfspeechError):
        summary = read_json(folder / "summary.json")
        return summary if isinstance(summary, dict) and summary.get("generator") == GENERATOR else None
    return None


def _is_being_published(folder: Path) -> bool:
    card = folder / "README.md"
    return card.is_file() and card.read_bytes() == _UNFINISHED_CARD.encode()


def finished_summary(folder: PathLike) -> Summary:
    """The summary of a whole corpus, whose `files` all lie inside it."""
    path = Path(folder)
    summary = _summary(path)
    if summary is None or _is_being_published(path):
        if (path / ".work").is_dir():
            raise HfspeechError(f"{folder} is unfinished. Run the same `hfspeech prepare` command again first.")
        raise HfspeechError(f"{folder} is not a corpus: it has no summary.json from `hfspeech prepare`.")
    check_format_version(summary.get("format_version"), f"The corpus {folder}")
    for name in summary["files"]:
        if Path(name).is_absolute() or ".." in Path(name).parts or not (path / name).is_file():
            raise HfspeechError(f"{folder} is unfinished: it lacks {name}. Run `hfspeech prepare` again.")
    return summary


class Workspace(contextlib.AbstractContextManager["Workspace"]):
    def __init__(self, out: PathLike) -> None:
        self.out = Path(out).expanduser().absolute()
        self._work = self.out / ".work"
        self.plan = self._work / "plan"

    def __enter__(self) -> "Workspace":
        if self.out.exists() and not (self.out.is_dir() and self._is_ours()):
            raise HfspeechError(
                f"{self.out} holds files that are not an hfspeech corpus, and is never overwritten. "
                "Choose a new or empty folder for --out."
            )
        self._created = not self.out.exists()
        self._lock = filelock.FileLock(self._work / "hfspeech.lock")
        try:
            self._work.mkdir(parents=True, exist_ok=True)
            (self._work / GENERATOR).touch()
            self._lock.acquire(timeout=2)  # a killed run's workers take a moment to follow it
        except filelock.Timeout:
            raise HfspeechError(
                f"Another run is writing to {self.out}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise HfspeechError(f"Cannot write to {self.out}: {error.strerror}. Choose another --out.") from None
        shutil.rmtree(self.plan, ignore_errors=True)
        self.plan.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.plan, ignore_errors=True)
        if not any(self._work.glob("run-*")):  # there is nothing to resume
            shutil.rmtree(self._work, ignore_errors=True)
            if self._created and not any(self.out.iterdir()):
                self.out.rmdir()
        self._lock.release()

    def _is_ours(self) -> bool:
        if _summary(self.out) or _is_being_published(self.out):
            return True
        only_work = all(path == self._work for path in self.out.iterdir())
        return only_work and ((self._work / GENERATOR).exists() or not any(self._work.glob("*")))

    def previous(self) -> Summary | None:
        """The corpus that is here now."""
        summary = None if _is_being_published(self.out) else _summary(self.out)
        if summary:
            check_format_version(summary.get("format_version"), f"The corpus {self.out}")
        return summary

    def run_folder(self, key: str) -> Path:
        """Where work under this key is kept. Work under any other is stale."""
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

    def publish(self, run: Path, summary: Summary) -> None:
        """Move `run/corpus` into place. If interrupted, it can be called again."""
        staged = run / "corpus"
        if (staged / "README.md").exists():
            write_text(run / "unfinished", _UNFINISHED_CARD)
            (run / "unfinished").replace(self.out / "README.md")
            for name in {*PROCESSOR_FILES, *OTHER_FILES} - set(summary["files"]):
                (self.out / name).unlink(missing_ok=True)
            if (staged / "data").exists() and (self.out / "data").exists():
                (self.out / "data").rename(self.plan / "old-data")
            for path in sorted(staged.iterdir(), key=lambda path: path.name == "README.md"):
                path.replace(self.out / path.name)
        self.discard_runs()
