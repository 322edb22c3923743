"""What a CTC model heard, in the small form that alignment needs: one byte for each frame and letter."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import regex

from hfspeech.errors import HfspeechError

# The columns of `Emissions.costs`. The letters follow these.
BLANK, OTHER_SPEECH, WILDCARD, FIRST_LETTER = range(4)

STEPS_PER_NAT = 16
WRONG_LETTER = 8.0  # nats; the most that a frame can cost, so that one misheard letter does not decide a sentence
_OTHER_SPEECH = 2.0  # for each frame of a letter that the text lacks
_WILDCARD = 1.6  # a little less, or a number that ends a sentence would be taken for other speech

_LETTER = regex.compile(r"[\p{L}\p{M}\p{N}]")
_SUBWORD = regex.compile(r"[▁#]*\p{L}{2,}")


@dataclass(frozen=True)
class Emissions:
    costs: np.ndarray  # (frames, columns) uint8: how much less likely than the frame's best, in steps
    heard: np.ndarray  # (frames,) the best column: BLANK or a letter
    spaces: np.ndarray  # (frames,) bool: the model ended a word here
    frame_seconds: float

    @classmethod
    def joined(cls, parts: Sequence["Emissions"]) -> "Emissions":
        return cls(
            np.concatenate([part.costs for part in parts]),
            np.concatenate([part.heard for part in parts]),
            np.concatenate([part.spaces for part in parts]),
            parts[0].frame_seconds,
        )

    def letter_frames(self) -> np.ndarray:
        """The frame at which each letter of the greedy decoding begins."""
        return np.flatnonzero((self.heard != BLANK) & (np.diff(self.heard, prepend=BLANK) != 0))


class Alphabet:
    """A model's letters, without case. Its blank, its space and its punctuation all count as the blank."""

    def __init__(self, vocabulary: Mapping[str, int], space: str | None = "|") -> None:
        letters = {index: token.lower() for token, index in vocabulary.items() if _LETTER.fullmatch(token)}
        if sum(bool(_SUBWORD.fullmatch(token)) for token in vocabulary) >= len(letters):
            raise HfspeechError("The aligner does not spell with single letters. Choose a CTC model that does.")
        self._columns = {letter: column for column, letter in enumerate(sorted({*letters.values()}), FIRST_LETTER)}
        self._column_of_id = {index: self._columns[letter] for index, letter in letters.items()}
        self._space_id = vocabulary.get(space or "", -1)

    def spell(self, word: str) -> tuple[list[int], int]:
        """The columns of a word's letters, and how many letters the model lacks. It may take `é` as `e`."""
        columns, lacking = [], 0
        for letter in _LETTER.findall(unicodedata.normalize("NFC", word).lower()):
            plainer = letter if letter in self._columns else unicodedata.normalize("NFKD", letter.casefold())
            known = [self._columns[part] for part in plainer if part in self._columns]
            columns += known
            lacking += not known and letter.isalpha()
        return columns, lacking

    def emissions(self, logits: np.ndarray, frame_seconds: float) -> Emissions:
        """From `(frames, vocabulary)` logits or log-probabilities."""
        columns = np.array([self._column_of_id.get(index, BLANK) for index in range(logits.shape[1])], np.int32)
        best = logits.argmax(axis=1)
        losses = np.minimum(np.take_along_axis(logits, best[:, None], 1) - logits, WRONG_LETTER)
        steps = np.rint(losses * STEPS_PER_NAT).astype(np.uint8)
        costs = np.full((len(logits), FIRST_LETTER + len(self._columns)), WRONG_LETTER * STEPS_PER_NAT, np.uint8)
        for index, column in enumerate(columns):
            np.minimum(costs[:, column], steps[:, index], out=costs[:, column])
        heard = columns[best]
        costs[:, OTHER_SPEECH] = (heard != BLANK) * round(_OTHER_SPEECH * STEPS_PER_NAT)
        costs[:, WILDCARD] = (heard != BLANK) * round(_WILDCARD * STEPS_PER_NAT)
        return Emissions(costs, heard, best == self._space_id, frame_seconds)
