"""A transcript and what a model heard, written alike, so that only the words that differ are left to count.

A number can be written in several ways. Those of both texts are chosen together, for the fewest differing words.
"""

import functools
import heapq
from collections.abc import Iterator
from typing import NamedTuple

import regex

from hfspeech.text.automatic_rules import Rewrite, sounds_as_tags
from hfspeech.text.characters import single_spaced
from hfspeech.text.differences import closed_up, differences, has_no_spaces, words_of
from hfspeech.text.normalize import automatic, normalizer, wording
from hfspeech.text.numbers import find_numbers, has_fraction, has_numbers

_Part = list[str]  # the ways to write a stretch of a text, the usual one first

_DIGIT, _DIGITS = regex.compile(r"\d"), regex.compile(r"(\d+)")
_LEADING_ZERO = regex.compile(r"(?<![\d.,'\s])0\d")
_INNER_DASH = regex.compile(r"(?<=.)[-–](?=.)")
_SYLLABLE = regex.compile(r"\p{Hangul}")  # a Korean number is one word with its counter
_SHORT_TEXT, _MARGIN_WORDS = 500, 3
_LONGEST_SEARCHED = 1500  # characters; texts that share no phrase for so long have their numbers in the usual way

without_tags = normalizer(["nfkc", automatic(sounds_as_tags), "tags"])


def written_alike(text: str, heard: str, language: str | None) -> tuple[str, str]:
    """Without case, punctuation and tags. `"268-4694."` and `"2 6 8 4 6 9 4"` come out the same."""
    is_unspaced = has_no_spaces(text)  # then where a space is put is a matter of taste
    text, heard = (without_tags(each).replace("’", "'") for each in (text, heard))
    if _DIGIT.search(text + heard):
        pairs = [_with_numbers_alike(*pair, language) for pair in _passages(text, heard)]
        text, heard = (" ".join(side) for side in zip(*pairs, strict=True))
    text, heard = (closed_up(single_spaced(_without_style(language)(each))) for each in (text, heard))
    return (text.replace(" ", ""), heard.replace(" ", "")) if is_unspaced else (text, heard)


def _passages(text: str, heard: str) -> Iterator[tuple[str, str]]:
    """Long texts are parted amid words that they share, as the search takes the product of their lengths."""
    ours = theirs = ""
    for written, said, differs in differences(text, heard) if len(text) > _SHORT_TEXT else [(text, heard, True)]:
        sides = [[] if differs or _DIGIT.search(side) else side.split(" ") for side in (written, said)]
        if len(sides[0]) == len(sides[1]) > 2 * _MARGIN_WORDS:
            yield ours + " ".join(sides[0][:_MARGIN_WORDS]), theirs + " ".join(sides[1][:_MARGIN_WORDS])
            ours, theirs = (" ".join(side[_MARGIN_WORDS:]) for side in sides)
        else:
            ours, theirs = ours + written, theirs + said
    yield ours, theirs


def _with_numbers_alike(text: str, heard: str, language: str | None) -> tuple[str, str]:
    if not _DIGIT.search(text + heard):
        return text, heard
    ours, theirs = [*_parts(text, wording(heard), language)], [*_parts(heard, wording(text), language)]
    if min(len(text), len(heard)) > _LONGEST_SEARCHED:
        return "".join(ways[0] for ways in ours), "".join(ways[0] for ways in theirs)
    return _closest(ours, theirs, language)


@functools.cache
def _without_style(language: str | None) -> Rewrite:
    return normalizer(["lower", "punctuation"], language)


def _parts(text: str, others: str, language: str | None) -> Iterator[_Part]:
    """`others` is the wording of the other text."""
    language, done = language if language and has_numbers(language) else None, 0
    for start, end, readings in find_numbers(text, language or "en"):
        yield [text[done:start]]
        written, done = text[start:end], end
        if written[0] == ".":
            yield from _parts(f"0{written}", others, language)
        elif not readings and _INNER_DASH.search(written):  # as in `412-268-4142` or `5%-10%`
            yield from _parts(_INNER_DASH.sub(" - ", written), others, language)
        elif readings or not language or has_fraction(written, language):
            yield _ways(written, readings, others, language)
        else:  # such as `B52` or `1.2.3`
            for index, piece in enumerate(_DIGITS.split(_signed(written))):
                own = find_numbers(piece, language)[0].readings if index % 2 else None
                yield [piece and f" {piece} "] if own is None else _ways(piece, own, others, language)
    yield [text[done:]]


