"""Untimed text as words and sentences. Joined again, the words give the text back with its spaces tidied."""

from dataclasses import dataclass

import regex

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


@dataclass(slots=True)
class Word:
    text: str  # with its punctuation, and the space after it if there is one
    is_wildcard: bool  # a number, a sign or an abbreviation, whose letters do not tell how it is said
    ends_sentence: bool = False
    speaker: str | None = None
    starts_turn: bool = False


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
