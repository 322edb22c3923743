"""Pieces of a recording (sentences, cues or stretches of speech): making them of text, and packing them into rows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import regex

from hfspeech.audio.decode import MAX_OVERSHOOT_SECONDS
from hfspeech.errors import RowError
from hfspeech.manifests.timed.cues import Cue, NumberedCue, TimedPhrase
from hfspeech.models import pauses
from hfspeech.models.pauses import partition
from hfspeech.segmenting.segment_options import SegmentOptions
from hfspeech.text.normalize import normalizer, wording

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー。、！？，；：「」『』（）《》]"
_LONGEST_WORD = 100  # characters; the search is narrowed word by word
_DASH = r"[—–]|-{2,}"
_TOKEN = regex.compile(rf"(?:(?={_UNSPACED})\X|{_DASH}|(?:(?!{_UNSPACED}|{_DASH})\S){{1,{_LONGEST_WORD}}}) ?")
_PARAGRAPH_BREAK = regex.compile(r"\n\s*\n")
_SPOKEN = regex.compile(r"[\p{L}\p{N}\p{Sc}&%§+=]")
_OPENING = regex.compile(r"[\p{Ps}¿¡]|« ")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][^\p{L}\p{N},;:]*$")
_CLAUSE_END = regex.compile(r"[\p{Terminal_Punctuation}—–…-][^\p{L}\p{N}]*$")
_LOWER_CASE_START = regex.compile(r"\P{L}*\p{Ll}")
_INITIALS = regex.compile(r"\P{L}*(?!I\. )(?:\p{Lu}\.)+ ")
_SHORTENED = r"\P{L}*(?:Mrs?|Ms|Messrs|Mme|Mlle|Dr|Prof|St|Mt|Capt|Col|Gen|Lt|Sgt|Rev|Hon|Jr|Sr|vs|viz|e\.g|i\.e)"
_TITLE = regex.compile(rf"{_SHORTENED}\. ")
_NOT_AS_SPELLED = regex.compile(rf".*[\p{{N}}\p{{Sc}}&%§+=].*|(?:{_SHORTENED}|\P{{L}}*(?:etc|[IVX]{{2,}}))\P{{L}}*")

_without_tags = normalizer(["tags"])


@dataclass(frozen=True)
class Piece:
    text: str  # with the space after it, if there is one
    start: float  # seconds, in whole milliseconds
    end: float
    cut_cost: float = 0.0  # of beginning a row with this piece
    follows_on: bool = True  # it may share a row with the piece before
    speaker: str | None = None
    words: tuple[TimedPhrase, ...] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class Omission:
    """Text or speech that is in no row."""

    reason: str
    detail: str
    text: str = ""
    start: float | None = None
    end: float | None = None
    line: int | None = None
    confidence: float | None = None  # of aligned text
    characters: tuple[int, int] | None = None  # where unspoken text is among the joined words of the whole


PiecesAndOmissions = tuple[list[Piece], list[Omission]]


def cut_cost(pause: float, text_before: str = "") -> float:
    """How bad a place this is to cut, in rows: one more row is better than a cut in mid-phrase."""
    ending = text_before[-20:]
    grammar = 0.0 if not ending or ends_a_sentence(ending) else 0.3 if ends_a_clause(ending) else 1.0
    return grammar + pauses.pause_cost(pause)


def pack(pieces: Sequence[Piece], options: SegmentOptions) -> Iterator[Sequence[Piece]]:
    """Each row's pieces. A piece that is too long is a row by itself."""
    units = [(piece.start, piece.end, piece.cut_cost) for piece in pieces]
    breaks = {
        index
        for index, (before, piece) in enumerate(itertools.pairwise(pieces), 1)
        if not piece.follows_on or piece.speaker != before.speaker
    }
    return (pieces[row] for row in pauses.pack_units(units, options.max_duration, options.min_duration, breaks))


# Untimed text as words and sentences. Joined again, the words give the text back with its spaces tidied.


@dataclass(slots=True)
class Word:
    text: str  # with its punctuation, and the space after it if there is one
    is_wildcard: bool  # a number, a sign or an abbreviation, whose letters do not tell how it is said
    ends_sentence: bool = False
    speaker: str | None = None
    starts_turn: bool = False
    is_label: bool = False  # of a script's `Ann:`, which may or may not be read aloud
    label_length: int = 0  # the characters of a label that was taken out before it


