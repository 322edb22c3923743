"""summary.json: which files a corpus has, and which builds came before it."""

import contextlib
from pathlib import Path
from typing import Any

from hfspeech.errors import HfspeechError
from hfspeech.files import read_json

Summary = dict[str, Any]

GENERATOR = "hfspeech"
CARD, SUMMARY = "README.md", "summary.json"
JOURNAL = ".hfspeech-push.json"  # in a dataset repo, until a push of several commits has made its last


def read_ours(path: Path) -> dict[str, Any] | None:
    """A JSON file that hfspeech wrote. None if it is absent or someone else's."""
    with contextlib.suppress(HfspeechError):
        content = read_json(path)
        return content if isinstance(content, dict) and content.get("generator") == GENERATOR else None
    return None


def builds(summary: Summary) -> list[str]:
    """The corpus's `build`, after those of the corpora that it grew from or replaced."""
    return [*summary.get("lineage", ()), summary["build"]]
