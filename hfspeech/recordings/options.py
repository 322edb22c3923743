"""What `segment` was asked for, checked once."""

import math
from dataclasses import dataclass

from hfspeech.errors import HfspeechError
from hfspeech.languages import language_code
from hfspeech.limits import MAX_UTTERANCE_SECONDS

ENGLISH_ALIGNER = "facebook/wav2vec2-base-960h"


@dataclass(frozen=True)
class Options:
    """Those that decide the rows. The device and the workers do not."""

    aligner: str | None = None
    transcribe: str | None = None
    language: str | None = None
    min_duration: float = 0.0
    max_duration: float = 30.0
    min_confidence: float = 0.3

    def __post_init__(self) -> None:
        _require_within("--max-duration", self.max_duration, 1, MAX_UTTERANCE_SECONDS)
        _require_within("--min-duration", self.min_duration, 0, self.max_duration)
        _require_within("--min-confidence", self.min_confidence, 0, 1)
        check_language(self.language)

    def aligner_name(self) -> str:
        if self.aligner:
            return self.aligner
        if language_code(self.language) in (None, "en"):
            return ENGLISH_ALIGNER
        raise HfspeechError(
            f"Only English has a default aligner. For --language {self.language}, name a CTC model of that language "
            "with --aligner MODEL, such as a fine-tuned wav2vec2 from the Hub."
        )


def check_language(language: str | None) -> None:
    if language is not None and language_code(language) is None:
        raise HfspeechError(f"--language {language!r} names no language. Give one code, such as de.")


def check_workers(workers: int) -> None:
    _require_within("--workers", workers, 1, math.inf)


def _require_within(flag: str, value: float, least: float, most: float) -> None:
    if not isinstance(value, int | float) or not least <= value <= most:
        wanted = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise HfspeechError(f"{flag} must be {wanted}, not {value!r}.")
