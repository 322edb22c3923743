"""Numbers as words. The words come from CLDR's rules, by way of unicode-rbnf; this module finds what to ask it for."""

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import regex

from hfspeech.text.characters import upper

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

_LIBRARY_CODES = {"nb": "no", "tl": "fil"}
_MISREAD = {"bs", "ga", "lo", "lt", "my", "ta", "zu"}  # the library drops words, or has the wrong ones
_DECIMAL_POINT = regex.compile("ak|am|ar|ccp|chr|cy|ee|en|fa|fil|he|hi|ja|km|ko|lrc|ms|mt|ne|qu|sw|th|yue|zh")
_ORDINAL_DOT = regex.compile("cs|da|de|et|fi|fo|hr|hu|is|lb|lv|nn|no|pl|sk|sl|sr|tr")  # `3.` may be "third"
_YEARS_IN_HUNDREDS = ("af", "da", "de", "en", "nl", "nn", "no", "sv")
_ORDINAL_YEARS = ("be", "bg", "lv", "pl", "ru", "uk")  # in a case that only the grammar tells
_ROMANCE = ("es", "fr", "it", "pt")
_CHINESE = ("yue", "zh")

# What is said for each sign. `_` is the number, which otherwise comes first. Forms are one/other, or one/few/other.
_SIGNS = "%€$£"
_UNITS = {
    "cs": "procento/procenta/procent, euro/eura/eur, dolar/dolary/dolarů",
    "da": "procent, euro, dollar, pund",
    "de": "Prozent, Euro, Dollar, Pfund",
    "en": "percent, euro/euros, dollar/dollars, pound/pounds",
    "es": "por ciento, euro/euros, dólar/dólares",
    "fi": "prosentti/prosenttia, euro/euroa, dollari/dollaria",
    "fr": "pour cent, euro/euros, dollar/dollars",
    "hi": "प्रतिशत, यूरो, डॉलर",
    "id": "persen, euro, dolar",
    "it": "per cento, euro, dollaro/dollari",
    "ja": "_パーセント, _ユーロ, _ドル, _ポンド",
    "ko": "퍼센트, 유로, 달러, 파운드",
    "nl": "procent, euro, dollar, pond",
    "no": "prosent, euro, dollar, pund",
    "pl": "procent, euro, dolar/dolary/dolarów",
    "pt": "por cento, euro/euros, dólar/dólares",
    "ru": "процент/процента/процентов, евро, доллар/доллара/долларов",
    "sv": "procent, euro, dollar, pund",
    "tr": "yüzde _, avro, dolar, sterlin",
    "uk": "відсоток/відсотки/відсотків, євро, долар/долари/доларів",
    "vi": "phần trăm, euro, đô la",
    "yue": "百分之_, _歐元, _美元, _英鎊",
    "zh": "百分之_, _欧元, _美元, _英镑",
}
_ORDINAL_ENDINGS = {
    ("en", "st|nd|rd|th"): "ordinal",
    ("nl", "e|ste|de"): "ordinal",
    ("fr", "er|e|[èe]me"): "ordinal-masculine",
    ("fr", "re|ère"): "ordinal-feminine",
    ("es", r"\.?er"): "ordinal-masculine-adjective",
    ("es|it|pt", r"\.?º"): "ordinal-masculine",
    ("es|it|pt", r"\.?ª"): "ordinal-feminine",
}
# The word before a German ordinal tells its ending.
_GERMAN_ORDINALS = {"ordinal-n": "am|im|vom|zum|beim|zur|dem|den|des", "ordinal": "der|die|das"}
_GERMAN_MONTH = regex.compile(r"(?i)\. (?:Januar|Februar|März|April|Mai|Ju[nl]i|August|Oktober|\w{3,4}ember)\b")

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Khmer}ー]"
_SIGN = r"[\p{Sc}%‰％٪°℃℉§#№+±−×÷=^′″]"
_SCALE = r" (?:thousand|tausend|(?:m|b|tr)i(?:l[lihjy]|lj)\w*|mio|mrd|[bm]n)\b|[万萬亿億]"
_SPACE = r"[ \u00a0\u2009\u202f]"
# All that belongs with a number, so that it is read whole or not at all.
_EXPRESSION = regex.compile(
    rf"""(?:(?<![[\w\-.,)]--{_UNSPACED}])[-–](?=[\d\p{{Sc}}]) | (?<![\w.,])[.,](?=\d))?
    (?: [[\p{{L}}\p{{M}}]--{_UNSPACED}] | [\p{{N}}--{_UNSPACED}] | {_SIGN}
      | (?<=\d) (?: [-–~.,:/⁄'’٫٬．：](?=\d) | ['’]s\b | \.(?=[ºª]|er\b) | ,[-–] | {_SPACE}(?={_SIGN}(?!\d)) )
      | (?<=[\d%])[-–](?=\p{{Sc}}?\d) | (?<=[\p{{Sc}}§#№]){_SPACE}(?=\d)
      | (?<=(?<![\d.,:])\d{{1,3}}){_SPACE}(?=\d{{3}}(?!\d))
      | (?<=\p{{Sc}}\s?[\d.,]{{1,20}})(?-x:{_SCALE}) | (?<=\d)(?-x:{_SCALE})\.?\s?(?=\p{{Sc}}(?!\d))
    )++""",
    regex.VERBOSE | regex.VERSION1 | regex.IGNORECASE,
)
_PARTS = regex.compile(
    r"(?P<minus>[-–−])?(?P<before>[%€$£])? ?(?P<digits>\d(?:[\d.,'’ ٫٬]*\d)?)"
    r"(?P<scale> (?:thousand|(?:m|b|tr)illion))? ?(?P<after>[%€$£])?(?P<ending>\D*)"
)
_PAIR = regex.compile(r"(\d+)([-–:])(\d+)")  # a range, a score or a time
_PLAIN_FORMS = str.maketrans("％٪．\u00a0\u2009\u202f", "%%.   ")
_ONE_OF_A_SCALE = regex.compile(r"^one (?=hundred|thousand|\w+illion)")
_DIGIT = regex.compile(r"\d")
_INVISIBLE = regex.compile(r"[\p{Cf},]")  # with the commas that some rules put after thousands
_LONGEST = 40  # characters of an expression
_MOST_DIGITS = 15  # the library looks up its rules by a float
_MOST_UNGROUPED_DIGITS = 9  # more are a telephone number or a code


