"""The families that we know: finding a model's or a tokenizer's, and the options of `prepare` that it implies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, cast

from hfspeech import hub
from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, read_json
from hfspeech.models import ctc, encoder_decoder, speech_lm
from hfspeech.models.answers import LABELS_END_WITH, AnswerLabeller
from hfspeech.models.by_pipeline import ByPipeline
from hfspeech.models.checkpoint import FETCHED_FILES, Checkpoint, LoadedModel, load_checkpoint
from hfspeech.models.family import Choice, Family, Labeller
from hfspeech.models.fastspeech2 import FastSpeech2
from hfspeech.models.recognition import RecognitionFamily
from hfspeech.models.speecht5 import SpeechT5
from hfspeech.models.transducer import ParakeetTdt
from hfspeech.models.whisper import Whisper
from hfspeech.text.tokenizer_classes import choose_vocabulary, loader_of

FAMILIES: tuple[type[Family], ...] = (
    *(ctc.Wav2Vec2, ctc.W2vBert, ctc.ParakeetCtc, ctc.Lasr, ctc.GraniteSpeech5, ctc.OmniAsrCtc),
    ParakeetTdt,
    *(Whisper, encoder_decoder.Moonshine, encoder_decoder.MoonshineStreaming, encoder_decoder.Speech2Text),
    *(encoder_decoder.SeamlessM4t, encoder_decoder.Canary),
    *(speech_lm.Qwen3Asr, speech_lm.GlmAsr, speech_lm.AudioFlamingo3, speech_lm.FunAsrNano, speech_lm.OmniAsr),
    *(SpeechT5, FastSpeech2),
)

_RECOGNISERS = [family for family in FAMILIES if issubclass(family, RecognitionFamily)]
_LABELLERS = {family.tokenizer_class: family.labeller for family in FAMILIES if family.tokenizer_class}

# Any of these means that the user chooses the tokenizer.
_TOKENIZER_OPTIONS = {"tokenizer", "unit", "vocab", "spm_model", "vocab_size", "voice", "g2p", "tones", "tones_vocab"}


@dataclass(frozen=True)
class Implied:
    """Values for the options that the user left open, and lines that tell them what was chosen."""

    options: Mapping[str, object]
    lines: tuple[str, ...]


def load_family(model: PathLike | LoadedModel) -> Family:
    return family_of(load_checkpoint(model))


def family_of(checkpoint: Checkpoint) -> Family:
    model_type = checkpoint.config.get("model_type")
    for family in FAMILIES:
        if model_type in family.model_types:
            return family(checkpoint)
    known = ", ".join(sorted(name for family in FAMILIES for name in family.model_types))
    raise HfspeechError(
        f"{checkpoint.name} is a model of the type {model_type!r}, and how that takes its labels is not known. "
        f"Choose one of the types {known}."
    )


def load_to_run(name: str, device: str, role: str) -> tuple[RecognitionFamily | ByPipeline, Any]:
    """What runs a recogniser, and its weights."""
    import transformers

    checkpoint = load_checkpoint(name, role)
    dtype = "float32" if device == "cpu" else "auto"  # a CPU takes four times as long over half precision
    is_known = any(checkpoint.config.get("model_type") in family.model_types for family in _RECOGNISERS)
    with hub.loading(role, name, "openai/whisper-small"), hub.quietly():
        if not is_known:
            options = {"device": device, "dtype": dtype, "trust_remote_code": False}
            pipeline = transformers.pipeline("automatic-speech-recognition", name, **options)
            return ByPipeline(pipeline.feature_extractor.sampling_rate), pipeline
        parts = (hub.pretrained(kind, name) for kind in (transformers.AutoTokenizer, transformers.AutoFeatureExtractor))
        family = cast(RecognitionFamily, family_of(checkpoint)).using(*parts)
        return family, hub.pretrained(family.model_class, name, dtype=dtype).to(device).eval()


def has_adapters(name: str) -> bool:
    """Whether it has other weights and letters for each language, as MMS has."""
    return any(isinstance(entry, dict) for entry in load_checkpoint(name, "aligner").read("vocab.json").values())


def implied_by(model: Family, given: Collection[str], *, labelled: bool = True) -> Implied:
    """What the model implies for each option that is not among the names in `given`.

    `labelled` is False for a corpus without transcripts.
    """
    try:
        choices = model.audio_choices()
        if labelled and _TOKENIZER_OPTIONS.isdisjoint(given):
            choices += model.tokenizer_choices()
        if labelled:
            choices += model.label_choices()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise HfspeechError(
            f"The configuration of {model.checkpoint.name} cannot be used ({error!r}). Restore it from its source."
        ) from None
    choices = [choice for choice in choices if choice.option not in given]
    heading = f"{model.checkpoint.name} is a {model.title} model"
    lines = (f"{heading}, so:", *map(_describe, choices)) if choices else (f"{heading}.",)
    return Implied({choice.option: choice.value for choice in choices}, lines)


def _describe(choice: Choice) -> str:
    values = choice.value if isinstance(choice.value, list) else [choice.value]
    return f"  --{choice.option.replace('_', '-')} {','.join(map(_show, values))}: {choice.reason}"


def _show(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def labeller_of(tokenizer: Any) -> Labeller:
    """That of the family whose tokenizer this is, with or without a model. Any other gets the plain one."""
    if LABELS_END_WITH in getattr(tokenizer, "init_kwargs", ()):
        return AnswerLabeller(tokenizer)
    name = type(tokenizer).__name__.removesuffix("Fast")
    return _LABELLERS.get(name, Labeller)(tokenizer)


def load_tokenizer(name: str, language: str | None, checkpoint: Checkpoint | None = None) -> Any:
    """Any tokenizer, ours included, as it was saved. `language` chooses among MMS's vocabularies.

    If it is that of `checkpoint`, the Hub is not asked again for the files that were fetched with that.
    """
    fetched = str(checkpoint.folder) if checkpoint and checkpoint.name == name and checkpoint.folder else name
    with hub.loading("tokenizer", name, "openai/whisper-small"):
        config = _read(fetched, "tokenizer_config.json")
        chosen = _chosen_vocabulary(fetched, language or config.get("target_lang"))
        loader = loader_of(config.get("tokenizer_class"), _LABELLERS)
        files = loader.vocab_files_names.values() if config.get("tokenizer_class") in _LABELLERS else None
        is_whole = files and all(file in FETCHED_FILES for file in files)
        tokenizer = hub.pretrained(loader, fetched if is_whole else name, **chosen)
    tokenizer.name_or_path = name
    if chosen:
        tokenizer.set_target_lang(**chosen)  # forgets the special tokens' ids in the language that it was saved with
    return tokenizer


def _read(name: str, file: str) -> dict[str, Any]:
    from transformers.utils import cached_file

    try:
        content = read_json(cached_file(name, file))
    except OSError:  # most tokenizers lack one file or another, and AutoTokenizer reports a wrong name
        return {}
    if not isinstance(content, dict):
        raise ValueError(f"its {file} does not hold a JSON object.")
    return content


def _chosen_vocabulary(name: str, language: str | None) -> dict[str, str]:
    """The tokenizer's `target_lang`, if it has a vocabulary for each language."""
    vocabularies = [key for key, entry in _read(name, "vocab.json").items() if isinstance(entry, dict)]
    return {"target_lang": choose_vocabulary(vocabularies, language)} if vocabularies else {}
