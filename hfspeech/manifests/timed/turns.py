"""Who speaks in subtitles and scripts, and when that changes: names before a colon, dialogue dashes and `>>`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import regex

from hfspeech.errors import warn
from hfspeech.limits import NEARLY_ALL
from hfspeech.manifests.timed.cues import Cue, TimedPhrase

_DASH = r"[-‐–—](?![-\d>])"
_OPENS_TURN = regex.compile(rf"(?:>>+|{_DASH}) ?")
_BEFORE_ARROWS = regex.compile(r"\n|(?<=[^>\n]) ?(?=>>)")
_BEFORE_DASH = regex.compile(rf"\n|(?<=[\p{{Sentence_Terminal}}…)\]]) (?={_DASH})")
_ENDS_SENTENCE = regex.compile(r"(?r)[\p{Sentence_Terminal}…)\]♪][\p{Pf}\"']*$")
_TURN_OVER = "[SPEAKER_TURN]"  # whisper.cpp's

_NUMBERED = r"(?i:speaker|spk)[ _]?(?:\d+|[A-Z?])"
# No sentence begins like this, so it needs no more evidence.
SURE_LABEL = regex.compile(
    rf"^(?:\[(?P<name>[^\[\]\n]{{1,40}})\]:|[\[(](?P<name>{_NUMBERED})[\])]:?|(?P<name>{_NUMBERED}):) *",
    regex.MULTILINE,
)
_NAME_WORD = r"[\p{Lu}\p{Lo}][\p{L}\p{M}\d.'’_-]{0,20}"
NAME = regex.compile(rf"{_NAME_WORD}(?:,? (?:{_NAME_WORD}|#?\d+|&|van|von|de[nr]?|da|di|al|bin)){{0,3}}")
# Up to four words before a colon, which need not look like a name.
_LABEL = regex.compile(
    r"(?P<name>\p{L}[^\s:：()\[\]]{0,30}(?: [^\s:：()\[\]]{1,21}){0,3})"
    r"(?: ?[(\[][^()\[\]]{1,40}[)\]])?(?: ?:(?: |$)|： ?)"
)
_HEADING = regex.compile(
    r"(?i)(?:note|warning|caution|tip|hint|step|chapter|part|lesson|rule|number|example|question|answer|remember"
    r"|important|update|first|second|third|one|two|three|next|finally|look|listen|so|ok|okay|ps)(?![\w'’-])"
)
_ROLE = regex.compile(r"(?:(?:WO)?MAN|BOY|GIRL|NARRATOR|ANNOUNCER|INTERVIEWER|REPORTER|HOST)(?: #?\d+)?")
_SHARE_OF_TURNS = 0.2  # of the cues, where a name is given only when the speaker changes
_FEWEST_IN_CAPITALS = 4
# A few words in brackets, before or after the sentences. Within one they are spoken.
_SOUND = regex.compile(
    r"(?:^|(?<=[\p{Sentence_Terminal}…)][\p{Pf}\"']? ))"
    r"[(（](?:[\p{L}\p{M}'’,-]+ ?){1,5}+[)）](?: ?$| (?!\p{Ll})|(?=\p{Lo}))"
)
_NO_WORDS = regex.compile(r"(?:[\[(（][^\])）]*+[\])）]|\W)*+")


class _Label(NamedTuple):
    name: str
    rest: str
    is_sure: bool


class _Turn(NamedTuple):
    text: str
    is_marked: bool  # by a dash or arrows
    label: _Label | None


def together(names: Iterable[str]) -> str | None:
    """The speaker of a cue in which all these speak."""
    return " + ".join(sorted(set(names))) or None


def with_speakers(cues: dict[int, Cue], *, guess_names: bool = True) -> dict[int, Cue]:
    """Each cue as one line of spoken words. One with several turns stays whole, as they have no times of their own."""
    lines = {number: list(_lines(cue)) for number, cue in cues.items()}
    names = _speakers(list(lines.values())) if guess_names else set()
    found = {}
    unfinished, has_changed = None, False
    for number, cue in cues.items():
        speakers: list[str | None] = []  # one for each turn that begins in the cue
        words, starts_turn = [], False
        for index, (text, is_marked, label) in enumerate(lines[number]):
            named = label if label and (label.is_sure or label.name in names) else None
            if is_marked or named or not index:
                speakers.append(named.name if named else None if is_marked else unfinished)
                starts_turn |= is_marked
            words.append(named.rest if named else text)
        is_shared = len(speakers) > 1 and (None in speakers or len(set(speakers)) > 1)
        speaker = cue.speaker or (None if None in speakers else together(filter(None, speakers)))
        text = _without_sounds(" ".join(filter(None, words)))
        starts_turn |= is_shared or has_changed
        timed = cue.words if text == cue.text else _words_in(text, cue.words)
        found[number] = replace(cue, text=text, speaker=speaker, starts_turn=starts_turn, words=timed)
        # A name holds to the end of its sentence. Who speaks after that is not said.
        is_over = cue.text.endswith(_TURN_OVER)
        unfinished = None if is_over or _ENDS_SENTENCE.search(text) else speakers[-1]
        has_changed = is_shared or is_over
    return found


class ScriptTurn(NamedTuple):
    name: str | None
    label: str  # as it is written
    text: str


def script_turns(text: str) -> list[ScriptTurn]:
    """Untimed text, parted at its empty lines and at the labels that it bears out. A name holds for its paragraph."""
    paragraphs = [
        [_Turn(line, False, _label(line)) for line in filter(None, map(str.strip, paragraph.splitlines()))]
        for paragraph in regex.split(r"\n\s*\n", text.strip())
    ]
    blocks = [lines for lines in paragraphs if lines] if paragraphs[1:] else [[line] for line in paragraphs[0]]
    names = _speakers(blocks, warns=False)
    # The speech has the last word on these, so they need less evidence than those of subtitles.
    labels = [label for lines in blocks if (label := lines[0].label) and _may_be_a_name(label)]
    opened = sum(label.name != label.name.lower() for label in labels)
    is_script = bool(names) or opened >= max(2, len(blocks) / 2)
    turns: list[tuple[str | None, str, list[str]]] = []
    for lines in paragraphs:
        for index, (line, _, label) in enumerate(lines):
            may_open = is_script and (
                not index or lines[index - 1].label or _ENDS_SENTENCE.search(lines[index - 1].text)
            )
            if label and (label.is_sure or label.name in names or (may_open and _may_be_a_name(label))):
                turns.append((label.name, line.removesuffix(label.rest) if label.rest else f"{line} ", [label.rest]))
            elif index or (turns and not any(turns[-1][2])):  # a label may stand alone, above its paragraph
                turns[-1][2].append(line)
            else:
                turns.append((None, "", [line]))
    return [ScriptTurn(name, label, " ".join(lines)) for name, label, lines in turns]


def _label(line: str) -> _Label | None:
    match = SURE_LABEL.match(line) or _LABEL.match(line)
    return _Label(match["name"], line[match.end() :], match.re is SURE_LABEL) if match else None


def _lines(cue: Cue) -> Iterator[_Turn]:
    """The parts of a cue at which someone else might begin to speak."""
    shown = cue.text.removesuffix(_TURN_OVER).rstrip().replace(f" {_TURN_OVER}", "\n>>")
    is_dialogue = _OPENS_TURN.match(shown) and not shown.startswith(">")
    for line in (_BEFORE_DASH if is_dialogue else _BEFORE_ARROWS).split(shown):
        mark = _OPENS_TURN.match(line)
        text = line[mark.end() :] if mark else line
        label = _label(text)
        is_label = label and (label.is_sure or cue.speaker in (None, label.name))
        yield _Turn(text, bool(mark), label if is_label else None)


def _speakers(cues: list[list[_Turn]], *, warns: bool = True) -> set[str]:
    """The names that the whole file bears out. People also say `Problem: ...` and `他说：...`."""
    turns = [line for lines in cues for line in lines]
    labels = [line.label for line in turns if line.label]
    spoken = (lines[0] for lines in cues if lines[0].label or not _NO_WORDS.fullmatch(lines[0].text))
    openings = [line.label.name if line.label else None for line in spoken]
    repeated = {name for name, count in Counter(label.name for label in labels).items() if count > 1}
    names = {label.name for label in labels if _looks_like_a_name(label)}
    # In a script without capitals any few words look like a name.
    capitalised = {name for name in names if name != name.lower()}

    def share(some: set[str]) -> float:
        return sum(name in some for name in openings) / len(openings)

    if not openings:
        return set()
    if len(openings) > 1 and share(repeated | capitalised) >= NEARLY_ALL:
        return repeated | names
    found = _named_for_the_deaf(turns, {name for name in names if name.isupper()})
    if len(recurring := names & repeated) > 1:
        signs = (openings[0] in recurring, share(recurring) >= _SHARE_OF_TURNS)
        found |= recurring if all(signs) or (any(signs) and recurring & capitalised) else set()
    elif len(capitalised) > 1 and openings[0] in capitalised:  # in a file too short for two names to come back
        found |= capitalised if share(capitalised) >= (_SHARE_OF_TURNS if recurring else 0.5) else set()
    if warns and found - {label.name for label in labels if label.is_sure}:  # with no names, so a run says it once
        warn("Taking names that begin some cues, as in `Ann: Hello.`, out of the text. The column `speaker` has them.")
    return found


def _looks_like_a_name(label: _Label) -> bool:
    """What someone says begins as a sentence does."""
    return label.is_sure or (_may_be_a_name(label) and not label.rest[:1].islower())


def _may_be_a_name(label: _Label) -> bool:
    return bool(NAME.fullmatch(label.name)) and not _HEADING.match(label.name)


def _named_for_the_deaf(turns: list[_Turn], capitals: set[str]) -> set[str]:
    """Such subtitles name only who is out of sight, in capitals. An acronym or two before a colon is no sign of it."""
    named = [(turn, turn.label) for turn in turns if turn.label and turn.label.name in capitals]
    has_sign = any(
        turn.is_marked or _ROLE.fullmatch(name) or rest.startswith(("(", "[")) for turn, (name, rest, _) in named
    )
    are_many = len(named) >= _FEWEST_IN_CAPITALS and len(named) > len(capitals) > 1
    stand_out = any(turn.text != turn.text.upper() for turn in turns)
    return capitals if stand_out and (has_sign or are_many) else set()


def _words_in(text: str, words: tuple[TimedPhrase, ...]) -> tuple[TimedPhrase, ...]:
    """The timed words that are left in the text, or none if they do not make it up."""
    kept = []
    for word in words:
        bare = word.text if text.startswith(word.text) else word.text.lstrip("-‐–—>")
        if bare and text.startswith(bare):
            kept.append(word._replace(text=bare))
            text = text[len(bare) :].lstrip()
    return () if text else tuple(kept)


def _without_sounds(text: str) -> str:
    """A cue that is only `(sighs)` becomes the tag `[sighs]`, and so is left out as any other sound is."""
    return _SOUND.sub("", text).strip() or text.translate(str.maketrans("()（）", "[][]"))
