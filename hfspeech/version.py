"""The package's version, and that of what it stores."""

from hfspeech.errors import HfspeechError

__version__ = "0.2.0"

# Written into recipes, summaries, tokenizers and feature extractors.
FORMAT_VERSION = 1


def check_format_version(found: object, what: str) -> None:
    if found not in range(1, FORMAT_VERSION + 1):
        raise HfspeechError(
            f"{what} has format version {found!r}, but hfspeech {__version__} reads up to version {FORMAT_VERSION}. "
            "Upgrade hfspeech."
        )
