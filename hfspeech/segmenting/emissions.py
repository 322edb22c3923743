"""A CTC model, and what it heard in the small form that alignment needs: a byte for each frame and letter."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from hfspeech.errors import RowError
from hfspeech.models.ctc import CtcEncoder
from hfspeech.segmenting.long_audio import BlockReader, OnProgress

# The columns of `Emissions.costs`. The letters follow these.
BLANK, OTHER_SPEECH, WILDCARD, FIRST_LETTER = range(4)

STEPS_PER_NAT = 16
WRONG_LETTER = 8.0  # nats; the most that a frame can cost, so that one misheard letter does not decide a sentence
_OTHER_SPEECH = 2.0  # for each frame of a letter that the text lacks
_WILDCARD = 1.6  # a little less, or a number that ends a sentence would be taken for other speech

_LETTER = regex.compile(r"[\p{L}\p{M}\p{N}]")
_SUBWORD = regex.compile(r"[▁#Ġ]*\p{L}{2,}")

_WINDOW_SECONDS = 10  # a longer one is slower for each second, and hears no better
_CONTEXT_SECONDS = 0.5  # on each side of a window: heard, but its frames are dropped
_PROBE_SECONDS = 0.32  # a whole number of frames of 10, 20, 40 or 80 ms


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

    def costs_between(self, start: float, end: float) -> np.ndarray:
        return self.costs[round(start / self.frame_seconds) : round(end / self.frame_seconds)]

    def letter_frames(self) -> np.ndarray:
        """The frame at which each letter of the greedy decoding begins."""
        return np.flatnonzero((self.heard != BLANK) & (np.diff(self.heard, prepend=BLANK) != 0))


class Alphabet:
    """A model's letters, without case. Its blank, its space and its punctuation all count as the blank."""

    def __init__(self, vocabulary: Mapping[str, int], space: str | None = "|") -> None:
        letters = {index: token.lower() for token, index in vocabulary.items() if _LETTER.fullmatch(token)}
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
        return _with_unwritten(costs, columns[best], best == self._space_id, frame_seconds)

    def sure_of(self, heard: np.ndarray, spaces: np.ndarray, frame_seconds: float) -> Emissions:
        """From each frame's one column, where nothing is known of the next best."""
        costs = np.full((len(heard), FIRST_LETTER + len(self._columns)), WRONG_LETTER * STEPS_PER_NAT, np.uint8)
        costs[np.arange(len(heard)), heard] = 0
        return _with_unwritten(costs, heard, spaces, frame_seconds)


def _with_unwritten(costs: np.ndarray, heard: np.ndarray, spaces: np.ndarray, frame_seconds: float) -> Emissions:
    costs[:, OTHER_SPEECH] = (heard != BLANK) * round(_OTHER_SPEECH * STEPS_PER_NAT)
    costs[:, WILDCARD] = (heard != BLANK) * round(_WILDCARD * STEPS_PER_NAT)
    return Emissions(costs, heard, spaces, frame_seconds)


def spells_with_letters(vocabulary: Collection[str]) -> bool:
    pieces, letters = (sum(map(bool, map(kind.fullmatch, vocabulary))) for kind in (_SUBWORD, _LETTER))
    return pieces < letters


class AcousticModel:
    """A CTC model that spells with single letters."""

    def __init__(self, family: CtcEncoder, model: Any) -> None:
        self._family, self._model, self._rate = family, model, family.sampling_rate
        # Measured, as the configurations of some models misstate it.
        probe = np.zeros(round(_PROBE_SECONDS * self._rate), np.float32)
        short, long = self._logits(probe), self._logits(np.tile(probe, 2))
        self.frame_seconds = _PROBE_SECONDS / (len(long) - len(short))
        tokenizer = family.tokenizer
        self.vocabulary = {token: index for token, index in tokenizer.get_vocab().items() if index < long.shape[1]}
        self.alphabet = Alphabet(self.vocabulary, getattr(tokenizer, "word_delimiter_token", None))

    def emissions(
        self, blocks: BlockReader, on_progress: OnProgress, book: str = "", language: str | None = None
    ) -> Emissions:
        """It spells what it hears, so it has no use for the book."""
        windows = self.windows(blocks, on_progress)
        return Emissions.joined([self.alphabet.emissions(logits, self.frame_seconds) for logits in windows])

    def windows(self, blocks: BlockReader, on_progress: OnProgress) -> Iterator[np.ndarray]:
        """`(frames, vocabulary)` logits. Windows begin on whole frames, so that times do not drift."""
        frames, context = round(_WINDOW_SECONDS / self.frame_seconds), round(_CONTEXT_SECONDS / self.frame_seconds)
        for start in blocks.starts(frames * self.frame_seconds, on_progress):
            before = context if start else 0
            end = start + (frames + context) * self.frame_seconds
            logits = self._logits(blocks.read(start - before * self.frame_seconds, end, self._rate))
            if not np.isfinite(logits).all():
                raise RowError("non_finite", f"the aligner's scores from {start:.0f} s are not numbers")
            yield logits[before : before + frames]

    def _logits(self, samples: np.ndarray) -> np.ndarray:
        return self._family.logits(self._model, self._family.request(samples, None))[0]