def _ways(written: str, readings: list[str], others: str, language: str | None) -> _Part:
    """A rare reading counts only if the other text has it in words, or `$1.50` would pass for `150`."""
    usual = [written] if not language else [] if _LEADING_ZERO.search(written) else readings[:1]
    shared = [reading for reading in readings if language and wording(reading) in others]
    in_groups = _DIGITS.sub(r" \1 ", _signed(written)).strip()
    if has_fraction(written, language or "en"):
        return [*(usual or [written]), *shared, *[in_groups] * ("/" in written)]  # as that may be a date
    one_by_one = _DIGIT.sub(lambda digit: f" {_name(digit[0], language)} ", _signed(written)).strip()
    return list(dict.fromkeys([*usual, one_by_one, *shared, in_groups]))


def _signed(written: str) -> str:
    """With a minus that is no punctuation."""
    return regex.sub("^[-–]", "−", written)


@functools.cache
def _name(digit: str, language: str | None) -> str:
    return next(iter(find_numbers(digit, language)[0].readings if language else ()), digit)


class _Step(NamedTuple):
    """One word of one way to write a part."""

    word: str
    to: int  # the node after it
    part: int
    way: int
    must_match: bool  # digits are kept only where both texts have them, so that a wrong number counts in words


def _graph(parts: list[_Part], language: str | None) -> tuple[list[list[_Step]], int]:
    """The steps that leave each node, and the last node. Each path from node 0 to that is a way to write the text."""
    steps: list[list[_Step]] = [[]]
    first = 0
    for part, ways in enumerate(parts):
        spelled = [_words(_without_style(language)(way)) for way in ways]
        if not spelled[0]:
            continue
        last = len(steps) + sum(len(words) - 1 for words in spelled)
        for way, words in enumerate(spelled):
            nodes = [first, *range(len(steps), len(steps) + len(words) - 1), last]
            steps += [[] for _ in words[1:]]
            for word, node, to in zip(words, nodes, nodes[1:], strict=False):
                steps[node].append(_Step(word, to, part, way, way > 0 and bool(_DIGIT.search(word))))
        steps.append([])
        first = last
    return steps, first


def _words(text: str) -> list[str]:
    return [word for spaced in _SYLLABLE.sub(r" \g<0> ", text).split() for word in words_of(spaced)]


def _closest(ours: list[_Part], theirs: list[_Part], language: str | None) -> tuple[str, str]:
    """Dijkstra's search for the fewest edits, and among those for the most usual ways."""
    (our_steps, our_end), (their_steps, their_end) = _graph(ours, language), _graph(theirs, language)
    came: dict[tuple[int, int], tuple[tuple[int, int], _Step | None, _Step | None]] = {}
    best, queue = {(0, 0): (0, 0)}, [((0, 0), (0, 0))]
    while (entry := heapq.heappop(queue))[1] != (our_end, their_end):
        (edits, oddness), here = entry
        for one in (*our_steps[here[0]], None) if entry[0] == best[here] else ():
            for other in (*their_steps[here[1]], None):
                taken = [step for step in (one, other) if step]
                is_edit = not (one and other and one.word == other.word)
                if is_edit and any(step.must_match for step in taken):
                    continue
                there = one.to if one else here[0], other.to if other else here[1]
                cost = edits + is_edit, oddness + sum(step.way > 0 for step in taken)
                if there not in best or cost < best[there]:
                    best[there], came[there] = cost, (here, one, other)
                    heapq.heappush(queue, (cost, there))
    here, chosen = entry[1], [[ways[0] for ways in parts] for parts in (ours, theirs)]
    while here in came:
        here, *pair = came[here]
        for step, parts, pieces in zip(pair, (ours, theirs), chosen, strict=True):
            if step:
                pieces[step.part] = parts[step.part][step.way]
    return "".join(chosen[0]), "".join(chosen[1])
