"""What a model made of each clip, kept in the Hub's cache, so that a pass resumes and a second one costs nothing."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any

import xxhash

from hfspeech.audio.decode import Clip
from hfspeech.errors import warn
from hfspeech.version import __version__

_BUSY_SECONDS = 60


class Remembered(contextlib.AbstractContextManager["Remembered"]):
    """`model` is anything that changes with the model, such as `Checkpoint.stamp`."""

    def __init__(self, purpose: str, model: object) -> None:
        from huggingface_hub import cached_assets_path

        name = xxhash.xxh3_64_hexdigest(ascii([model, __version__]).encode())
        try:
            self._database = _opened(str(cached_assets_path("hfspeech", purpose) / f"{name}.sqlite"))
        except (OSError, sqlite3.Error) as error:
            warn(f"This pass cannot be resumed, as its results cannot be kept ({error}). Check HF_ASSETS_CACHE.")
            self._database = _opened(":memory:")

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def __call__(self, clip: Clip, question: object, answer: Callable[[], Any]) -> Any:
        """What `answer` gave for this sound and this question, such as a language, as JSON holds it."""
        return self.each([clip], question, lambda _: [answer()])[0]

    def each(
        self, clips: Sequence[Clip], question: object, answers: Callable[[list[Clip]], Sequence[Any]]
    ) -> list[Any]:
        """`answers` is asked once, of those clips that are not remembered."""
        keys = [xxhash.xxh3_128_digest(c.samples.tobytes() + ascii([c.rate, question]).encode()) for c in clips]
        query = "SELECT key, answer FROM answers WHERE key = ?"
        written = dict(found for key in keys for found in self._database.execute(query, [key]))
        if new := {key: clip for key, clip in zip(keys, clips, strict=True) if key not in written}:
            for key, answer in zip(new, answers(list(new.values())), strict=True):
                written[key] = json.dumps(answer)
                with contextlib.suppress(sqlite3.OperationalError):  # a full disk costs only the resuming
                    self._database.execute("REPLACE INTO answers VALUES (?, ?)", [key, written[key]])
        return [json.loads(written[key]) for key in keys]


def _opened(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    database.executescript(
        "PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, answer)"
    )
    return database
