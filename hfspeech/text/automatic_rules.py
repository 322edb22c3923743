"""The text rules that `prepare` applies unasked. A processor saves each as `{"automatic": NAME, **its settings}`.

Each function here takes the row's language and those settings, and gives the function that rewrites a text.
"""

import functools
import unicodedata
from collections.abc import Callable, Sequence

import regex

from hfspeech.text.characters import PUNCTUATION, SOUND, TAG, UNSPACED, lower, single_spaced, upper

Rewrite = Callable[[str], str]

_TIMESTAMP = r"<\|\d+\.\d+\|>"

_EMPTY_CELLS = {"N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "#VALUE!", "#REF!", "#NAME?"}  # as programs write them
_NEEDED = (
    r"(?<=[[\p{L}\p{M}]--[\p{Latin}\p{Greek}\p{Cyrillic}\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]])[\u200c\u200d]"
    r"|(?<=\p{Line_Break=SA})\u200b(?=\p{Line_Break=SA})"  # parts the words of Thai, Lao, Khmer and Burmese
    r"|(?<=\p{Mongolian})[\u180b-\u180f\u202f]"
)
_NEEDED_SOMEWHERE = r"\u200b-\u200d\u180b-\u180f"
_INVISIBLE = r"[[\p{Default_Ignorable_Code_Point}\p{Cc}]--[\s\x1c-\x1f]]"

_FOOTNOTE = regex.compile(r"(?<=\p{L}{3}|[\p{L}\p{M}][.,;:!?)”’\"]+)[⁰¹²³⁴-⁹†‡]+")  # but km² is spoken
_STYLING = regex.compile(r"</?(?:[biu]|em|strong|font\b[^<>]*)>", regex.IGNORECASE)
# What looks like a tag, and is often read aloud. It is matched at the opening bracket.
_MAY_BE_SPOKEN = regex.compile(
    r"""<\s[^>]*\s> | (?<=[a-z0-9])<[^>]*\s[^>]*>(?=[a-z0-9])  # comparisons
    | (?<=<)< | <<  | <[^>]*[\p{L}--\p{Latin}] | 【[^】]{3}  # quotations and titles
    | \[(?i:(?:the|der|die|das|den|dem|le|la|les|el|los|il)\s | [^\]]*\sthe\s
      | (?:he|she|it|they|we|him|her|them)\])""",
    regex.VERBOSE | regex.VERSION1,
)
_NAME = regex.compile(  # that an editor put into an English quotation: he [Oswald] had
    r"(?<=\p{Ll} )\[(?!Applau|Laugh|Music|Noise|Silen|Cough|Sigh|Inaud|Unint|Cross)\p{Lu}\p{Ll}+\]"
)
_NEEDS_NO_SPACE = regex.compile(rf"[,.;:!?](?:\s|$)|{UNSPACED}|[。、，！？]")
_CLOSING_UP = "\0"  # stands for a tag that goes with the spaces before it
_CASELESS, _CAPITAL = regex.compile(r"\p{Lo}"), regex.compile(r"\p{Lu}")

_LOOKALIKES = {
    **dict.fromkeys("’‘‚‛ʼ`´′", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑‒", "-"),
    **dict.fromkeys("–—―", " - "),
    "œ": "oe",
    "æ": "ae",
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "ß": "ss",
}
# Accents, the vowel marks that Arabic and Hebrew mostly do without, and joiners. Other scripts' marks are letters.
_DISPENSABLE = regex.compile(r"[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u0652\u200b-\u200d]")
_QUOTED = regex.compile(r"(?<!\w)'(?!(?i:tis|twas|em|til)\b)(\w.{0,300}?)'(?!\w)")
_APOSTROPHE = regex.compile(r"(?<=[\p{L}\p{M}])['’·׳״](?=\p{L})")


def clean(language: str | None, characters: str = "") -> Rewrite:
    """Composes, collapses white space and drops what is invisible. A given vocabulary's `characters` stay."""
    held = set(characters)
    spared = "".join(regex.escape(each) for each in sorted(held - {" "}) if _is_unclean(each))
    kept = f"(?:{_NEEDED}{f'|[{spared}]' if spared else ''})"
    invisible = regex.compile(f"{kept}(*SKIP)(*FAIL)|{_INVISIBLE}", regex.VERSION1)
    never_needed = regex.compile(f"[{_NEEDED_SOMEWHERE}{spared}](*SKIP)(*FAIL)|{_INVISIBLE}", regex.VERSION1)
    spaces = regex.compile(rf"{kept}(*SKIP)(*FAIL)|(?:(?!{kept})[\s\x1c-\x1f])+", regex.VERSION1)
    around_spared = regex.compile(f"([{spared}])" if spared else "(?!)", regex.VERSION1)

    @functools.cache
    def as_held(character: str) -> str:
        pieces = unicodedata.normalize("NFD", character)
        return pieces if character not in held and held.issuperset(pieces) else character

    def rewrite(text: str) -> str:
        if text.isascii() and text.isprintable():
            text = single_spaced(text)
        else:
            text = invisible.sub("", never_needed.sub("", text))  # those would part a joiner from its letter
            text = _between(around_spared, functools.partial(unicodedata.normalize, "NFC"), text)
            text = spaces.sub(" ", text).strip()
            text = "".join(map(as_held, text)) if held else text
        return "" if text in _EMPTY_CELLS else text

    return rewrite


def _is_unclean(character: str) -> bool:
    is_invisible = regex.match(_INVISIBLE, character, regex.VERSION1)
    return bool(character.isspace() or is_invisible or not unicodedata.is_normalized("NFC", character))


def sounds_as_tags(language: str | None) -> Rewrite:
    """`(Laughs)` becomes `[laughs]`, for whichever rule takes tags out."""
    return functools.partial(SOUND.sub, lambda sound: f"[{sound[1].lower()}]")


def unspoken(language: str | None, tokens: Sequence[str] = ()) -> Rewrite:
    """Takes out tags and footnote marks, but for the tags that are a vocabulary's `tokens`."""
    is_token = _any_of(tokens).fullmatch

    def without_tag(tag: regex.Match[str]) -> str:
        is_name = language in (None, "en") and _NAME.match(tag.string, tag.start())
        if is_token(tag[0]) or is_name or _MAY_BE_SPOKEN.match(tag.string, tag.start()):
            return tag[0]
        return _CLOSING_UP if _NEEDS_NO_SPACE.match(tag.string, tag.end()) else " "

    def rewrite(text: str) -> str:
        shorter = _FOOTNOTE.sub("", TAG.sub(without_tag, _STYLING.sub("", text)))
        return text if shorter == text else regex.sub(f" *{_CLOSING_UP}| +(?= )", "", shorter).strip()

    return rewrite


def uncapitalised(language: str | None, tokens: Sequence[str] = ()) -> Rewrite:
    """Lowers a text that is all in capitals. A cased model never writes so, and espeak would spell out IT and US."""
    whole = _any_of(tokens)

    def rewrite(text: str) -> str:
        words = whole.sub("", text) if tokens else text
        if not words.isupper() or len(_CAPITAL.findall(words)) <= 1 + 4 * len(_CASELESS.findall(words)):
            return text
        return _between(whole, functools.partial(lower, language=language), text)

    return rewrite


def spelled(language: str | None, characters: str, tokens: Sequence[str] = ()) -> Rewrite:
    """Writes the text in a vocabulary's `characters`, as far as that leaves what is said as it is."""
    held, whole = set(characters), _any_of(tokens)
    has_upper, has_lower = any(map(str.isupper, held)), any(map(str.islower, held))
    recase = functools.partial(upper if has_upper else lower, language=language) if has_upper != has_lower else str

    def lowered(character: str) -> str:
        """A capital that it lacks, or the final sigma. Never the other way, which would put capitals into words."""
        return "σ" if character == "ς" else character.lower()

    @functools.cache
    def folded(character: str) -> str:
        if character in held:
            return character
        plain = _LOOKALIKES.get(character.lower(), character)
        if character.isalpha() or character.isdecimal() or unicodedata.category(character)[0] == "P":
            plain = unicodedata.normalize("NFKC", plain)  # ligatures and wide forms, but not ² or ½
        bare = unicodedata.normalize("NFC", _DISPENSABLE.sub("", unicodedata.normalize("NFD", plain)))
        forms = plain, unicodedata.normalize("NFD", plain), lowered(plain), bare, lowered(bare)
        return next((form for form in map(recase, forms) if held.issuperset(form.strip())), character)

    def mark(found: regex.Match[str]) -> str:
        before, after = found.string[found.start() - 1 : found.start()], found.string[found.end() : found.end() + 1]
        if found[0] in ("[", "]") or (before.isdecimal() and after.isdecimal()):
            return found[0]  # what it means is in doubt, so a vocabulary that lacks it rejects the row
        is_in_a_word = {"'": before.isalpha() or after.isalpha(), "-": before.isalpha() and after.isalpha()}
        if "." not in held and not is_in_a_word.get(found[0], True):
            return " "  # such a vocabulary holds it only as a part of words
        return "".join(filter(held.__contains__, found[0])) or ("" if found["unspaced"] else " ")

    def respell(text: str) -> str:
        text = "".join(map(folded, recase(text)))
        text = PUNCTUATION.sub(mark, text if "." in held else _QUOTED.sub(r"\1", text))
        return _APOSTROPHE.sub(lambda found: found[0] if found[0] in held else "", text)

    return lambda text: regex.sub(r" +(?= |[,.;:!?](?: |$))", "", _between(whole, respell, text)).strip()


def sparing_timestamps(rewrite: Rewrite, text: str) -> str:
    return _between(_any_of(()), rewrite, text)


def _any_of(tokens: Sequence[str]) -> regex.Pattern[str]:
    """Whisper's timestamps are tokens too, though older vocabularies do not list them."""
    return regex.compile(f"({'|'.join([_TIMESTAMP, *map(regex.escape, tokens)])})")


def _between(kept: regex.Pattern[str], rewrite: Rewrite, text: str) -> str:
    """`kept` has one group."""
    return "".join(part if index % 2 else rewrite(part) for index, part in enumerate(kept.split(text)))


BY_NAME: dict[str, Callable[..., Rewrite]] = {
    rule.__name__: rule for rule in (clean, sounds_as_tags, unspoken, uncapitalised, spelled)
}
