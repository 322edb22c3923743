"""Phones and tones to ids, by Parakeet's rule."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from transformers import BatchEncoding

from hfspeech.auto import registered
from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_lines
from hfspeech.text import pinyin
from hfspeech.text.base import SpeechTokenizer, Vocabulary, as_lines
from hfspeech.text.vocabulary import UNK, join_tones, split_tones

_PAD = "<pad>"


def _symbols(source: Vocabulary) -> list[str]:
    lines = read_lines(source) if isinstance(source, str | os.PathLike) else source
    return list(dict.fromkeys([_PAD, UNK, *map(str.strip, lines)]))


@registered("AutoTokenizer")
class PhoneTokenizer(SpeechTokenizer):
    """`<pad>` is 0 and `<unk>` 1, then come the file's lines, repeats skipped. An unlisted symbol is an error.

    Called on a string, it takes the phones between whitespace; with `g2p="pinyin"` it reads Mandarin text instead,
    and by default has Parakeet's lists of phones and tones. With a list of tones, it splits off each phone's final
    digit and also returns `tone_ids`, which `decode` takes back:

    >>> tokenizer = PhoneTokenizer(["sil", "uo"], list("012345"))
    >>> tokenizer("sil uo3")["tone_ids"]
    [2, 5]
    >>> tokenizer.decode([2, 3], tone_ids=[2, 5])
    'sil uo3'
    """

    vocab_files_names = SpeechTokenizer.vocab_files_names | {"tones_file": "tones.txt"}
    _label_column = "phone_ids"
    g2p: str | None = None  # the first pickles lack it

    def __init__(
        self,
        vocab_file: Vocabulary | None = None,
        tones_file: Vocabulary | None = None,
        *,
        g2p: str | None = None,
        **kwargs: Any,
    ) -> None:
        if g2p not in (None, "pinyin"):
            raise HfspeechError(f"Unknown g2p {g2p!r}. The only one is pinyin; for other languages use --unit espeak.")
        if g2p and vocab_file is None and not kwargs.get("name_or_path"):
            vocab_file = pinyin.PHONES
        if g2p and tones_file is None:
            tones_file = pinyin.TONES
        if vocab_file is None:
            raise HfspeechError("A PhoneTokenizer needs its vocab.txt, a list of phones with one on each line.")
        self.g2p = g2p
        self.tone_list = None if tones_file is None else _symbols(tones_file)
        kwargs.update(pad_token=_PAD, unk_token=UNK)
        if g2p:
            kwargs["g2p"] = g2p
        super().__init__(_symbols(vocab_file), **kwargs)

    def __call__(self, text: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        encoding = super().__call__(text, *args, **kwargs)
        if self.tone_list is not None and text is not None:
            # A tokenizer of the tones alone truncates and pads them just as we did the phones.
            sides = {"padding_side": self.padding_side, "truncation_side": self.truncation_side}
            of_tones = PhoneTokenizer(self.tone_list, model_max_length=self.model_max_length, **sides)
            encoding["tone_ids"] = of_tones(self._tones_of(text), *args, **kwargs)["input_ids"]
        return encoding

    def _tones_of(self, text: str | Sequence[Any]) -> str | list[Any]:
        if isinstance(text, str):
            return " ".join(self._phones_and_tones(text)[1])
        return [self._tones_of(part) for part in text]

    def _phones_and_tones(self, text: str) -> tuple[list[str], list[str]]:
        """The tones are empty if this tokenizer has none."""
        labels = pinyin.to_phones(text) if self.g2p else text.split()
        return (labels, []) if self.tone_list is None else split_tones(labels)

    def _pad(self, encoded_inputs: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if "tone_ids" in encoded_inputs:
            tones = super()._pad({"input_ids": encoded_inputs["tone_ids"]}, *args, **kwargs)
            encoded_inputs["tone_ids"] = tones["input_ids"]
        return super()._pad(encoded_inputs, *args, **kwargs)

    def decode(self, token_ids: Any, *args: Any, tone_ids: Any = None, **kwargs: Any) -> str | list[str]:
        """The phones between spaces, for one row of ids or a batch. With `tone_ids`, each ends in its tone."""
        if tone_ids is None:
            return super().decode(token_ids, *args, **kwargs)
        if self.tone_list is None or len(token_ids) != len(tone_ids):
            raise HfspeechError("tone_ids needs a tokenizer with tones, and one tone for each phone.")
        if len(token_ids) and np.ndim(token_ids[0]):
            rows = zip(token_ids, tone_ids, strict=True)
            return [str(self.decode(phones, *args, tone_ids=tones, **kwargs)) for phones, tones in rows]
        of_tones, decode_phone = PhoneTokenizer(self.tone_list), super().decode
        pairs = [
            (str(phone), str(of_tones.decode([int(tone_id)], skip_special_tokens=True)) or "0")
            for phone_id, tone_id in zip(token_ids, tone_ids, strict=True)
            if (phone := decode_phone([int(phone_id)], *args, **kwargs))  # empty for what is to be skipped
        ]
        return " ".join(join_tones([phone for phone, _ in pairs], [tone for _, tone in pairs]))

    def phones_to_ids(self, phones: Sequence[str]) -> list[int]:
        """The id of each phone."""
        return [self._convert_token_to_id(phone) for phone in phones]

    def tones_to_ids(self, tones: Sequence[str]) -> list[int]:
        """The id of each tone, given as a string such as `"3"`."""
        if self.tone_list is None:
            raise HfspeechError("This tokenizer has no tones. Give it a tones_file.")
        for tone in tones:
            if tone not in self.tone_list:
                raise RowError("unknown_token", f"the tone {tone!r} is not in the list of tones, which are strings")
        return [self.tone_list.index(tone) for tone in tones]

    def _split(self, text: str) -> list[str]:
        return self._phones_and_tones(text)[0]

    def _files(self) -> dict[str, bytes | None]:
        return super()._files() | {"tones.txt": None if self.tone_list is None else as_lines(self.tone_list)}
