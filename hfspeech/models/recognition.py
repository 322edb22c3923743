"""What recognisers of every shape share: from a clip to the model's inputs, to a batch, and back to text.

Each clip goes through the model's own extractor alone, as at inference, and only then is padded. Several extractors
would otherwise count a batch's padding into a clip's loudness or its last frames.
"""

import functools
import importlib
import inspect
import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jinja2 import TemplateError

from hfspeech import hub
from hfspeech.errors import HfspeechError, RowError, first_line, import_extra
from hfspeech.languages import language_code
from hfspeech.models.answers import LABELS_END_WITH, decoded
from hfspeech.models.checkpoint import Json
from hfspeech.models.family import IGNORED, Arrays, Choice, Family

SHORTEST_SECONDS = 0.25  # a shorter clip would not fill the convolutions, or would leave one frame to normalise
_TOKENS_PER_SECOND, _SPARE_TOKENS = 50, 20  # a vocabulary of bytes needs 30 a second for Malayalam


class Taught(NamedTuple):
    """A row of a batch as the model meets it."""

    sequence: list[int]  # the prompt, the answer and the stop token
    counted: list[int]  # those that the loss is taken on


class TimedToken(NamedTuple):
    text: str  # with the space before it, if it begins a word
    start: float  # seconds
    end: float


