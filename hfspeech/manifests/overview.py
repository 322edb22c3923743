"""The net under all readers: saying how a manifest was read, and doubting transcripts that do not look like speech."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from hfspeech.audio.locations import AUDIO_SUFFIXES

_NUMBERS = re.compile(r"[-+]?\d[\d\s.,:e+-]*")
_FILE_SUFFIXES = (*AUDIO_SUFFIXES, ".txt", ".lab", ".npy", ".json", ".textgrid")
_PATH = re.compile(r"(?:[A-Za-z]:|[.~]*)[/\\]\S+|[^\s/\\]+(?:[/\\][^\s/\\]+){2,}")
_FROM_EACH_CHUNK, _MOST_KEPT = 64, 4096
_FEWEST_FOR_ONE_WORD = 10  # a few rows may well say the same word


@dataclass(frozen=True)
class Reading:
    """How one manifest was understood."""

    name: str  # without its folders
    format: str
    taken: Mapping[str, str]  # for each column that was filled, the manifest's name for the field that filled it
    fields: tuple[str, ...]  # all those in its first rows
    first_row: Mapping[str, object] | None  # the first sound one: its id, audio as written, times, speaker, text


class TranscriptSample:
    """Some of a manifest's transcripts, from all over it."""

    def __init__(self) -> None:
        self._texts: list[str] = []

    def add(self, texts: pa.ChunkedArray) -> None:
        if len(self._texts) < _MOST_KEPT:
            spread = texts.take(list(range(0, len(texts), 1 + len(texts) // _FROM_EACH_CHUNK)))
            self._texts += [text.strip()[:200] for text in spread.to_pylist() if text.strip()]

    def doubt(self) -> str | None:
        """What most of them are, if that is not speech."""
        texts = self._texts
        numbers = [text for text in texts if _NUMBERS.fullmatch(text)]
        files = [text for text in texts if text.lower().endswith(_FILE_SUFFIXES) or _PATH.fullmatch(text)]
        for kind, found in (("bare numbers", numbers), ("paths", files)):
            if 2 * len(found) > len(texts):
                return f"{kind}, such as {found[0][:60]!r}"
        symbols = Counter(text.split()[0] for text in texts if len(set(text.split())) == 1)
        for symbol, count in symbols.most_common(1):
            is_word = any(map(str.isalnum, symbol))
            if count >= max(_FEWEST_FOR_ONE_WORD, 0.9 * len(texts)) or (not is_word and 2 * count > len(texts)):
                return f"the one symbol {symbol[:60]!r}"
        return None
