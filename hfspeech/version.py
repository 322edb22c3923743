"""The package's version, and those of what it stores."""

from hfspeech.errors import HfspeechError

__version__ = "0.2.0"

CORPUS_FORMAT = 2  # of summaries and recipes
FEATURIZER_FORMAT = 1  # of tokenizers and feature extractors


def check_format_version(found: object, newest: int, what: str) -> None:
    if found not in range(1, newest + 1):
        raise HfspeechError(
            f"{what} has format version {found!r}, but hfspeech {__version__} reads up to version {newest}. "
            "Upgrade hfspeech."
        )
