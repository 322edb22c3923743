"""What is shown while work goes on."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unseen(share: float) -> None:
    """For work whose progress is not shown."""


def tell(line: str) -> None:
    """Print a line that may hold users' text."""
    print(printable(line), file=sys.stderr)


@contextlib.contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of rows done. It draws without a thread, as we fork."""
    columns = TextColumn("{task.description:<10}"), BarColumn(), MofNCompleteColumn(), TextColumn("rows")
    bar = Progress(
        *columns,
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, force_jupyter=False),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with bar:
        task = bar.add_task(label, total=total)
        yield lambda rows: bar.update(task, advance=rows, refresh=True)
        if total is None:
            bar.update(task, total=bar.tasks[0].completed)
