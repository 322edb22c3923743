"""A speech recogniser from the Hub, with guards against the text that Whisper makes up."""

import threading
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

from hfspeech import hub
from hfspeech.audio import waveform
from hfspeech.audio.decode import Clip
from hfspeech.errors import RowError
from hfspeech.models import pauses
from hfspeech.models.catalogue import family_of_type
from hfspeech.models.family import Family
from hfspeech.text.normalize import wording

_WINDOW_SECONDS = 30.0  # Whisper's limit; it also bounds the memory of other models
_GPU_BATCH = 8
_TOKENS_PER_SECOND, _SPARE_TOKENS, _MOST_TOKENS = 30, 20, 440  # the smallest decoder has 448, less its prompt
_LETTERS_PER_SECOND, _SPARE_LETTERS = 30, 15  # more than anyone says
_LOOP_COMPRESSION = 2.4  # Whisper's own test for a loop
_LOOP = regex.compile(r"(\D{2,}?)\1{7}")
_SOUND = regex.compile(r"\([^()]*\)|\[[^\[\]]*\]|\*[^*]*\*")  # such as [Music]


class Recogniser:
    def __init__(self, name: str, device: str | None = None) -> None:
        device = hub.choose_device(device)
        self._detector = pauses.SpeechDetector()  # first, so that a missing extra is told before a download
        from transformers import pipeline

        with hub.loading("recogniser", name, "openai/whisper-small"), hub.quietly():
            self._pipeline = pipeline("automatic-speech-recognition", name, device=device, trust_remote_code=False)
        self._rate = self._pipeline.feature_extractor.sampling_rate
        self._batch_size = 1 if device == "cpu" else _GPU_BATCH
        self._lock = threading.Lock()  # a pipeline is not safe to share between threads

    def transcribe(self, clips: Sequence[Clip], language: str | None = None) -> list[str | RowError]:
        """Each clip's text, or why it has none that can be trusted."""
        windows = [self._windows(clip, _WINDOW_SECONDS) for clip in clips]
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

    def _windows(self, clip: Clip, longest: float) -> list[Clip]:
        """The parts that hold speech, cut at pauses. Silence is never shown to the model, which would find words."""
        probabilities = self._detector.probabilities([waveform.resample(clip.samples, clip.rate, pauses.RATE)])
        units = pauses.speech_units(probabilities, _seconds(clip), longest)
        spans = [(units[row][0][0], units[row][-1][1]) for row in pauses.pack_units(units, longest)]
        return [
            clip._replace(samples=clip.samples[round(start * clip.rate) : round(end * clip.rate)])
            for start, end in spans
        ]

    def _checked(self, text: str, window: Clip, language: str | None) -> str | None:
        """The text or, if it is made up, that of shorter windows, which seldom loop again. None if they do."""
        if not is_made_up(text, _seconds(window)):
            return text
        shorter = self._windows(window, max(1.0, 0.6 * _seconds(window)))
        texts = self._recognise(shorter, language)
        return None if any(map(is_made_up, texts, map(_seconds, shorter))) else " ".join(filter(None, texts))

    def _recognise(self, windows: Sequence[Clip], language: str | None) -> list[str]:
        if not windows:
            return []
        inputs = [waveform.resample(window.samples, window.rate, self._rate) for window in windows]
        inputs = [np.pad(samples, (0, max(0, self._rate // 4 - len(samples)))) for samples in inputs]
        settings = self._generation(max(map(_seconds, windows)), language)
        with self._lock, hub.quietly():
            results = self._pipeline(inputs, batch_size=self._batch_size, **settings)
        texts = [" ".join(result["text"].split()) for result in results]
        return [text if wording(_SOUND.sub("", text)) else "" for text in texts]

    def _generation(self, seconds: float, language: str | None) -> dict[str, Any]:
        model = self._pipeline.model
        if not model.config.is_encoder_decoder:
            return {}
        most_tokens = _SPARE_TOKENS + round(_TOKENS_PER_SECOND * seconds)
        family = family_of_type(model.config.model_type) or Family
        settings = family.generation_settings(model.generation_config, language, min(most_tokens, _MOST_TOKENS))
        return {"generate_kwargs": {"num_beams": 1, **settings}}


def is_made_up(text: str, seconds: float) -> bool:
    """Whether the text loops, or is more than could be said in the time."""
    letters = wording(text)
    if len(letters) > _SPARE_LETTERS + _LETTERS_PER_SECOND * seconds or _LOOP.search(letters):
        return True
    return len(text) > _LOOP_COMPRESSION * len(zlib.compress(text.encode()))


def _seconds(clip: Clip) -> float:
    return len(clip.samples) / clip.rate
