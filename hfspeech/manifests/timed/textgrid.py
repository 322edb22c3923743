"""Praat TextGrids with a tier of utterances for each speaker, as against tiers of words and phones."""

import re
from pathlib import Path

import regex
from praatio import textgrid

from hfspeech.errors import ManifestError
from hfspeech.manifests.timed.cues import Cue, NumberedCue, checked

_ALIGNED_TIER = re.compile(r"(?:.* - )?(?:word|phone)s?", re.IGNORECASE)
_NAMES_NOBODY = re.compile(r"(?:text|utterance|sentence|transcript|transcription)s?|", re.IGNORECASE)
_SEVERAL_WORDS = regex.compile(r"\S\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{4}")


def _tiers(path: Path) -> list[textgrid.IntervalTier]:
    try:
        grid = textgrid.openTextgrid(str(path), False, reportingMode="silence", duplicateNamesMode="rename")
    except Exception as error:  # praatio raises whatever its parser trips over
        cause = type(error).__name__
        raise ManifestError(f"{path} is not a readable TextGrid ({cause}). Save it again from Praat.") from None
    return [tier for tier in grid.tiers if isinstance(tier, textgrid.IntervalTier)]


def matches(path: Path) -> bool:
    try:
        tiers = _tiers(path)
    except ManifestError:
        return False
    labels = [interval.label for tier in tiers for interval in tier.entries]
    is_alignment = "sil" in labels or any(_ALIGNED_TIER.fullmatch(tier.name.strip()) for tier in tiers)
    return not is_alignment and any(map(_SEVERAL_WORDS.search, labels))


def read(path: Path) -> list[NumberedCue]:
    cues = []
    for tier in _tiers(path):
        speaker = None if _NAMES_NOBODY.fullmatch(tier.name.strip()) else tier.name.strip()
        cues += [Cue(" ".join(label.split()), start, end, speaker) for start, end, label in tier.entries]
    cues.sort(key=lambda cue: cue.start)
    return list(enumerate(map(checked, cues), 1))
