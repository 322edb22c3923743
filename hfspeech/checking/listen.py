"""Transcripts that do not match their audio, and rows in another language, going by what a recogniser hears."""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hfspeech import hub, tables
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.checking import phrases
from hfspeech.checking.doubts import Doubt, doubts
from hfspeech.checking.findings import Group
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import HfspeechError, import_extra
from hfspeech.languages import language_code
from hfspeech.models.checkpoint import load_checkpoint
from hfspeech.models.listener import Hearing, Listener, Spoken
from hfspeech.models.remembered import Remembered
from hfspeech.models.scorers import Scale
from hfspeech.progress import progress_bar
from hfspeech.scan.scanning import Scan
from hfspeech.stages.segments import segments
from hfspeech.text.characters import SOUND, TAG, single_spaced
from hfspeech.text.comparing import written_alike

MISMATCH_ERROR_RATE = 0.45  # between the worst right transcript and the best wrong one in docs/check.md
# Nats. Each flags about 2 in 100 right rows in docs/check.md.
DOUBTFUL_GAIN: dict[Scale, float] = {"pieces": 9, "letters": 22, "decoder": 18}

_SURE_OF_ANOTHER, _UNLIKELY = 0.8, 0.02  # probabilities of the likeliest language, and of the row's
_KIN = ("bs hr sr", "id ms", "hi ur", "nb nn no da", "zh yue", "gl es pt", "ca oc", "de lb yi", "af nl", "bg mk")
_MOST_NAMED = 3  # stretches, in a finding's detail


class Comparison(NamedTuple):
    """Of a row's text with its audio. It is kept as JSON."""

    heard: str = ""
    error_rate: float = 0.0
    doubts: list[Doubt] = []  # noqa: RUF012
    scale: Scale | None = None  # None if single words could not be scored
    spoken: Spoken | None = None
    failure: str | None = None  # the model's, which says nothing of the transcript

    @property
    def is_wholly_wrong(self) -> bool:
        return self.error_rate > MISMATCH_ERROR_RATE

    @property
    def wrong_words(self) -> list[Doubt]:
        if self.is_wholly_wrong:
            return self.doubts
        return [each for each in self.doubts if self.scale and (each["gain"] or 0) > DOUBTFUL_GAIN[self.scale]]

    @property
    def score(self) -> float:
        """From 0.5 to 1 for a row with wrong words, and over 1 for one that is wholly wrong."""
        if self.is_wholly_wrong or not self.scale:
            return round(1 + self.error_rate, 3)
        gain = max(each["gain"] or 0 for each in self.wrong_words)
        return round(gain / (gain + DOUBTFUL_GAIN[self.scale]), 3)

    def at_speed(self, speed: float) -> "Comparison":
        """The source was heard, and the finding is of its copy."""
        moved: list[Doubt] = [
            {
                **each,
                "start": each["start"] and round(each["start"] / speed, 2),
                "end": each["end"] and round(each["end"] / speed, 2),
            }
            for each in self.doubts
        ]
        return self._replace(doubts=moved)


class ListeningCheck:
    def __init__(self, model: str, device: str | None) -> None:
        for module in ("torch", "jiwer", "onnxruntime"):
            import_extra(module, "train", "--listen")
        self._model, self._device = model, hub.choose_device(device)
        self._stamp = load_checkpoint(model, "recogniser").stamp

    @functools.cached_property
    def _listener(self) -> Listener:
        """Loaded for the first row that is not remembered."""
        return Listener(self._model, self._device)

    def __call__(self, scan: Scan) -> tuple[list[Group], list[str]]:
        """With a sentence for each cause that kept something from being judged."""
        wrong: dict[int, Comparison] = {}
        foreign: dict[int, tuple[str, Spoken]] = {}
        gaps = Counter[tuple[str, str]]()
        has_judged = False
        for position, language, compared in self._comparisons(scan):
            has_judged |= not compared.failure
            if compared.is_wholly_wrong or compared.wrong_words:
                wrong[position] = compared
            if language and compared.spoken and is_another_language(spoken := Spoken(*compared.spoken), language):
                foreign[position] = language, spoken
            gaps.update(_gaps(compared, language))
        if gaps and not has_judged:
            raise HfspeechError(f"--listen could not judge any row: {gaps.most_common(1)[0][0][1]}.")
        told = [
            f"--listen did not check {what}{phrases.count(rows, 'row')}: {why}." for (what, why), rows in gaps.items()
        ]
        return [_mismatches(wrong), _wrong_languages(foreign)], told

    def _comparisons(self, scan: Scan) -> Iterator[tuple[int, str | None, Comparison]]:
        positions = np.flatnonzero(scan.table["audio_hash"].is_valid())
        with (
            Remembered("listen", self._stamp) as remembered,
            progress_bar("Listening", len(positions)) as advance,
            AudioReader() as reader,
        ):
            for position, row in scan.originals(positions):
                clip, text = segments(row)[0].read(reader), row["text"][0].as_py() or ""
                (language,) = tables.values(row, ROW_LANGUAGE if ROW_LANGUAGE in row.column_names else "language")
                answer = remembered(clip, [language, text], functools.partial(self._compare, clip, text, language))
                yield position, language, Comparison(*answer).at_speed(scan.table["speed"][position].as_py() or 1)
                advance(1)

    def _compare(self, clip: Clip, text: str, language: str | None) -> Comparison:
        listener = self._listener  # a model that does not load stops the run
        try:
            return compare(text, listener.hear(clip, language), language)
        except HfspeechError as error:
            return Comparison(failure=str(error).rstrip("."))


