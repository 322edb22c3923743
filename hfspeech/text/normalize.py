"""Text rules. None of them touches combining marks or joiners, which many scripts spell with."""

import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import regex
import xxhash

from hfspeech.errors import HfspeechError

Rule = str | Mapping[str, str]  # a name, or {"pattern": ..., "replace": ...}

_TAG = regex.compile(r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}|【[^【】]*】")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー]"
_PUNCTUATION = regex.compile(
    # Kept: marks inside a word or a number, signs that are spoken, and Tibetan's syllable mark.
    r"(?:(?<=[\p{L}\p{M}])['’·׳״](?=\p{L})|(?<=\d)[.,:](?=\d)|[%‰&#@་])(*SKIP)(*FAIL)"
    rf"|(?<={_UNSPACED})(?P<unspaced>\p{{P}}+)(?={_UNSPACED})|\p{{P}}"
)
TURKIC = ("tr", "az")
_PATTERN_SECONDS = 2  # a recipe may come from a stranger


def _tidy(text: str) -> str:
    return " ".join(text.split())


_RULES: dict[str, Callable[[str], str]] = {
    "nfc": functools.partial(unicodedata.normalize, "NFC"),
    "nfd": functools.partial(unicodedata.normalize, "NFD"),
    "nfkc": functools.partial(unicodedata.normalize, "NFKC"),
    "nfkd": functools.partial(unicodedata.normalize, "NFKD"),
    "lower": lambda text: text.replace("İ", "i").lower(),  # str.lower leaves Turkish a stray combining dot
    "upper": str.upper,
    # Turkish and Azerbaijani pair I with ı, and İ with i.
    "lower-turkic": lambda text: text.replace("I\u0307", "i").replace("İ", "i").replace("I", "ı").lower(),
    "upper-turkic": lambda text: text.replace("i", "İ").upper(),
    "tags": lambda text: _tidy(_TAG.sub(" ", text)),
    "punctuation": lambda text: _tidy(_PUNCTUATION.sub(lambda match: "" if match["unspaced"] else " ", text)),
    "whitespace": _tidy,
}


def parse_rules(rules: str | Sequence[Rule] | None) -> list[Rule]:
    """A checked list, from one or from names joined by commas."""
    listed = rules.split(",") if isinstance(rules, str) else rules or ()
    parsed = [rule.strip().lower() if isinstance(rule, str) else rule for rule in listed if rule]
    normalizer(parsed)
    return parsed


def for_language(rules: Sequence[Rule], language: str | None) -> list[Rule]:
    """The rules, with `lower` and `upper` as that language has them."""
    if language not in TURKIC:
        return list(rules)
    return [f"{rule}-turkic" if rule in ("lower", "upper") else rule for rule in rules]


def normalizer(rules: Sequence[Rule]) -> Callable[[str], str]:
    """A function that applies the rules in order."""
    functions = [_compile(rule) for rule in rules]
    return lambda text: functools.reduce(lambda result, function: function(result), functions, text)


def _compile(rule: Rule) -> Callable[[str], str]:
    if isinstance(rule, str) and rule in _RULES:
        return _RULES[rule]
    if not isinstance(rule, Mapping) or "pattern" not in rule or set(rule) - {"pattern", "replace"}:
        raise HfspeechError(
            f"Unknown text rule {rule!r}. Choose from: {', '.join(_RULES)}; "
            "or, in a recipe or in Python, {pattern: REGEX, replace: TEXT}."
        )
    source, replacement = str(rule["pattern"]), str(rule.get("replace", ""))
    try:
        pattern = regex.compile(source)
        regex.compile(f"|{source}").sub(replacement, "")  # always matches, so the replacement is checked now
    except (regex.error, IndexError) as error:
        raise HfspeechError(f"The text rule {dict(rule)!r} is not a valid substitution: {error}.") from None

    def substitute(text: str) -> str:
        try:
            return pattern.sub(replacement, text, timeout=_PATTERN_SECONDS)
        except TimeoutError:
            raise HfspeechError(f"The pattern {source!r} took over {_PATTERN_SECONDS} s. Simplify it.") from None

    return substitute


_NOT_WORDING = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


def wording(text: str) -> str:
    """Only the letters and digits, case-folded: what two spellings of a sentence have in common."""
    return _NOT_WORDING.sub("", unicodedata.normalize("NFKC", text).casefold())


def sentence_key(words: str) -> int:
    """A hash of a transcript's `wording` that fits int64."""
    return xxhash.xxh3_64_intdigest(words.encode()) >> 1
