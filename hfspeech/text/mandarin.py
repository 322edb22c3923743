"""Mandarin text as it is spoken: clauses of Chinese characters, with the numbers written out."""

import regex

from hfspeech.errors import RowError, import_extra

# A full-width comma is always a pause, where a narrow one may stand between thousands.
_FULL_WIDTH = {point: point - 0xFEE0 for point in range(0xFF01, 0xFF5F)} | {ord("，"): ord("、")}
_PROSODY_MARK = regex.compile(r"#[1-4](?!\d)")  # in Baker's transcripts
_THOUSANDS = regex.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?![\d,])")
_AMBIGUOUS = regex.compile(r"[\dA-Za-z]+(?:[-:~–]\d+)+|\d+(?:\.\d+){2,}")  # a time, score, range, date or code?
_DIGIT_BY_DIGIT = regex.compile(r"(?<![\d.]|\d,)(?:0\d+(?![\d月日号点时分秒])|\d{11,})")  # as in telephone numbers
_COUNT_OF_YEARS = regex.compile(r"(?<![\d.])\d{2,3}(?=年)")  # cn2an would read it as a date
_BELOW_ZERO = regex.compile(r"-(?=[\d.]+℃)")
_TWO_OF = regex.compile(
    r"(?<![\d.第/])2(?=[个個位只条张本件次天年周岁种名家台辆倍斤米元块人百千万亿]|小时|分钟|公[里斤])"
)
_PAUSE = regex.compile(r"[,.;:!?。、…—~]+")
_UNSPOKEN = regex.compile(r"[\s\p{Cf}\p{P}--[#%&@/‰]]+", regex.VERSION1)
_NOT_CHINESE = regex.compile(r"\P{Han}+")


def clauses(text: str) -> list[str]:
    """`"他说：“涨了5%。”"` gives `["他说", "涨了百分之五"]`. What cannot be read aloud for certain is an error."""
    spelled = _spell_numbers(_PROSODY_MARK.sub("", text.translate(_FULL_WIDTH)))
    spoken = [_UNSPOKEN.sub("", clause) for clause in _PAUSE.split(spelled)]
    for clause in spoken:
        if foreign := _NOT_CHINESE.search(clause):
            raise RowError("bad_text", f"pinyin cannot read {foreign[0][:20]!r}. Write it in Chinese characters")
    return [clause for clause in spoken if clause]


def _spell_numbers(text: str) -> str:
    cn2an = import_extra("cn2an", "zh", "Reading Mandarin")
    text = regex.sub(r"(?<=\d)\s+(?=\p{Han})", "", text)
    if ambiguous := _AMBIGUOUS.search(text):
        raise RowError("bad_text", f"{ambiguous[0][:20]!r} can be read in several ways. Write it in Chinese characters")
    text = _DIGIT_BY_DIGIT.sub(lambda number: "".join("零一二三四五六七八九"[int(digit)] for digit in number[0]), text)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    text = _BELOW_ZERO.sub("零下", text).replace("℃", "摄氏度")
    text = _COUNT_OF_YEARS.sub(lambda number: cn2an.an2cn(int(number[0])), text)
    return cn2an.transform(_TWO_OF.sub("两", text), "an2cn")
