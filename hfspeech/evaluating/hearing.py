"""What a model writes for a clip, with none of the guards that would flatter it."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hfspeech import hub
from hfspeech.audio import waveform
from hfspeech.audio.decode import Clip
from hfspeech.errors import RowError, warn
from hfspeech.models import eight_bits, pauses
from hfspeech.models.by_pipeline import ByPipeline
from hfspeech.models.catalogue import load_to_run
from hfspeech.models.checkpoint import load_checkpoint
from hfspeech.models.recognition import clips_at_once
from hfspeech.models.remembered import Remembered
from hfspeech.models.whisper import Whisper

_WINDOW_SECONDS = 30.0

Heard = str | RowError | None  # None if the model did not come to an end; an error if it cannot take the language


class Hearing(Remembered):
    """The weights are loaded for the first clip that has not been heard before."""

    def __init__(self, name: str, device: str | None, task: str | None, *, int8: bool = False) -> None:
        checkpoint = load_checkpoint(name, "recogniser")
        self._name, self._device = name, hub.choose_device(device)
        self._task = task or checkpoint.generation.get("task") or "transcribe"
        self.is_int8 = int8 and eight_bits.is_faster(self._device)
        if int8 and not self.is_int8:
            warn("--int8 is ignored, as it is faster only on a CPU with AVX-512 VNNI.")
        super().__init__("evaluate", [checkpoint.stamp, self.is_int8])

    def texts(self, clips: Sequence[Clip], languages: Sequence[str | None]) -> Iterator[tuple[int, Heard]]:
        """Each with its clip's place. Like lengths share a batch, and the longest go first, so memory is reused."""
        order = sorted(range(len(clips)), key=lambda place: (languages[place] or "", -clips[place].seconds))
        for language, places in itertools.groupby(order, languages.__getitem__):
            transcripts = functools.partial(self._transcripts, language=language)
            while batch := list(itertools.islice(places, clips_at_once(self._device))):
                try:
                    heard = self.each([clips[place] for place in batch], [language, self._task], transcripts)
                except RowError as fault:
                    heard = [fault] * len(batch)
                yield from zip(batch, heard, strict=True)

    @functools.cached_property
    def _loaded(self) -> tuple[Any, Any]:
        family, model = load_to_run(self._name, self._device, "recogniser")
        if isinstance(family, Whisper):
            family.task = self._task
        if self.is_int8:
            eight_bits.quantise(model.model if isinstance(family, ByPipeline) else model)
        return family, model

    @functools.cached_property
    def _detector(self) -> pauses.SpeechDetector:
        return pauses.SpeechDetector()

    def _transcripts(self, clips: Sequence[Clip], language: str | None) -> list[str | None]:
        family, model = self._loaded
        parts = [self._parts(clip) for clip in clips]
        with hub.quietly():
            heard = iter(family.transcribe(model, [*itertools.chain(*parts)], language, clips_at_once(self._device)))
        own_texts = ([next(heard) for _ in own] for own in parts)
        return [None if None in texts else " ".join(" ".join(texts).split()) for texts in own_texts]

    def _parts(self, clip: Clip) -> list[np.ndarray]:
        """At the model's rate. A clip is cut only if it must be."""
        family, _ = self._loaded
        rate, longest = family.sampling_rate, min(family.limits.get("max_input_len", _WINDOW_SECONDS), _WINDOW_SECONDS)
        samples = waveform.resample(clip.samples, clip.rate, rate)
        if clip.seconds <= longest:
            return [samples]
        speech = self._detector.probabilities([waveform.resample(clip.samples, clip.rate, pauses.RATE)])
        return [samples[round(a * rate) : round(b * rate)] for a, b in pauses.windows(speech, clip.seconds, longest)]
