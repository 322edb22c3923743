"""Mandarin text to the phones and tones of the Baker corpus, which Parakeet's models take."""

from dataclasses import dataclass
from itertools import pairwise
from types import ModuleType

import regex

from hfspeech.errors import RowError, import_extra

_INITIALS = "b p m f d t n l g k h zh ch sh r z c s j q x"
_FINALS = (
    "a ai ao an ang e ei en eng o ou ong ii iii i ia iao ian iang ie io iou iong in ing "
    "u ua uai uan uang uei uo uen ueng v ve van vn"
)
# In Parakeet's order, each final followed by its form with r.
PHONES = [*_INITIALS.split(), *(final + r for final in _FINALS.split() for r in ("", "r")), "sil", "sp"]
TONES = list("012345")

# Interjections that are not an initial and a final.
_IRREGULAR = {"n": ("", "en"), "ng": ("", "en"), "m": ("m", "u"), "hm": ("h", "en"), "hng": ("h", "eng")}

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


_IRREGULAR |= {"ê": ("", "ei"), "yo": ("", "io")}
# The dictionary marks 儿 as a suffix, by a neutral tone, in only some of the words where it is one.
_SUFFIX_R = regex.compile("(?<=[这那哪点会块玩事孩這點會塊])[儿兒](?![童子女歌科媳孙孫])")
_DIGITS = "零〇一二三四五六七八九"
# 一 keeps its first tone as an ordinal, as a digit among digits, and as the end of a word.
_COUNTING_YI = regex.compile(
    rf"(?<=[第初十统統唯之]|星期)一|(?<=[{_DIGITS}])一(?![百千万萬亿億])|(?<=[{_DIGITS}十][点點])一"
    rf"|一(?=[{_DIGITS}十月号號]|[点點][{_DIGITS}]|$)|(?<=月)一(?=日)"
)


@dataclass
class _Syllable:
    character: str
    spelling: str  # pinyin without its tone
    tone: str
    starts_word: bool
    ends_word: bool
    with_r: bool = False


def to_phones(text: str) -> list[str]:
    """`"你好，世界"` gives `sil n i2 h ao3 sp sh iii4 j ie4 sil`, as a list. Text with nothing to say gives none."""
    phones: list[str] = []
    for clause in clauses(text):
        syllables = _read(clause)
        _change_yi_and_bu(syllables, clause)
        syllables = _join_r(syllables, clause)
        _change_third_tones(syllables)
        phones.append("sp" if phones else "sil")
        phones += [phone for syllable in syllables for phone in _phones(syllable)]
    return [*phones, "sil"] if phones else []


def _pypinyin(module: str) -> ModuleType:
    return import_extra(f"pypinyin.{module}", "zh", "Reading Mandarin")


def _read(clause: str) -> list[_Syllable]:
    """The dictionary's reading of each character, within the longest words that it knows."""
    core = _pypinyin("core")
    syllables = []
    for word in core.Pinyin().seg(clause):
        readings = core.lazy_pinyin(word, core.Style.TONE3, errors="ignore", neutral_tone_with_five=True)
        if len(readings) != len(word):
            raise RowError("bad_text", f"the dictionary has no reading for {word:.20}. Write it another way")
        for position, (character, reading) in enumerate(zip(word, readings, strict=True)):
            syllables.append(_Syllable(character, reading[:-1], reading[-1], position == 0, position == len(word) - 1))
    return syllables


def _change_yi_and_bu(syllables: list[_Syllable], clause: str) -> None:
    """Both rise before a fourth tone, and 一 falls before the others.

    pypinyin's own sandhi stops at the edges of its words, so it is not used.
    """
    counting = {match.start() for match in _COUNTING_YI.finditer(clause)}
    for position, (syllable, following) in enumerate(pairwise(syllables)):
        before_fourth = following.tone == "4" or following.character in "个個不"
        if syllable.character == "不" and syllable.tone == "4" and before_fourth:
            syllable.tone = "2"
        elif position in counting:
            syllable.tone = "1"
        elif syllable.character == "一" and syllable.tone == "1" and (syllable.starts_word or not syllable.ends_word):
            syllable.tone = "2" if before_fourth else "4"


def _join_r(syllables: list[_Syllable], clause: str) -> list[_Syllable]:
    """The suffix 儿 is no syllable: it colours the one before it."""
    joined = syllables[:1]
    for position, (previous, syllable) in enumerate(pairwise(syllables), 1):
        is_suffix = syllable.tone == "5" or _SUFFIX_R.match(clause, position)
        if syllable.character in "儿兒" and is_suffix and previous.spelling != "er":
            previous.with_r = True
        else:
            joined.append(syllable)
    return joined


def _change_third_tones(syllables: list[_Syllable]) -> None:
    """A third tone before another rises: first within words, and then between them."""
    for between_words in (False, True):
        for syllable, following in pairwise(syllables):
            if syllable.tone == following.tone == "3" and following.starts_word == between_words:
                syllable.tone = "2"


def _phones(syllable: _Syllable) -> list[str]:
    spelling, convert = syllable.spelling, _pypinyin("contrib.tone_convert")
    initial, final = _IRREGULAR.get(spelling) or (convert.to_initials(spelling), convert.to_finals(spelling))
    if final == "i" and initial in ("z", "c", "s"):
        final = "ii"
    elif final == "i" and initial in ("zh", "ch", "sh", "r"):
        final = "iii"
    if final not in PHONES:
        raise RowError("bad_text", f"{syllable.character} is read {spelling}, which Baker's phones cannot spell")
    toned = final + ("r" if syllable.with_r else "") + syllable.tone
    return [initial, toned] if initial else [toned]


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
