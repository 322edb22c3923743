"""The extractor and the tokenizer that a run's settings ask for."""

from pathlib import Path
from typing import Any

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.features.extractor import SpeechFeatureExtractor
from hfspeech.scan.plan import Plan
from hfspeech.settings import Settings, implied_by
from hfspeech.steps.labels import phones_and_tones
from hfspeech.steps.lengths import ctc_rule
from hfspeech.text import stock
from hfspeech.text.espeak import EspeakTokenizer
from hfspeech.text.phones import PhoneTokenizer
from hfspeech.text.spm import SpmTokenizer
from hfspeech.text.units import CharTokenizer, WordTokenizer

_UNITS: dict[str, Any] = {"char": CharTokenizer, "word": WordTokenizer, "spm": SpmTokenizer}
_UNITS |= {"espeak": EspeakTokenizer, "phone": PhoneTokenizer}

# Options that mean something for one unit only, and so imply it.
_UNIT_OF = {"spm_model": "spm", "vocab_size": "spm", "voice": "espeak", "tones": "phone", "tones_vocab": "phone"}


def given_tokenizer(settings: Settings) -> tuple[Settings, Any]:
    """The tokenizer, or None if it is to be learned. What is wrong with the options shows here, before any reading."""
    if settings.ctc_subsampling is not None:
        ctc_rule(settings.ctc_subsampling)
    make_extractor(settings, None)
    if settings.tokenizer:
        if settings.vocab or settings.spm_model:
            raise HfspeechError("--tokenizer brings its own vocabulary. Leave out --vocab and --spm-model.")
        tokenizer = stock.load_tokenizer(settings.tokenizer, next(iter(settings.language), None))
        unit = next((name for name, kind in _UNITS.items() if isinstance(tokenizer, kind)), None)
        if settings.unit not in (None, unit):
            raise HfspeechError(
                f"--tokenizer is a {type(tokenizer).__name__}, not --unit {settings.unit}. Leave --unit out."
            )
        return settings.replace(unit=unit), tokenizer
    for option, unit in _UNIT_OF.items():
        if getattr(settings, option) and settings.unit not in (None, unit):
            raise HfspeechError(
                f"--{option.replace('_', '-')} is for --unit {unit}, not {settings.unit}. Leave one out."
            )
        settings = settings.replace(unit=unit) if getattr(settings, option) else settings
    if settings.alignments and not settings.unit:
        settings = settings.replace(unit="phone")
    if settings.unit == "espeak":
        if settings.voice and settings.voice.endswith(".json"):  # a Piper voice names both table and language
            settings = settings.replace(vocab=settings.voice, voice=None)
        tokenizer = EspeakTokenizer(
            settings.vocab, lang=settings.voice, cleaner=settings.cleaner, add_sos=True, add_eos=True
        )
        tokenizer.tokenize("")  # fails now if the voice or the extra is missing
        return settings.replace(voice=tokenizer.lang), tokenizer
    if settings.unit == "phone" or not (settings.vocab or settings.spm_model):
        return settings, None
    model = {"spm_model_file": settings.spm_model} if settings.unit == "spm" else {}
    return settings, _UNITS[settings.unit or "char"](settings.vocab, blank_token=settings.blank_token, **model)


def settle(settings: Settings, plan: Plan, tokenizer: Any) -> Settings:
    """Fill in the defaults that depend on the corpus or on one another."""
    stored = plan.stored_width is not None
    features = settings.features or ("stored" if stored else "fbank")
    if stored and (
        features not in ("stored", "parakeet") or settings.keep_audio or settings.level or settings.speed_perturb
    ):
        raise HfspeechError(
            "The manifest has stored features and no audio. Leave out --features, --keep-audio, --level and "
            "--speed-perturb, or give a manifest of the audio."
        )
    extractor, implied = make_extractor(settings.replace(features=features), plan.stored_width), implied_by(features)
    cmvn = settings.cmvn or implied["cmvn"]
    if features == "none" and cmvn != "none":
        raise HfspeechError("--features none leaves nothing for --cmvn to normalise. Leave one out.")
    unit = settings.unit
    if unit is None and not settings.tokenizer:
        unit = "phone" if "durations" in plan.schema.names and tokenizer is None else "char"
    if unit == "phone" and (settings.speed_perturb or features == "none"):
        raise HfspeechError(
            "Alignments are counted in the frames of unchanged audio. Leave out --speed-perturb and --features none."
        )
    settings = settings.replace(
        unit=unit,
        features=features,
        cmvn=cmvn,
        sampling_rate=extractor.sampling_rate,
        num_mel_bins=extractor.num_mel_bins,
        keep_audio=settings.keep_audio or implied["keep_audio"],
    )
    if stock.is_whisper(tokenizer):
        limits = {"max_input_len": stock.WHISPER_MAX_SECONDS, "max_output_len": stock.WHISPER_MAX_LABELS}
        asked = {name: getattr(settings, name) for name in limits}
        settings = settings.replace(
            **{name: most if asked[name] is None else min(most, asked[name]) for name, most in limits.items()}
        )
    return settings


def make_extractor(settings: Settings, stored_width: int | None) -> SpeechFeatureExtractor:
    bins = stored_width or settings.num_mel_bins
    return SpeechFeatureExtractor(settings.features or "fbank", settings.sampling_rate, bins, level=settings.level)


def learn_tokenizer(settings: Settings, plan: Plan) -> Any:
    if settings.unit == "phone":
        return _learn_phones(settings, plan)
    texts = (text for table in plan.training_rows() for text in table["text"].to_pylist())
    if not any(text.strip() for table in plan.training_rows() for text in table["text"].to_pylist()):
        return CharTokenizer(["<unk>"])  # every row will be rejected, and the scan will say why
    sizes = {"vocab_size": settings.vocab_size, "model_type": settings.spm_type} if settings.unit == "spm" else {}
    return _UNITS[settings.unit or "char"].train(texts, blank_token=settings.blank_token, **sizes)


def _learn_phones(settings: Settings, plan: Plan) -> PhoneTokenizer:
    with_tones = settings.tones or bool(settings.tones_vocab) or "tones" in plan.schema.names
    phones: set[str] = set()
    for table in plan.training_rows():
        rows = zip(phones_and_tones(table, with_tones), tables.values(table, "marks_long_pauses"), strict=True)
        for (found, _), marks_long_pauses in rows:
            # Which pauses are long is known only once there are frames.
            phones.update(filter(None, found), ["spl"] * bool(marks_long_pauses and "sp" in found))
    tones = {
        tone for table in plan.training_rows() for _, found in phones_and_tones(table, with_tones) for tone in found
    }
    listed = settings.tones_vocab or sorted({*"012345", *filter(None, tones)})  # Parakeet's models have all six
    return PhoneTokenizer(settings.vocab or sorted(phones), listed if with_tones else None)


def input_files(settings: Settings) -> list[Path]:
    """The files besides manifests and audio that the result depends on."""
    named = [settings.vocab, settings.spm_model, settings.tones_vocab, settings.cmvn_file]
    folder = Path(settings.tokenizer or "")
    inside = sorted(path for pattern in ("*token*.json", "*.txt", "*.model") for path in folder.glob(pattern))
    return [Path(name) for name in named if name] + (inside if settings.tokenizer else [])
