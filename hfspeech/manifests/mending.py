"""Rows of a table whose writer left a line break or a delimiter bare inside a cell. Each is made whole, or rejected."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from hfspeech.errors import RowError
from hfspeech.manifests.table_rows import NAMES_AUDIO, TableLine

_ROWS_COMPARED = 100
_MOST_PIECES = 50

_Pieces = list[tuple[int, list[str]]]


class TableShape(NamedTuple):
    width: int  # of the header
    text: int  # the transcript's position
    is_common_voice: bool  # whose rows are all of full width, with no notes between them


def mended(rows: Iterator[TableLine], shape: TableShape) -> Iterator[TableLine]:
    first_rows = list(islice(rows, _ROWS_COMPARED))
    may_be_pushed = _overflow_can_hide(first_rows, shape)
    # Even a row of full width may have been cut, if its transcript comes last.
    surely_whole = shape.width + 1 if shape.is_common_voice and shape.text == shape.width - 1 else shape.width
    pieces: _Pieces = []
    for number, cells in chain(first_rows, rows):
        if pieces:
            has_room = len(pieces) < _MOST_PIECES
            if has_room and isinstance(cells, list) and len(cells) < shape.width and not _names_audio(cells):
                pieces.append((number, cells))
                continue
            yield from _joined(pieces, shape)
            pieces = []
        if isinstance(cells, RowError) or len(cells) == shape.width == surely_whole:
            yield number, cells
        elif len(cells) < surely_whole and _names_audio(cells):
            pieces = [(number, cells)]
        elif may_be_pushed and _overflows_unseen(cells, shape):
            detail = f"{len(cells)} fields under a header of {shape.width}. Does the transcript hold the delimiter?"
            yield number, RowError("bad_record", detail)
        else:
            yield number, cells
    yield from _joined(pieces, shape) if pieces else ()


def _names_audio(cells: list[str]) -> bool:
    return bool(NAMES_AUDIO.search("\t".join(cells)))


def _overflows_unseen(cells: list[str], shape: TableShape) -> bool:
    return len(cells) > shape.width and any(cells[shape.text + 1 :]) and not any(cells[shape.width :])


def _overflow_can_hide(rows: list[TableLine], shape: TableShape) -> bool:
    """Whether a delimiter inside a cell could push the later cells along, and only an empty one off the end."""
    sound = [cells for _, cells in rows if isinstance(cells, list) and any(cells)]
    regular = [cells for cells in sound if len(cells) == shape.width]
    if shape.is_common_voice:
        return bool(regular) or len(sound) == 1
    return any(not cells[-1] for cells in regular)


def _joined(pieces: _Pieces, shape: TableShape) -> Iterator[TableLine]:
    """`pieces` are a line that names audio, and the short lines under it that name none."""
    number, cells = pieces[0]
    rest = [piece for _, piece in pieces[1:] if piece != [""]]
    ends_in_text = len(cells) == shape.text + 1
    runs_on = rest and (shape.is_common_voice or (ends_in_text and rest[0][0] and len(rest[-1]) > 1))
    for first, *others in rest if runs_on else ():
        cells = [*cells[:-1], f"{cells[-1]} {first}".strip(), *others]
    if runs_on and len(cells) == shape.width:
        yield number, cells
    elif runs_on:
        yield number, RowError("bad_record", "the transcript runs over several lines, which do not add up to one row")
    else:
        yield from pieces
