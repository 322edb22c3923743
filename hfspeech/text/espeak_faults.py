"""Texts that espeak misreads without complaint."""

import re
from collections.abc import Iterable

from hfspeech.errors import warn
from hfspeech.text.espeak import EspeakTokenizer

_TAKEN_FOR_INITIALS = re.compile(r"\b(?:IT|US)\b(?!['’])")


def warn_of_misreadings(tokenizer: EspeakTokenizer, texts: Iterable[str]) -> None:
    """Warn once if this tokenizer would lose something of these texts, and name the flag that mends it."""
    language = tokenizer.lang.lower().partition("-")[0]
    if language == "cmn":
        warn(
            f"espeak's voice {tokenizer.lang} gives Mandarin's tones 1 and 4 the same ids, as in 妈 and 骂. "
            "To keep the tones apart, pass --g2p pinyin in place of --unit espeak and --voice."
        )
    elif language == "en" and tokenizer.cleaner == "none":  # icefall's cleaner writes capitals whatever it is given
        spelled = sum(text.isupper() and bool(_TAKEN_FOR_INITIALS.search(text)) for text in texts)
        if spelled:
            warn(
                f'espeak spells out "IT" and "US" letter by letter in up to {spelled} of the transcripts, which are '
                "written in capitals. Pass --normalize lower."
            )