class RecognitionFamily(Family):
    """Takes audio, through its own feature extractor, and is trained on token ids."""

    auto_class: ClassVar[str] = "AutoModelForSpeechSeq2Seq"
    extractor_class: ClassVar[str]
    extractor_options: ClassVar[Json] = {"return_attention_mask": True}
    packages: ClassVar[tuple[str, ...]] = ()  # that its extractor needs, besides torch
    least_transformers: ClassVar[str] = "0"
    bins_first: ClassVar[bool] = False  # whether `input_features` are (rows, bins, frames)
    proves_audio: ClassVar[bool] = True  # False where the extractor is well tried, to spare `prepare` torch
    takes_language: ClassVar[bool] = False  # its prompt may name one
    needs_language: ClassVar[bool] = False  # and must
    writes_language: ClassVar[bool] = False  # its answer begins with one, unless the prompt does

    # Its parts, which are the checkpoint's unless they are given.

    def using(self, tokenizer: Any = None, extractor: Any = None, processor: Any = None) -> Self:
        given = {"tokenizer": tokenizer, "extractor": extractor, "processor": processor}
        family = type(self)(self.checkpoint)
        vars(family).update({name: part for name, part in given.items() if part is not None})
        return family

    def as_saved(self) -> Self:
        """With the checkpoint's own parts, as inference will load them."""
        return self.using()

    @functools.cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        if not self.checkpoint.has_vocabulary:
            raise HfspeechError(f"{self.checkpoint.name} has no tokenizer. Give Collator the corpus's processor too.")
        with hub.loading("tokenizer", self.checkpoint.name, "openai/whisper-small"):
            return hub.pretrained(AutoTokenizer, self.checkpoint.name)

    @functools.cached_property
    def extractor(self) -> Any:
        settings = self.extractor_settings
        return self._class(settings.pop("feature_extractor_type")).from_dict(settings)

    @functools.cached_property
    def processor(self) -> Any:
        kind, checkpoint = self._class(str(self.processor_class)), self.checkpoint
        settings = {"chat_template": checkpoint.chat_template} | checkpoint.processor_settings
        taken = {name: settings[name] for name in inspect.signature(kind).parameters if name in settings}
        with hub.loading("processor", checkpoint.name, "openai/whisper-small"):
            return kind(self.extractor, self.tokenizer, **taken)

    @property
    def model_class(self) -> Any:
        return self._class(self.auto_class)

    def _class(self, name: str) -> Any:
        import transformers
        from packaging.version import Version

        if self.proves_audio:
            import_extra("torch", "train", f"{self.title}'s processor")
        for package in self.packages:
            try:
                importlib.import_module(package)
            except (ImportError, OSError) as error:
                raise HfspeechError(f"{self.title}'s processor needs {package} ({error}). Install it.") from None
        if Version(transformers.__version__) < Version(self.least_transformers) or not hasattr(transformers, name):
            raise HfspeechError(f"{self.title} needs a newer transformers. Run `pip install -U transformers`.")
        return getattr(transformers, name)

    def default_extractor(self) -> Json:
        return {"feature_extractor_type": self.extractor_class, "sampling_rate": 16000}

    @property
    def sampling_rate(self) -> int:
        return getattr(vars(self).get("extractor"), "sampling_rate", None) or self.extractor_settings["sampling_rate"]

    # What it asks of `prepare`.

    def audio_choices(self) -> list[Choice]:
        return [
            Choice("features", "none", "the model's inputs are computed from the audio, batch by batch"),
            Choice("sampling_rate", self.sampling_rate, "the model's rate"),
        ]

    def label_choices(self) -> list[Choice]:
        return []

    def tokenizer_choices(self) -> list[Choice]:
        return [self.own_tokenizer()]

    def check_unit(self, unit: str) -> None:
        if unit != "none":
            raise HfspeechError(
                f"{self.title} needs the start and the end of its own vocabulary, which --unit {unit} lacks. Leave "
                "that out, or choose a CTC model."
            )

    def adopt(self, tokenizer: Any) -> None:
        stop = self.using(tokenizer).stop_token
        tokenizer.init_kwargs.setdefault(LABELS_END_WITH, [] if stop is None else [stop])

    def takes_ids_of(self, tokenizer: Any) -> bool:
        """Whether each of the checkpoint's tokens has the same id there. It may have more."""
        if not self.checkpoint.has_vocabulary or tokenizer.name_or_path == self.checkpoint.name:
            return True
        own = self.using().tokenizer
        given, marks = tokenizer.get_vocab(), own.get_added_vocab()  # whose number differs between copies of Whisper's
        return all(
            given.get(token, index if token in marks else None) == index for token, index in own.get_vocab().items()
        )

    def language_fault(self, language: str | None) -> RowError | None:
        """Why a row in that language cannot be trained on."""
        if language is None and (self.needs_language or self.writes_language):
            return RowError("bad_record", "the row names no language. Give it one, or set --language")
        if not self.takes_language:
            return None
        try:
            self.prompt(self.request(np.zeros(0, np.float32), language), language)
        except RowError as fault:
            return fault
        return None

    def lacking(self, language: str | None) -> RowError:
        if language is None:
            return RowError("bad_record", f"{self.title} must be told the language. Pass --language")
        return RowError(
            "unknown_token", f"this {self.title} lacks the language {language!r}. Name the closest one that it has"
        )

    # Training.

    @property
    def min_samples(self) -> int:
        return round(SHORTEST_SECONDS * self.sampling_rate)

    @property
    def vocabulary_size(self) -> float:
        return self.checkpoint.setting("vocab_size", math.inf)

    @property
    def stop_tokens(self) -> list[int]:
        """Those at which `generate` stops. Empty for a model that reads to the audio's end."""
        return []

    @property
    def stop_token(self) -> int | None:
        stops, own = self.stop_tokens, self.tokenizer.eos_token_id if self.stop_tokens[1:] else None
        return own if own in stops else next(iter(stops), None)

    @property
    def reserved_tokens(self) -> dict[str, int]:
        """The ids that the loss does not take for labels, by what they are."""
        return {}

    def request(self, samples: np.ndarray, language: str | None) -> Arrays:
        """The inputs of inference for one clip at the model's rate, as a batch of one."""
        if len(samples) - 1 > (longest := self.limits.get("max_input_len", math.inf)) * self.sampling_rate:
            raise HfspeechError(
                f"A clip is longer than the model's {longest:g} s, so its labels would hold words that the model does "
                "not hear. Leave such rows out with filter_lengths(max_input_len=...)."
            )
        inputs = self._inputs(np.pad(samples, (0, max(0, self.min_samples - len(samples)))), language)
        return {name: np.asarray(array) for name, array in inputs.items()}

    def _inputs(self, samples: np.ndarray, language: str | None) -> Mapping[str, Any]:
        options = {"sampling_rate": self.sampling_rate, "return_tensors": "np"} | self.extractor_options
        return self.extractor([samples], **options)

    def _asked_of_processor(self, samples: np.ndarray, **language: str | None) -> Mapping[str, Any]:
        """For a model whose processor has a prompt for transcription."""
        processor = self.processor
        try:
            return processor.apply_transcription_request([samples], **language)
        except (ValueError, TypeError, TemplateError) as error:
            if (code := next(iter(language.values()), None)) and "language" in first_line(error).lower():
                raise self.lacking(code) from None
            raise HfspeechError(
                f"The processor of {self.checkpoint.name} gives no prompt ({first_line(error)}). Restore its files."
            ) from None

    def prompt(self, request: Arrays, language: str | None) -> list[int]:
        """The tokens that `generate` goes on from."""
        return []

    def shown(self, request: Arrays, language: str | None) -> list[int]:
        """As much of the prompt as the model never writes by itself."""
        return self.prompt(request, language)

    @abstractmethod
    def labelled(self, request: Arrays, labels: Sequence[int], language: str | None) -> Arrays:
        """The arguments of `forward` for one row, from its request and its stored labels."""

    @abstractmethod
    def taught(self, row: Arrays) -> Taught:
        """Read back from a batch of one row, which may be padded."""

    def example(self, samples: np.ndarray, labels: Sequence[int] | None, language: str | None) -> Arrays:
        request = self.request(samples, None if self.writes_language else language)
        if labels and max(labels) >= self.vocabulary_size and max(labels) >= len(self.tokenizer):
            raise HfspeechError(
                f"A row has the label {max(labels)}, which {self.checkpoint.name} lacks. Prepare the corpus with that "
                "--model; or, if you added tokens, give Collator the corpus's processor too."
            )
        return request if labels is None else self.labelled(request, labels, language)

    def padding(self, name: str) -> float:
        if name in ("input_values", "input_features"):
            return self.extractor.padding_value
        if name.endswith("input_ids"):
            return self.stop_token or 0  # it is never attended to, but must be a token, and not the audio's
        return IGNORED if name == "labels" else 0

    def batch(self, examples: Sequence[Arrays]) -> Arrays:
        """Padded at the end of every axis but the first, on which a long clip may take several places."""
        batch = {}
        for name in examples[0]:
            arrays = [example[name] for example in examples]
            shape, filler = np.max([array.shape for array in arrays], axis=0), self.padding(name)
            widths = ([(0, 0), *((0, lack) for lack in (shape - array.shape)[1:])] for array in arrays)
            padded = (np.pad(array, width, constant_values=filler) for array, width in zip(arrays, widths, strict=True))
            batch[name] = np.concatenate(list(padded))
        return batch

    def _answer(self, labels: Sequence[int]) -> list[int]:
        """With one stop token, even if the labels were made with the marks that the tokenizer adds by itself."""
        return [*(int(token) for token in labels if token not in self._tokenizers_marks), *self._stop]

    @functools.cached_property
    def _stop(self) -> list[int]:
        if self.stop_token is None:
            raise HfspeechError(f"{self.checkpoint.name} names no eos_token_id, so it cannot be taught to stop.")
        return [self.stop_token]

    @functools.cached_property
    def _tokenizers_marks(self) -> set[int]:
        return {*self.tokenizer("")["input_ids"], *self._stop}

    # Running.

    @property
    def most_new_tokens(self) -> float:
        return self.limits.get("max_output_len", math.inf)

    def attune(self, model: Any, language: str | None) -> None:
        """Load what the model keeps for each language."""

    def transcribe(
        self, model: Any, clips: Sequence[np.ndarray], language: str | None, batch_size: int = 1
    ) -> list[str | None]:
        """None for a transcript that had not ended when its tokens ran out.

        Only neighbours whose inputs have one shape share a batch, since padding changes what many models hear.
        """
        import torch

        self.attune(model, language)
        language = language_code(language)
        texts: list[str | None] = []
        requests = ((self.request(clip, language), len(clip) / self.sampling_rate) for clip in clips)
        for _, alike in itertools.groupby(requests, lambda pair: [array.shape for array in pair[0].values()]):
            while chunk := list(itertools.islice(alike, batch_size)):
                with torch.inference_mode():
                    batch = self.batch([request for request, _ in chunk])
                    written = self._written(model, batch, [seconds for _, seconds in chunk], language)
                texts += [None if ids is None else self._reading(ids) for ids in written]
        return texts

    def timed_tokens(self, model: Any, samples: np.ndarray) -> list[TimedToken]:
        """Of the shapes that tell when each token was said."""
        raise NotImplementedError

    @abstractmethod
    def _written(self, model: Any, batch: Arrays, seconds: list[float], language: str | None) -> list[list[int] | None]:
        """Each clip's tokens."""

    def _reading(self, ids: list[int]) -> str:
        return decoded(self.tokenizer, ids, with_marks=False)

    def _generated(
        self, model: Any, batch: Arrays, seconds: list[float], prompt_length: int, **options: Any
    ) -> list[list[int] | None]:
        """Each clip has its own allowance of tokens, whatever shares its batch."""
        allowed = [int(min(self.most_new_tokens, token_allowance(length))) for length in seconds]
        greedy = {"max_new_tokens": max(allowed), "num_beams": 1, "do_sample": False}
        sequences = model.generate(**as_tensors(batch, model), **greedy, **options)[:, prompt_length:].tolist()
        stops = self.stop_tokens
        answers = [list(itertools.takewhile(lambda token: token not in stops, ids)) for ids in sequences]
        return [ids if len(ids) < count else None for ids, count in zip(answers, allowed, strict=True)]

    def _timed(self, spans: Sequence[tuple[int, int, int]], frame_seconds: float) -> list[TimedToken]:
        """From each token's id, first frame and frame after its last."""
        from tokenizers.decoders import DecodeStream

        stream, backend = DecodeStream(skip_special_tokens=True), self.tokenizer.backend_tokenizer
        texts = [stream.step(backend, token) for token, _, _ in spans]
        return [
            TimedToken(text, first * frame_seconds, stop * frame_seconds)
            for text, (_, first, stop) in zip(texts, spans, strict=True)
            if text
        ]


def clips_at_once(device: str) -> int:
    """A decoder reads all its weights for each token, however many clips share them. A CPU gains nothing past four."""
    return 4 if device == "cpu" else 8


def token_allowance(seconds: float) -> int:
    return _SPARE_TOKENS + int(_TOKENS_PER_SECOND * seconds)


def one_row(ids: Sequence[int]) -> np.ndarray:
    return np.array([ids], np.int64)


def counted_in(labels: np.ndarray) -> list[int]:
    return labels[labels != IGNORED].tolist()


def as_tensors(batch: Arrays, model: Any) -> Any:
    from transformers import BatchFeature

    return BatchFeature(batch, "pt").to(model.device, model.dtype)