class Number(NamedTuple):
    """`text[start:end]`, and what may stand in its place."""

    start: int
    end: int
    readings: list[str]  # the likeliest first; empty if none is known


def has_numbers(language: str) -> bool:
    """Whether numbers can be read in the language of this ISO 639 code."""
    return _engine(_LIBRARY_CODES.get(language, language)) is not None


def has_fraction(number: str, language: str) -> bool:
    """As `3.5` and `1/2` have, whose digits alone are another number. `1,000` in English and `1.2.3` have none."""
    found = regex.search(r"([.,٫/⁄])(\d+)\D*$", number)
    if not found or number[: found.end()].count(found[1]) > 1:
        return False
    return len(found[2]) != 3 or found[1] != ("," if _DECIMAL_POINT.fullmatch(language) else ".")


def write_out(text: str, language: str) -> str:
    """`"$5 in 1455"` gives `"five dollars in fourteen fifty-five"`. What has no sure reading stays as it is."""
    parts, position = [], 0
    for found in _expressions(text, language):
        if likeliest := found.likeliest():
            parts += [text[position : found.start], found.as_written(*likeliest)]
            position = found.end
    return "".join(parts) + text[position:]


def find_numbers(text: str, language: str) -> list[Number]:
    """Each number with every way in which it may have been said, for the audio to choose among."""
    numbers = []
    for found in _expressions(text, language):
        readings = (found.as_written(*reading) for reading in filter(None, [found.likeliest(), *found.readings()]))
        numbers.append(Number(found.start, found.end, list(dict.fromkeys(readings))))
    return numbers


