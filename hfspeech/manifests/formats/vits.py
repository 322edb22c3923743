"""VITS filelists: `path|text`, `path|speaker|text` or `path|speaker|language|text`."""

from collections.abc import Iterator
from typing import Any

from hfspeech.errors import ManifestError
from hfspeech.manifests.formats import ljspeech
from hfspeech.manifests.manifest import Manifest, Record


def matches(manifest: Manifest) -> bool:
    rows = ljspeech.sample_rows(manifest)
    if not rows or len(rows[0]) not in (3, 4):
        return False
    middles = [row[1] for row in rows]
    is_sentence = [len(middle.split()) > 3 or middle.endswith((".", "?", "!", "。")) for middle in middles]
    if len(rows[0]) == 4:
        return 2 * sum(is_sentence) < len(rows)
    if any(is_sentence) or all(row[1].casefold() == row[2].casefold() for row in rows):
        return False
    texts_of = {middle: {row[2] for row in rows if row[1] == middle} for middle in middles}
    if all(map(str.isdecimal, middles)) or any(len(texts) > 1 for texts in texts_of.values()):
        return True  # a raw text has one normalised form; a speaker says many things
    if any(_resemble(row[1], row[2]) for row in rows):
        return False
    if all(" " not in middle and middle.isascii() for middle in middles):
        return True
    raise ManifestError(
        f"{manifest.path}: the middle field ({middles[0]!r}) could be a speaker or the raw text. "
        "Pass --format vits for a speaker, or --format ljspeech for text."
    )


def _resemble(raw: str, normalized: str) -> bool:
    return len(set(raw.casefold()) - set(normalized.casefold())) <= len(raw) / 4 and 2 * len(raw) >= len(normalized)


def read(manifest: Manifest) -> Iterator[Record]:
    def describe(cells: list[str]) -> dict[str, Any]:
        return dict(zip(("@speaker", "language"), cells[:-1], strict=False)) | {"@text": cells[-1]}

    return ljspeech.read_pipes(manifest, describe)