def compare(text: str, hearing: Hearing, language: str | None) -> Comparison:
    heard, scorer, spoken = hearing
    if heard is None:
        return Comparison(spoken=spoken, failure="the recogniser loops, or writes more than was said")
    text = single_spaced(TAG.sub(" ", SOUND.sub(" ", text)))  # nobody says a tag
    error_rate = _error_rate(text, heard, language_code(language) or "en")
    with hub.quietly():
        found = doubts(text, heard, scorer, with_gains=error_rate <= MISMATCH_ERROR_RATE)
    return Comparison(heard, error_rate, found, scorer.scale if scorer else None, spoken)


def _error_rate(text: str, heard: str, language: str) -> float:
    """Of characters, as `evaluate` counts them."""
    import jiwer

    return float(jiwer.cer(*written_alike(text, heard, language)))


def is_another_language(spoken: Spoken, stated: str) -> bool:
    """Close kin are taken for one another too often to be told apart."""
    are_kin = any({spoken.language, language_code(stated)} <= {*kin.split()} for kin in _KIN)
    return spoken.probability >= _SURE_OF_ANOTHER and spoken.of_stated < _UNLIKELY and not are_kin


def _gaps(compared: Comparison, language: str | None) -> Iterator[tuple[str, str]]:
    """What of a row was not checked, and why."""
    if compared.failure:
        yield "", compared.failure
    elif not compared.is_wholly_wrong:
        if compared.doubts and not compared.scale:
            yield "single words in ", "that takes a CTC model, or a decoder that hears the whole row at once"
        elif any(each["gain"] is None for each in compared.doubts):
            yield "some words in ", "they are numbers or abbreviations, or the model cannot spell them"
        if compared.scale == "decoder":
            yield "every word of ", "a model with a decoder may miss most wrong ones, which a CTC model finds"
        if language and not compared.spoken:
            yield "the language of ", "that takes a multilingual Whisper, and 2 s of speech"


def _mismatches(wrong: dict[int, Comparison]) -> Group:
    def detail(at: int) -> str:
        if wrong[at].is_wholly_wrong:
            return f'character error rate {wrong[at].error_rate:.2f}; heard "{wrong[at].heard}"'
        words = wrong[at].wrong_words
        rest = [f"and {len(words) - _MOST_NAMED} more"] if len(words) > _MOST_NAMED else []
        return "; ".join([*map(_named, words[:_MOST_NAMED]), *rest])

    def fields(at: int) -> dict[str, Any]:
        words = [{key: value for key, value in each.items() if key != "gain"} for each in wrong[at].wrong_words]
        return {"heard": wrong[at].heard, "score": wrong[at].score, "words": words}

    worst_first = np.array(sorted(wrong, key=lambda position: -wrong[position].score), int)
    slight = sum(not compared.is_wholly_wrong for compared in wrong.values())
    return Group("transcript_mismatch", worst_first, detail, fields=fields, slight=slight)


def _named(doubt: Doubt) -> str:
    written, heard = doubt["written"], doubt["heard"]
    when = "" if doubt["start"] is None else f" at {doubt['start']:.1f} s"
    if not heard:
        return f'"{written}" was not heard{when}'
    return f'"{written}" was heard as "{heard}"{when}' if written else f'"{heard}" was heard{when}, but is not written'


def _wrong_languages(foreign: dict[int, tuple[str, Spoken]]) -> Group:
    def detail(at: int) -> str:
        stated, spoken = foreign[at]
        return f"its language is {stated!r}, but it sounds like {spoken.language!r} ({spoken.probability:.0%} sure)"

    surest_first = sorted(foreign, key=lambda position: -foreign[position][1].probability)
    return Group("wrong_language", np.array(surest_first, int), detail)