def _expressions(text: str, language: str) -> Iterator["_Expression"]:
    if _DIGIT.search(text) and has_numbers(language):
        case = "upper" if text.isupper() else "lower" if text.islower() else None
        for match in _EXPRESSION.finditer(text):
            if _DIGIT.search(match[0]):
                yield _Expression(match, _LIBRARY_CODES.get(language, language), case)


@functools.cache
def _engine(language: str) -> "RbnfEngine | None":
    from unicode_rbnf import RbnfEngine

    is_known = language in RbnfEngine.get_supported_languages() and language not in _MISREAD
    return RbnfEngine.for_language(language) if is_known else None


@functools.lru_cache(maxsize=1 << 14)
def _say(number: int | str, language: str, rules: str = "") -> str:
    """By the rules `spellout-{rules}`, or those for counting. Empty if the language has no such reading."""
    from unicode_rbnf.engine import RbnfError

    rules = rules or ("cardinal" if language in _CHINESE else "numbering")  # their numbering writes 零 as 〇
    engine = _engine(language)
    try:
        words = "".join(engine.iter_format_number(number, f"spellout-{rules}")) if engine else ""
    except (RbnfError, RecursionError):
        return ""
    return "" if regex.search(r"[\d#]", words) else _INVISIBLE.sub("", words).strip()


@functools.cache
def _rule_names(language: str, kinds: str) -> list[str]:
    engine = _engine(language)
    names = [name for name, rules in engine.rulesets.items() if not rules.is_private] if engine else []
    return [match[1] for name in names if (match := regex.fullmatch(rf"spellout-((?:{kinds}).*)", name))]


def _around(whole: str, opening: str, closing: str) -> str:
    """The word between two others, with its spaces: how a rule says the decimal mark."""
    return whole[len(opening) : -len(closing)] if whole.startswith(opening) and whole.endswith(closing) else ""


class _Reading(NamedTuple):
    words: str
    takes_dot: bool = False  # the dot after the digits marked an ordinal


