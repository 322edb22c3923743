"""Which field of a headerless list is the audio, which the transcript and which the speaker, by what they hold."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hfspeech.languages import language_in_name
from hfspeech.manifests.cell_kinds import (
    Cells,
    are_files,
    are_locales,
    has_words,
    is_filler,
    is_label,
    is_phrase,
    is_sentence,
    is_short,
    mostly,
    names_audio,
    often,
    resemble,
)

SampledLines = list[list[str]]  # all of one width

_DECIMAL = re.compile(r"-?\d*[.,]0*[1-9]\d*")  # not 1.0, which is how a spreadsheet may save speaker 1


class AmbiguousError(Exception):
    """Says which fields cannot be told apart."""


@dataclass(frozen=True)
class PipeLayout:
    """Positions count from 0."""

    width: int
    audio: int
    text: int
    others: Mapping[str, int] = field(default_factory=dict)  # by their key in a record

    @property
    def is_ljspeech(self) -> bool:
        return self.width == 2 or "raw_text" in self.others

    def describe(self, cells: list[str]) -> dict[str, Any] | None:
        """A line's fields apart from its audio, or None if it does not fit."""
        if len(cells) != self.width:
            return self._describe_uneven(cells)
        if not cells[self.audio]:
            return None
        record = {"@text": cells[self.text]}
        for key, position in self.others.items():
            record[key] = cells[position]
        record["@text"] = record["@text"] or record.get("raw_text", "")
        return record

    def _describe_uneven(self, cells: list[str]) -> dict[str, Any] | None:
        """Only where the transcript is beyond doubt: a stray `|` must not leave half of it."""
        if self.audio != 0 or self.text != self.width - 1 or not cells[0]:
            return None
        if len(cells) == 2 and (self.is_ljspeech or is_sentence(cells[1])):
            return {"@text": cells[1]}
        if len(cells) == 3 and self.width == 2 and resemble(cells[1], cells[2]):
            return {"@text": cells[2], "raw_text": cells[1]}
        return None


def ljspeech(width: int) -> PipeLayout:
    return PipeLayout(width, 0, width - 1, {"raw_text": 1} if width > 2 else {})


def vits(width: int) -> PipeLayout:
    return PipeLayout(width, 0, width - 1, dict(zip(("@speaker", "language"), range(1, width - 1), strict=False)))


def infer(rows: SampledLines, name_files: Callable[[Cells], bool]) -> PipeLayout:
    """`name_files` tells whether bare ids are those of audio files."""
    width = len(rows[0])
    columns = {position: [row[position] for row in rows] for position in range(width)}
    audio = _audio_position(columns, name_files)
    names = columns.pop(audio)
    if width == 2:
        return PipeLayout(width, audio, 1 - audio)
    if width == 3 and audio == 0 and _are_raw_and_normalised(columns[1], columns[2]):
        return ljspeech(width)
    text = _text_position(columns, names)
    del columns[text]
    return PipeLayout(width, audio, text, _other_positions(columns, names, usual_order=(audio, text) == (0, width - 1)))


def _audio_position(columns: dict[int, Cells], name_files: Callable[[Cells], bool]) -> int:
    for has_audio in (names_audio, name_files):
        found = [position for position, column in columns.items() if has_audio(column)]
        if found:
            return max(found, key=lambda position: len(set(columns[position])))  # speaker `1` may name 1.wav too
    if mostly(map(is_sentence, columns[0])):
        raise AmbiguousError("no field names an audio file that could be found")
    return 0


def _are_raw_and_normalised(raw: Cells, normalised: Cells) -> bool:
    pairs = [(first, second) for first, second in zip(raw, normalised, strict=True) if second][:200]
    if mostly(resemble(first, second) for first, second in pairs):
        return True
    # The second may be in phonemes or another script, but then it is as long, and no speaker's name.
    as_long = mostly(
        is_sentence(first) and is_phrase(second) and 2 * len(second) > len(first) for first, second in pairs
    )
    return as_long and not is_label(normalised, raw)


def _text_position(columns: dict[int, Cells], names: Cells) -> int:
    last = max(columns)
    usable = {position: column for position, column in columns.items() if not is_filler(column)}
    worded = {position: column for position, column in usable.items() if has_words(column)}
    if not worded:  # spoken numbers
        return max(usable or columns)
    spoken = {
        position: column
        for position, column in worded.items()
        if not any(is_label(column, other) for other in worded.values())
    }
    sentences = [position for position, column in spoken.items() if often(map(is_sentence, column))]
    phrases = [position for position, column in spoken.items() if often(map(is_phrase, column))]
    if len(sentences) == 1 and all(is_short(spoken[position]) for position in phrases if position not in sentences):
        return sentences[0]
    if len(phrases) == 1 and (len(spoken) == 1 or not mostly(map(str.istitle, spoken[phrases[0]]))):
        return phrases[0]
    if phrases:
        raise AmbiguousError("more than one field could be the transcript")
    # Single words, which only their place tells from a speaker's name.
    if last in worded or (last in usable and _describes_files(worded, names)):
        return last
    if len(worded) == 1 and all(len(set(usable[position])) == 1 for position in usable.keys() - worded.keys()):
        return next(iter(worded))
    raise AmbiguousError("any of several fields could be the transcript")


def _describes_files(worded: dict[int, Cells], names: Cells) -> bool:
    """Whether the words are all one, or all in the files' names, as a speaker's is."""
    return len(names) > 1 and all(
        len(set(column)) == 1 or all(cell in name for cell, name in zip(column, names, strict=True))
        for column in worded.values()
    )


def _other_positions(columns: dict[int, Cells], names: Cells, usual_order: bool) -> dict[str, int]:
    """The speaker and the language. Any other field is carried as `field_N`."""
    languages = [position for position, column in columns.items() if are_locales(column)]
    speakers = [
        position
        for position, column in columns.items()
        if position not in languages and _could_be_speakers(column, names)
    ]
    if len(speakers) == 2 and not languages:
        languages = [position for position in speakers if all(map(language_in_name, set(columns[position])))]
        if not languages and usual_order and len(columns) == 2:
            languages = speakers[1:]
        speakers = [position for position in speakers if position not in languages]
    if len(speakers) > 1 or len(languages) > 1:
        raise AmbiguousError("more than one field could be the speaker")
    if speakers == [0] and len(set(columns[0])) == len(names) > 1:
        raise AmbiguousError("the first field could be an id or the speaker")
    keys = dict.fromkeys(speakers, "@speaker") | dict.fromkeys(languages, "language")
    return {
        keys.get(position, f"field_{position + 1}"): position
        for position, column in columns.items()
        if not is_filler(column)
    }


def _could_be_speakers(column: Cells, names: Cells) -> bool:
    stems = (name.replace("\\", "/").rpartition("/")[2].partition(".")[0] for name in names)
    repeats_the_name = all(cell == stem for cell, stem in zip(column, stems, strict=True))
    are_measurements = mostly(bool(_DECIMAL.fullmatch(cell)) for cell in column)
    return not (is_filler(column) or are_files(column) or repeats_the_name or are_measurements)
