"""How the commands print. Users' text goes through `plain`, so it cannot be markup or steer the terminal."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from hfspeech.audit.verdict import HeavyLossWarning
from hfspeech.errors import HfspeechError, HfspeechWarning, RunError
from hfspeech.progress import printable


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def say(*parts: Text | str, stderr: bool = False) -> None:
    Console(stderr=stderr, soft_wrap=True).print(Text.assemble(*parts))


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn our errors into a message and an exit status, and warnings into one line each."""

    def show(message: Warning | str, *_: Any) -> None:
        say(plain("Warning: ", "yellow"), plain(message), stderr=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", HfspeechWarning)
        warnings.simplefilter("ignore", HeavyLossWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield
        except (HfspeechError, OSError) as error:
            say(plain("Error: ", "bold red"), plain(error), stderr=True)
            sys.exit(2 if isinstance(error, HfspeechError) and not isinstance(error, RunError) else 1)
        except KeyboardInterrupt:
            say("Interrupted. `prepare`, `segment` and `push` go on from here when run again.", stderr=True)
            sys.exit(130)


def show_loading(name: str) -> None:
    say("  import datasets, hfspeech")
    say(plain(f"  dataset = datasets.load_dataset({name!r})"))
    say(plain(f"  processor = hfspeech.load_processor({name!r})"))
