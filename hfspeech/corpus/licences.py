"""The licence identifiers that the Hub accepts in a card: https://huggingface.co/docs/hub/repositories-licenses."""

import difflib
import re

from hfspeech.errors import HfspeechError

LICENCES = (
    *("cc0-1.0", "cc-by-4.0", "cc-by-3.0", "cc-by-2.5", "cc-by-2.0", "cc-by-sa-4.0", "cc-by-sa-3.0", "cc-by-nd-4.0"),
    *("cc-by-nc-4.0", "cc-by-nc-3.0", "cc-by-nc-2.0", "cc-by-nc-sa-4.0", "cc-by-nc-sa-3.0", "cc-by-nc-sa-2.0"),
    *("cc-by-nc-nd-4.0", "cc-by-nc-nd-3.0", "cc"),
    *("c-uda", "cdla-permissive-2.0", "cdla-permissive-1.0", "cdla-sharing-1.0", "etalab-2.0", "gfdl", "lgpl-lr"),
    *("odbl", "odc-by", "pddl"),
    *("afl-3.0", "agpl-3.0", "apache-2.0", "artistic-2.0", "bsd", "bsd-2-clause", "bsd-3-clause", "bsd-3-clause-clear"),
    *("bsl-1.0", "ecl-2.0", "epl-2.0", "epl-1.0", "eupl-1.2", "eupl-1.1", "gpl", "gpl-3.0", "gpl-2.0", "isc", "lgpl"),
    *("lgpl-3.0", "lgpl-2.1", "lppl-1.3c", "mit", "mpl-2.0", "ms-pl", "ncsa", "ofl-1.1", "osl-3.0", "postgresql"),
    *("unlicense", "wtfpl", "zlib"),
    *("apple-amlr", "apple-ascl", "bigcode-openrail-m", "bigscience-bloom-rail-1.0", "bigscience-openrail-m"),
    *("creativeml-openrail-m", "deepfloyd-if-license", "fair-noncommercial-research-license", "gemma"),
    *("grok2-community", "h-research", "intel-research", "llama2", "llama3", "llama3.1", "llama3.2", "llama3.3"),
    *("llama4", "openmdw-1.0", "openmdw-1.1", "openrail", "openrail++"),
    *("other", "unknown"),
)


def check_licence(identifier: str) -> None:
    """Refuse at once, naming the nearest identifiers, what the Hub would refuse at the push. Letter case is ignored."""
    if identifier.lower() in LICENCES:
        return
    by_letters = {_letters(licence): licence for licence in reversed(LICENCES)}
    wanted = _letters(identifier)
    # `cc-by` is nearer to its own versions than to `cc-by-nc-4.0`, which grants less.
    versions = [name for name in LICENCES if wanted and re.fullmatch(rf"{wanted}\d*", _letters(name))]
    nearest = versions or [by_letters[match] for match in difflib.get_close_matches(wanted, by_letters)]
    question = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    raise HfspeechError(
        f"--license {identifier!r} is not an identifier that the Hub accepts.{question} "
        "See https://huggingface.co/docs/hub/repositories-licenses, and write `other` for a licence that it lacks."
    )


def _letters(identifier: str) -> str:
    return re.sub("[^a-z0-9]", "", identifier.lower())
