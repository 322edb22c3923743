"""A speech recogniser from the Hub, with guards against the text that Whisper makes up."""

import threading
import zlib
from collections.abc import Sequence

import regex

from hfspeech import hub
from hfspeech.audio import waveform
from hfspeech.audio.decode import Clip
from hfspeech.errors import HfspeechError, RowError
from hfspeech.languages import language_code
from hfspeech.models import pauses
from hfspeech.models.catalogue import load_to_run
from hfspeech.models.recognition import clips_at_once
from hfspeech.models.spoken_by import SPOKEN_BY
from hfspeech.text.normalize import wording

_WINDOW_SECONDS = 30.0  # Whisper's limit; it also bounds the memory of other models
_SHORTEST_RETRY = 3.0  # seconds; a shorter window that runs out of tokens is a loop
_LETTERS_PER_SECOND, _SPARE_LETTERS = 30, 15  # more than anyone says
_LOOP_COMPRESSION = 2.4  # Whisper's own test for a loop
_LOOP = regex.compile(r"(\D{2,}?)\1{7}")
_SOUND = regex.compile(r"\([^()]*\)|\[[^\[\]]*\]|\*[^*]*\*")  # such as [Music]


class Recogniser:
    def __init__(self, name: str, device: str | None = None) -> None:
        self._name, device = name, hub.choose_device(device)
        self._detector = pauses.SpeechDetector()  # first, so that a missing extra is told before a download
        self._family, self._model = load_to_run(name, device, "recogniser")
        self._longest = min(_WINDOW_SECONDS, self._family.limits.get("max_input_len", _WINDOW_SECONDS))
        self._batch_size = clips_at_once(device)
        self._lock = threading.Lock()  # a model is not safe to share between threads

    def transcribe(self, clips: Sequence[Clip], language: str | None = None) -> list[str | RowError]:
        """Each clip's text, or why it has none that can be trusted."""
        self._check_language(language)
        windows = [self._windows(clip, self._longest) for clip in clips]
        texts = iter(self._recognise([window for own in windows for window in own], language))
        results: list[str | RowError] = []
        for own in windows:
            parts = [self._checked(next(texts), window, language) for window in own]
            text = " ".join(part for part in parts if part)
            if None in parts:
                results.append(RowError("low_confidence", "the recogniser loops, or writes more than was said"))
            elif not own:
                results.append(RowError("silent", "no speech was found"))
            else:
                results.append(text or RowError("empty_text", "the recogniser heard no words"))
        return results

    def _check_language(self, language: str | None) -> None:
        if (code := language_code(language)) and code not in SPOKEN_BY.get(self._name, [code]):
            raise HfspeechError(f"{self._name} does not know the language {language!r}. Choose another model.")

    def _windows(self, clip: Clip, longest: float) -> list[Clip]:
        """The parts that hold speech, cut at pauses. Silence is never shown to the model, which would find words."""
        return [self._cut(clip, *span) for span in self._spans(clip, longest)]

    def _spans(self, clip: Clip, longest: float) -> list[tuple[float, float]]:
        probabilities = self._detector.probabilities([waveform.resample(clip.samples, clip.rate, pauses.RATE)])
        return pauses.windows(probabilities, clip.seconds, longest)

    @staticmethod
    def _cut(clip: Clip, start: float, end: float) -> Clip:
        return clip._replace(samples=clip.samples[round(start * clip.rate) : round(end * clip.rate)])

    def _checked(self, text: str | None, window: Clip, language: str | None, *, is_retry: bool = False) -> str | None:
        """The text or, if it is unfinished or made up, that of shorter windows. None if they are no better."""
        if text is not None and not is_made_up(text, window.seconds):
            return text
        if is_retry and (text is not None or window.seconds < _SHORTEST_RETRY):
            return None
        shorter = self._windows(window, max(1.0, 0.6 * window.seconds))
        parts = []
        for heard, part in zip(self._recognise(shorter, language), shorter, strict=True):
            if (checked := self._checked(heard, part, language, is_retry=True)) is None:
                return None
            parts.append(checked)
        return " ".join(filter(None, parts))

    def _recognise(self, windows: Sequence[Clip], language: str | None) -> list[str | None]:
        """None where the model had not finished."""
        clips = [waveform.resample(window.samples, window.rate, self._family.sampling_rate) for window in windows]
        with self._lock, hub.quietly():
            try:
                texts = self._family.transcribe(self._model, clips, language, self._batch_size)
            except RowError as fault:  # it is the model that lacks the language, and no fault of one row
                raise HfspeechError(f"The recogniser cannot be used: {fault}.") from None
        return [text and (" ".join(text.split()) if wording(_SOUND.sub("", text)) else "") for text in texts]


def is_made_up(text: str, seconds: float) -> bool:
    """Whether the text loops, or is more than could be said in the time."""
    letters = wording(text)
    if len(letters) > _SPARE_LETTERS + _LETTERS_PER_SECOND * seconds or _LOOP.search(letters):
        return True
    return len(text) > _LOOP_COMPRESSION * len(zlib.compress(text.encode()))
