"""fairseq's two TSVs: wav2vec's list under a root line, and the speech-to-text table."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import delimited
from hfspeech.manifests.manifest import Manifest, Record, numbered_lines

_ENTRY = re.compile(r"([^\t]+)\t\s*\d+")


def _is_wav2vec(manifest: Manifest) -> bool:
    head = manifest.head
    return len(head) > 1 and "\t" not in head[0] and 2 * sum(bool(_ENTRY.fullmatch(line)) for line in head) >= len(head)


def matches(manifest: Manifest) -> bool:
    header = delimited.find_header(manifest)
    return header.has("id", "audio", "n_frames", "tgt_text") if header else _is_wav2vec(manifest)


def read(manifest: Manifest) -> Iterator[Record]:
    return _read_wav2vec(manifest) if _is_wav2vec(manifest) else _read_table(manifest)


def _read_table(manifest: Manifest) -> Iterator[Record]:
    for source, record in delimited.read(manifest):
        if isinstance(record, dict) and "text" not in manifest.options.columns:
            is_translation = record.get("src_text") and record.get("src_lang") != record.get("tgt_lang")
            if text := record.pop("src_text" if is_translation else "tgt_text", None):
                record["@text"] = re.sub(r'\\([\\"])', r"\1", text)
        yield source, record


def _read_wav2vec(manifest: Manifest) -> Iterator[Record]:
    labels = next((path for suffix in (".wrd", ".ltr") if (path := manifest.path.with_suffix(suffix)).is_file()), None)
    if labels is None:
        raise ManifestError(f"{manifest.path} holds no transcripts. Put {manifest.path.stem}.wrd or .ltr beside it.")
    entries = numbered_lines(manifest.path)
    root = next(entries)[1].strip().rstrip("/\\")
    for entry, label in zip_longest(entries, numbered_lines(labels, keep_blank=True)):
        if entry is None and not label[1].strip():
            continue
        if entry is None or label is None:
            raise ManifestError(f"{manifest.path} and {labels.name} are matched line by line, but differ in length.")
        text = label[1].strip() if labels.suffix == ".wrd" else label[1].replace(" ", "").replace("|", " ").strip()
        match = _ENTRY.fullmatch(entry[1].strip())
        fault = RowError("bad_record", "expected a path, a tab and a number of samples")
        name = match[1].replace("\\", "/") if match else ""
        record = {"@id": name.rpartition(".")[0], "@audio_path": name if name[:1] == "/" else f"{root}/{name}"}
        yield f"{manifest.path.name}:{entry[0]}", record | {"@text": text} if match else fault
