"""What letter case, punctuation and tags are, in any script."""

import enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

TAG = regex.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}|【[^【】]*】")
_SOUND_WORDS = (
    r"(?:laugh|cough|sigh|gasp|groan|grunt|yawn|sniff|scoff|scream|cheer|beep|ring|stutter|breath)(?:s|ing)?"
    r"|(?:chuckl|giggl|sneez|sniffl|inhal|exhal|mumbl|breath)(?:es?|ing)|sob(?:s|bing)|cries|crying|clap(?:s|ping)"
    r"|laughter|applause|applauds?|music|noises?|static|silence|pauses?|clear(?:s|ing) (?:his |her |their )?throat"
    r"|inaudible|unintelligible|indistinct|indiscernible|cross[- ]?talk"
    r"|lacht|lachen|gelächter|hustet|seufzt|applaus|unverständlich|rires?|soupir|applaudissements"
    r"|risas?|risos|risate|aplausos|applausi|смех|смеётся|аплодисменты|неразборчиво|笑|笑い|笑声|拍手|掌声|웃음|박수"
)
# Round brackets mostly hold words that are said, so only these count as tags.
SOUND = regex.compile(
    r"[(（] ?((?:(?:audience|crowd|all|both|background|phone|long|short|deep|soft|loud|nervous) )?"
    rf"(?:{_SOUND_WORDS})(?: (?:softly|loudly|nervously|deeply|heavily|playing|plays|[\d:]+))?)\.? ?[)）]",
    regex.IGNORECASE,
)
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー]"
PUNCTUATION = regex.compile(
    # Kept: marks inside a word or a number, signs that are spoken, and Tibetan's syllable mark.
    r"(?:(?<=[\p{L}\p{M}])['’·׳״](?=\p{L})|(?<=\d)[.,:](?=\d)|[%‰&#@་])(*SKIP)(*FAIL)"
    rf"|(?<={UNSPACED})(?P<unspaced>\p{{P}}+)(?={UNSPACED})|\p{{P}}"
)
_TURKIC = ("tr", "az")  # they pair I with ı, and İ with i


def lower(text: str, language: str | None = None) -> str:
    if language in _TURKIC:
        text = text.replace("I\u0307", "i").replace("I", "ı")
    return text.replace("İ", "i").lower()  # str.lower leaves a stray combining dot


def upper(text: str, language: str | None = None) -> str:
    return (text.replace("i", "İ") if language in _TURKIC else text).upper()


def single_spaced(text: str) -> str:
    return " ".join(text.split())


class Style(enum.IntFlag):
    """What a transcript has."""

    CAPITALS = enum.auto()
    SMALL_LETTERS = enum.auto()
    MARKS = enum.auto()  # that part sentences or clauses
    FRAGMENT = enum.auto()  # it was cut from a cased and punctuated sentence


_MARK = "[.,;:!?…。、，！？؟،।۔።։]"
_STYLE_PATTERNS = {
    Style.CAPITALS: r"\p{Lu}",
    Style.SMALL_LETTERS: r"\p{Ll}",
    Style.MARKS: rf"{_MARK}(\D|$)",
    Style.FRAGMENT: r"^\p{Ll}.*\p{Lu}|[,;]$",
}


def styles_of(texts: pa.ChunkedArray) -> np.ndarray:
    found = [
        pc.match_substring_regex(texts, pattern).to_numpy() * int(style) for style, pattern in _STYLE_PATTERNS.items()
    ]
    return np.bitwise_or.reduce(found).astype(np.int8)


def capitalised(words: str) -> str:
    return words[:1].upper() + words[1:]
