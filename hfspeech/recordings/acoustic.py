"""A CTC model from the Hub, run over a recording of any length in overlapping windows."""

from collections.abc import Collection, Iterator

import numpy as np

from hfspeech import hub
from hfspeech.errors import HfspeechError, RowError
from hfspeech.languages import language_code
from hfspeech.recordings.emissions import Alphabet, Emissions
from hfspeech.recordings.options import ENGLISH_ALIGNER
from hfspeech.recordings.sound import BlockReader, OnProgress

_WINDOW_SECONDS = 15
_CONTEXT_SECONDS = 1  # on each side of a window: heard, but its frames are dropped
_PROBE_SECONDS = 0.32  # a whole number of frames of 10, 20, 40 or 80 ms


class AcousticModel:
    def __init__(self, name: str, language: str | None = None, device: str | None = None) -> None:
        self._device = hub.choose_device(device)
        from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer

        with hub.loading("CTC model", name, ENGLISH_ALIGNER), hub.quietly():
            model = hub.pretrained(AutoModelForCTC, name)
            self._extractor = hub.pretrained(AutoFeatureExtractor, name)
            tokenizer = hub.pretrained(AutoTokenizer, name)
            if getattr(tokenizer, "target_lang", None) and language:  # MMS has letters and weights for each language
                tokenizer.set_target_lang(_adapter_name(language, tokenizer.vocab))
                model.load_adapter(tokenizer.target_lang, use_safetensors=True)
        self._model = model.to(self._device).eval()
        self._rate = self._extractor.sampling_rate
        # Measured, as the configurations of some models misstate it.
        probe = np.zeros(round(_PROBE_SECONDS * self._rate), np.float32)
        short, long = self._logits(probe), self._logits(np.tile(probe, 2))
        self.frame_seconds = _PROBE_SECONDS / (len(long) - len(short))
        self.vocabulary = {token: index for token, index in tokenizer.get_vocab().items() if index < long.shape[1]}
        self.alphabet = Alphabet(self.vocabulary, getattr(tokenizer, "word_delimiter_token", None))

    def emissions(self, blocks: BlockReader, on_progress: OnProgress) -> Emissions:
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
        import torch

        samples = np.pad(samples, (0, max(0, self._rate // 10 - len(samples))))  # too short for the convolutions
        inputs = self._extractor(samples, sampling_rate=self._rate, return_tensors="pt")
        with torch.inference_mode():
            return self._model(**inputs.to(self._device, self._model.dtype)).logits[0].float().cpu().numpy()


def _adapter_name(language: str, names: Collection[str]) -> str:
    """`deu` for `de`. A language with several scripts has a name for each, such as `srp-script_latin`."""
    code = language_code(language)
    fitting = [language] if language in names else [name for name in names if language_code(name) == code]
    if len(fitting) != 1:
        remedy = f"Choose one with --language: {', '.join(fitting)}" if fitting else "Choose another --aligner"
        raise HfspeechError(f"The aligner has {len(fitting)} adapters for the language {language!r}. {remedy}.")
    return fitting[0]