def split_words(text: str) -> list[Word]:
    """An empty line ends a sentence; any other line break is a space."""
    words: list[Word] = []
    is_cased = text != text.lower()
    for paragraph in _PARAGRAPH_BREAK.split(text):
        tokens = _tokens(" ".join(paragraph.split()) + " ")
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            ends_sentence = following is None or (
                ends_a_sentence(token) and not (is_cased and _LOWER_CASE_START.match(following))
            )
            words.append(Word(token, bool(_NOT_AS_SPELLED.fullmatch(token)), ends_sentence))
    return words


def _tokens(paragraph: str) -> list[str]:
    """Punctuation that stands alone goes with the word that it opens, or else with the word before."""
    tokens: list[str] = []
    opening = ""
    for token in _TOKEN.findall(paragraph):
        if _SPOKEN.search(token):
            tokens.append(opening + token)
            opening = ""
        elif opening or not tokens or _OPENING.match(token) or (tokens[-1][-1] == " " and token[-1] != " "):
            opening += token
        else:
            tokens[-1] += token
    if tokens:
        tokens[-1] += opening
    return tokens


def ends_a_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text)) and not (_TITLE.fullmatch(text) or _INITIALS.fullmatch(text))


def ends_a_clause(text: str) -> bool:
    return bool(_CLAUSE_END.search(text))


# Timed text as pieces, with its times taken on trust; or as words for the aligner, which finds them afresh.


def spoken_cues(entries: Sequence[NumberedCue]) -> tuple[list[tuple[int, Cue]], list[Omission]]:
    """The cues that hold words, with their lines, in order of time. No row reaches across one that is left out."""
    cues, omissions = [], []
    follows_a_hole = False
    for line, cue in entries:
        if isinstance(cue, RowError):
            omissions.append(Omission(cue.reason, cue.detail, line=line))
        elif not wording(_without_tags(cue.text)):
            omissions.append(
                Omission("not_spoken", "the cue only describes a sound", cue.text, cue.start, cue.end, line)
            )
        else:
            cues.append((line, replace(cue, starts_turn=True) if follows_a_hole else cue))
        follows_a_hole = not cues or cues[-1][0] != line
    return sorted(cues, key=lambda entry: entry[1].start), omissions


def cue_words(cues: Sequence[tuple[int, Cue]]) -> list[Word]:
    """Each cue ends a sentence. Tags such as `[laughs]` are dropped, as nobody says them."""
    return [
        replace(word, speaker=cue.speaker, starts_turn=cue.starts_turn and index == 0)
        for _, cue in cues
        for index, word in enumerate(split_words(_without_tags(cue.text)))
    ]


def cue_pieces(cues: Sequence[tuple[int, Cue]], seconds: float, options: SegmentOptions) -> PiecesAndOmissions:
    pieces: list[Piece] = []
    omissions = []
    last_moment = math.floor(seconds * 1000) / 1000
    for line, cue in cues:
        start, end = round(cue.start, 3), round(min(cue.end, last_moment), 3)
        if start >= end or cue.end > seconds + MAX_OVERSHOOT_SECONDS:
            detail = f"the cue is not within the {seconds:.3f} s of the audio"
            omissions.append(Omission("bad_segment", detail, cue.text, cue.start, cue.end, line))
            continue
        for index, (span, words) in enumerate(_within_bounds(TimedPhrase(cue.text, start, end), cue.words, options)):
            cost = cut_cost(span.start - pieces[-1].end, pieces[-1].text) if pieces else 0.0
            follows_on = index > 0 or not cue.starts_turn
            pieces.append(Piece(f"{span.text} ", span.start, span.end, cost, follows_on, cue.speaker, words))
    return sorted(pieces, key=lambda piece: piece.start), omissions


def _within_bounds(
    cue: TimedPhrase, words: tuple[TimedPhrase, ...], options: SegmentOptions
) -> Iterator[tuple[TimedPhrase, tuple[TimedPhrase, ...]]]:
    """A long cue is cut between its words, if they have times of their own and make up its text."""
    joiner = " " if " " in cue.text else ""
    edges = [cue.start, *(time for word in words for time in (word.start, word.end)), cue.end]
    can_be_cut = joiner.join(word.text for word in words) == cue.text and edges == sorted(edges)
    if cue.end - cue.start <= options.max_duration or not can_be_cut:
        yield cue, words
        return
    costs = [0.0, *(cut_cost(word.start - before.end, before.text) for before, word in itertools.pairwise(words))]
    units = [(word.start, word.end, cost) for word, cost in zip(words, costs, strict=True)]
    for part in partition(units, options.max_duration, options.min_duration):
        text = joiner.join(word.text for word in words[part])
        yield TimedPhrase(text, round(words[part][0].start, 3), round(words[part][-1].end, 3)), words[part]