class _Expression:
    """One number with its signs. `whole` is empty if it is no plain number, as in `v1.2.3` or `3:30`."""

    def __init__(self, match: regex.Match, language: str, case: str | None) -> None:
        self.language, self.case = language, case
        self.start, self.end = match.span()
        self.before, self.after = (
            match.string[max(0, self.start - 8) : self.start],
            match.string[self.end : self.end + 16],
        )
        self.text = match[0].translate(_PLAIN_FORMS).lower() if len(match[0]) <= _LONGEST else ""
        parts = _PARTS.fullmatch(self.text)
        named = parts.groupdict("") if parts else dict.fromkeys(_PARTS.groupindex, "")
        self.minus, self.scale, self.ending = named["minus"], named["scale"], named["ending"]
        self.sign = named["before"] + named["after"]
        self.whole, self.fraction = self._parse(named["digits"])
        self.is_bare = self.text.isdecimal()
        self.has_dot = bool(_ORDINAL_DOT.fullmatch(language)) and self.is_bare and self.after.startswith(".")
        self.has_dot &= len(self.whole) <= 3
        self.end += self.has_dot

    def _parse(self, digits: str) -> tuple[str, str]:
        point, groups = (".", ",") if _DECIMAL_POINT.fullmatch(self.language) else (",", ". ")
        grouped = rf"\d{{1,3}}(?P<mark>[{groups}'’٬])(?:\d{{2,3}}(?P=mark))*\d{{3}}"  # India groups by two
        match = regex.fullmatch(rf"(?P<whole>{grouped}|\d+)(?:[{point}٫](?P<fraction>\d+))?", digits)
        if not match or (match["mark"] in (".", " ") and regex.search(r"\D\d\d\D", match["whole"])):
            return "", ""
        whole, fraction = (
            "".join(str(int(digit)) for digit in _DIGIT.findall(part or "")) for part in match.group(1, 3)
        )
        return (whole, fraction) if len(whole) <= _MOST_DIGITS else ("", "")

    def as_written(self, words: str, takes_dot: bool) -> str:
        """In the case of the text, and with the dot of a sentence that ends here."""
        if self.case == "upper":
            words = upper(words, self.language)
        keeps_dot = self.has_dot and not (takes_dot and regex.match(r"\.\s*[\w,]", self.after))
        return (words.lower() if self.case == "lower" else words) + "." * keeps_dot

    def likeliest(self) -> _Reading | None:
        """None where that would be a guess."""
        language, whole = self.language, self.whole
        if not whole or regex.match(r"0\d", whole) or (self.is_bare and len(whole) > _MOST_UNGROUPED_DIGITS):
            return None
        if self.has_dot:
            if rules := self._german_ordinal():
                return _Reading(self._say(whole, rules), takes_dot=True)
            if regex.match(r"\.\s*[\w,]", self.after):
                return None
        if self.is_bare:
            is_year = 1100 <= int(whole) < 2100
            if self._depends_on_grammar() or (is_year and language in _ORDINAL_YEARS):
                return None
            if is_year and language in _YEARS_IN_HUNDREDS:
                return _Reading(self._say(whole, "numbering-year"))
            if language in _CHINESE and len(whole) == 4 and self.after.startswith("年"):
                return _Reading(self._digit_by_digit(whole))
        return next(self.readings(), None)

    def _german_ordinal(self) -> str:
        if self.language != "de":
            return ""
        fitting = (
            rules for rules, words in _GERMAN_ORDINALS.items() if regex.search(rf"(?i)\b({words}) $", self.before)
        )
        return next(fitting, "ordinal-r" if _GERMAN_MONTH.match(self.after) else "")

    def _depends_on_grammar(self) -> bool:
        """As German `1 Jahr` and `1 Woche`, and Chinese `2个`."""
        if self.language in _CHINESE:
            return (
                self.whole == "2" and self.before[-1:] != "第" and bool(regex.match(r"(?![月日号號])\p{L}", self.after))
            )
        is_one_of = self.whole == "1" and bool(regex.match(r" \p{L}", self.after))
        return is_one_of and len({self._say(1, rules) for rules in _rule_names(self.language, "cardinal")}) > 1

    def readings(self) -> Iterator[_Reading]:
        """The usual ones first."""
        if self.whole:
            minus = self._say(-2).removesuffix(self._say(2)) if self.minus else ""
            if not self.minus or minus not in ("", self._say(-2)):
                yield from (_Reading(minus + words) for words in self._unsigned() if words)
        if self.is_bare and self.whole:  # as in `May 3` and `Henry 8`
            for words in filter(None, (self._say(self.whole, name) for name in _rule_names(self.language, "ordinal"))):
                yield _Reading(words, takes_dot=True)
                if self.language == "en":
                    yield _Reading(f"the {words}")
        elif pair := _PAIR.fullmatch(self.text):
            links = [" ", " to "] if self.language == "en" and pair[2] != ":" else [" "]
            for parts in itertools.product(self._integers(pair[1]), links, self._integers(pair[3])):
                yield _Reading("".join(parts))

    def _unsigned(self) -> list[str]:
        if self.sign:
            return [] if self.ending or (self.scale and self.language != "en") else self._amounts()
        if not self.ending:
            return self._quantities()
        if self.fraction:
            return []
        for (languages, endings), rules in _ORDINAL_ENDINGS.items():
            if regex.fullmatch(languages, self.language) and regex.fullmatch(endings, self.ending):
                return [self._say(self.whole, name) for name in (rules, f"{rules}-verbose")]
        if self.language == "en" and self.ending in ("s", "'s", "’s") and self.whole.endswith("0"):
            return [regex.sub("y$", "ie", self._say(self.whole, "numbering-year")).removeprefix("one ") + "s"]
        return []

    def _quantities(self, rules: str = "") -> list[str]:
        wholes = self._integers(self.whole, rules)
        if not self.fraction:
            return wholes
        points = (
            _around(self._say("3.5", name), self._say(3, name), self._say(5, name))
            for name in _rule_names(self.language, "numbering$|cardinal")
        )
        point = next(filter(str.strip, points), "").replace("・", "点")
        fractions = [self._digit_by_digit(self.fraction), *self._integers(self.fraction)]
        if self.language in _ROMANCE and regex.fullmatch(r"[1-9]\d", self.fraction):
            fractions.insert(0, self._say(self.fraction))
        if self.language == "en" and self.whole == "0":
            wholes += ["oh", "nought", ""]
        return [f"{whole}{point}{fraction}".strip() for whole in wholes for fraction in fractions] if point else []

    def _amounts(self) -> list[str]:
        from unicode_rbnf.plural_rules import get_plural_category

        units = dict(zip(_SIGNS, _UNITS.get(self.language, "").split(", "), strict=False))
        is_money = self.sign != "%"
        needs_of = is_money and self.language in _ROMANCE and self.whole.endswith("000000")  # un million d'euros
        if not units.get(self.sign) or needs_of:
            return []
        has_cents = is_money and len(self.fraction) == 2 and not self.scale and "_" not in units[self.sign]
        forms = units[self.sign].split("/")
        is_count = not self.scale and (has_cents or not self.fraction)
        category = get_plural_category(self.language, int(self.whole)) if is_count else "other"
        unit = forms[0 if category == "one" else 1 if category == "few" and len(forms) > 2 else -1]
        agrees = is_count and (is_money or self.language not in _ROMANCE)  # ein Prozent, but uno por ciento
        rules = "cardinal-masculine" if agrees and self._say(1, "cardinal-masculine") else ""
        article = ["a"] if (self.language, self.whole) == ("en", "1") and (has_cents or not self.fraction) else []
        if not has_cents:
            pattern = unit if "_" in unit else f"_ {unit}"
            return [pattern.replace("_", words + self.scale) for words in self._quantities(rules) + article]
        wholes, cents = self._integers(self.whole, rules) + article, self._say(self.fraction)
        if not int(self.fraction):
            return [f"{whole} {unit}" for whole in wholes]
        patterns = ["{whole} {unit} {cents}", "{whole} {cents}"]
        if self.language == "en":
            coin = (("pence", "penny") if self.sign == "£" else ("cents", "cent"))[self.fraction == "01"]
            in_full = ["{whole} {unit} and {cents} ", "{whole} {unit} {cents} "] if int(self.whole) else ["{cents} "]
            patterns[:0] = [pattern + coin for pattern in in_full]
        return [pattern.format(whole=whole, unit=unit, cents=cents) for pattern in patterns for whole in wholes]

    def _integers(self, digits: str, rules: str = "") -> list[str]:
        """As a count in each gender and case, as a year, in pairs, and digit by digit."""
        if len(digits) > _MOST_DIGITS or not self._say(digits):
            return []
        names = [rules, *_rule_names(self.language, "numbering|cardinal(?!-financial)")]
        if self.language in (*_CHINESE, "ja"):
            names = [name for name in names if "year" not in name]  # the library drops their zeros
        readings = [*(self._say(digits, name) for name in names), self._digit_by_digit(digits)]
        if self.language == "en":
            readings += [_ONE_OF_A_SCALE.sub(article, words) for words in readings for article in ("", "a ")]
            readings.append(self._digit_by_digit(digits).replace("zero", "oh"))
            if len(digits) in (3, 4):
                first, last = self._say(digits[:-2]), self._say(digits[-2:])
                in_hundreds = [f"{first} hundred {last}", f"{first} hundred and {last}"]
                in_pairs = f"{first} {'oh ' * (int(digits[-2:]) < 10)}{last}"
                readings += [in_pairs, *in_hundreds] if int(digits[-2:]) else [f"{first} hundred"]
        return list(dict.fromkeys(filter(None, readings)))

    def _digit_by_digit(self, digits: str) -> str:
        words = [self._say(digit) for digit in digits]
        return ("" if regex.match(_UNSPACED, words[0]) else " ").join(words)

    def _say(self, number: int | str, rules: str = "") -> str:
        return _say(int(number) if str(number).isdecimal() else number, self.language, rules)
