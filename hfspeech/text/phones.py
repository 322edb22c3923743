"""Aligned phones and tones to ids, by Parakeet's rule."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from hfspeech.auto import registered
from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_lines
from hfspeech.text.base import SpeechTokenizer, Vocabulary, as_lines
from hfspeech.text.vocabulary import UNK

_PAD = "<pad>"
_TONED = re.compile(r"(\w+)([0-5])")


def split_tones(labels: Iterable[str]) -> tuple[list[str], list[str]]:
    """`["ang3", "sil"]` gives `(["ang", "sil"], ["3", "0"])`."""
    pairs = [match.groups() if (match := _TONED.fullmatch(label)) else (label, "0") for label in labels]
    return [phone for phone, _ in pairs], [tone for _, tone in pairs]


def _symbols(source: Vocabulary) -> list[str]:
    lines = read_lines(source) if isinstance(source, str | os.PathLike) else source
    return list(dict.fromkeys([_PAD, UNK, *map(str.strip, lines)]))


@registered("AutoTokenizer")
class PhoneTokenizer(SpeechTokenizer):
    """`<pad>` is 0 and `<unk>` 1, then come the file's lines, repeats skipped. An unlisted symbol is an error.

    Called on a string, it takes the phones between whitespace.
    """

    vocab_files_names = SpeechTokenizer.vocab_files_names | {"tones_file": "tones.txt"}
    _label_column = "phone_ids"

    def __init__(self, vocab_file: Vocabulary, tones_file: Vocabulary | None = None, **kwargs: Any) -> None:
        if vocab_file is None:
            raise HfspeechError("A PhoneTokenizer needs its vocab.txt, a list of phones with one on each line.")
        self.tone_list = None if tones_file is None else _symbols(tones_file)
        kwargs.update(pad_token=_PAD, unk_token=UNK)
        super().__init__(_symbols(vocab_file), **kwargs)

    def phones_to_ids(self, phones: Sequence[str]) -> list[int]:
        return [self._convert_token_to_id(phone) for phone in phones]

    def tones_to_ids(self, tones: Sequence[str]) -> list[int]:
        if self.tone_list is None:
            raise HfspeechError("This tokenizer has no tones. Give it a tones_file.")
        for tone in tones:
            if tone not in self.tone_list:
                raise RowError("unknown_token", f"the tone {tone!r} is not in the list of tones, which are strings")
        return [self.tone_list.index(tone) for tone in tones]

    def _split(self, text: str) -> list[str]:
        return text.split()

    def _files(self) -> dict[str, bytes | None]:
        return super()._files() | {"tones.txt": None if self.tone_list is None else as_lines(self.tone_list)}
