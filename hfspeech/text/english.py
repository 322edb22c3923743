"""icefall's English cleaner. Its faults are kept on purpose: models trained on its ids need the same ones."""

import re
import unicodedata

from hfspeech.errors import RowError, import_extra

_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_SCALES = (
    *("thousand", "million", "billion", "trillion", "quadrillion", "quintillion", "sextillion", "septillion"),
    *("octillion", "nonillion", "decillion"),
)
_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth"}
_ORDINALS |= {"twelve": "twelfth"}
_ABBREVIATIONS = [
    (re.compile(rf"\b{short}\."), long)
    for short, long in re.findall(
        r"(\w+)=(\w+)",
        "mrs=misess mr=mister dr=doctor st=saint co=company jr=junior maj=major gen=general drs=doctors rev=reverend "
        "lt=lieutenant hon=honorable sgt=sergeant capt=captain esq=esquire ltd=limited col=colonel ft=fort",
    )
]
_SYMBOLS = str.maketrans({";": ",", ":": ",", "-": " ", "&": "and"} | dict.fromkeys('()[]<>"', ""))
# Where text-unidecode differs from the Unidecode that icefall uses, which is GPL only.
_AS_UNIDECODE = {ord("¼"): " 1/4", ord("½"): " 1/2", ord("¾"): " 3/4", ord("™"): "(tm)"}
_AS_UNIDECODE |= dict.fromkeys(range(0x2060, 0x206A), "")
_MATHEMATICAL = re.compile("[\U0001d400-\U0001d7ff]")


def clean(text: str) -> str:
    """`clean("Dr. Li paid $2.")` is `"DOCTOR LI PAID TWO DOLLARS."`."""
    if not text.isascii():
        text = _MATHEMATICAL.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text.translate(_AS_UNIDECODE))
        text = import_extra("text_unidecode", "tts", "The icefall cleaner").unidecode(text)
    text = re.sub(r"\d[\d,]+\d", lambda match: match[0].replace(",", ""), text.lower())
    text = re.sub(r"\$([\d.,]*\d)", lambda match: _dollars(match[1]), text)
    text = re.sub(r"(?<!\d)(\d+)\.(\d+)", r"\1 point \2", text)
    text = re.sub(r"(?<!\d)(\d+)(?:st|nd|rd|th)", lambda match: _ordinal(_integer(match[1])), text)
    text = re.sub(r"\d+", lambda match: _number(_integer(match[0])), text)
    for pattern, long in _ABBREVIATIONS:
        text = pattern.sub(long, text)
    return re.sub(r"\s+", " ", text.translate(_SYMBOLS).upper())


def _integer(digits: str) -> int:
    digits = digits.lstrip("0")
    if "," in digits or len(digits) > 3 * (len(_SCALES) + 1):
        raise RowError("bad_text", f"the icefall cleaner cannot read the number {digits:.40}. Spell it out")
    return int(digits or 0)


def _dollars(amount: str) -> str:
    if amount.count(".") > 1:
        return f"{amount} dollars"
    dollars, _, cents = amount.partition(".")
    parts = ((_integer(dollars), "dollar"), (_integer(cents), "cent"))
    return ", ".join(f"{count} {unit}{'s' * (count != 1)}" for count, unit in parts if count) or "zero dollars"


def _below_thousand(number: int, conjunction: str = "") -> str:
    hundreds, rest = divmod(number, 100)
    tens, units = divmod(rest, 10)
    words = _SMALL[rest] if rest < 20 else _TENS[tens - 2] + (f"-{_SMALL[units]}" if units else "")
    if not hundreds:
        return words
    return f"{_SMALL[hundreds]} hundred" + (f" {conjunction}{words}" if rest else "")


def _cardinal(number: int, conjunction: str = "") -> str:
    higher, units = divmod(number, 1000)
    groups: list[str] = []
    for scale in _SCALES:
        higher, group = divmod(higher, 1000)
        if group:
            groups.insert(0, f"{_below_thousand(group, conjunction)} {scale}")
    if groups and 0 < units < 100:
        return f"{', '.join(groups)} {conjunction}{_below_thousand(units)}"
    return ", ".join([*groups, _below_thousand(units, conjunction)] if units or not groups else groups)


def _number(number: int) -> str:
    if not (1000 < number < 2000 or 2010 <= number < 3000):
        return _cardinal(number)
    century, year = divmod(number, 100)
    return f"{_cardinal(century)} " + ("hundred" if not year else f"{'oh ' * (year < 10)}{_cardinal(year)}")


def _ordinal(number: int) -> str:
    def inflect(match: re.Match[str]) -> str:
        return _ORDINALS.get(match[0]) or re.sub("ty$", "tie", match[0]) + "th"

    return re.sub("[a-z]+$", inflect, _cardinal(number, "and "))
