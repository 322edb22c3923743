"""How Kaldi, NeMo, Lhotse and PaddleSpeech each lay out a corpus."""

import contextlib
import gzip
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from hfspeech.errors import HfspeechError, warn
from hfspeech.features.cmvn import cmvn_to_dict
from hfspeech.features.cmvn_files import load_cmvn
from hfspeech.features.cmvn_writers import kaldi_matrix_bytes
from hfspeech.features.extractor import SpeechFeatureExtractor
from hfspeech.files import write_json, write_text

Row = dict[str, Any]


@dataclass(frozen=True)
class Export:
    corpus: Path
    out: Path
    extractor: SpeechFeatureExtractor
    tokens: list[str]

    @property
    def frame_shift(self) -> float:
        return self.extractor.hop_length / self.extractor.sampling_rate


def write_featurizers(job: Export, toolkit: str) -> None:
    numbered = toolkit in ("kaldi", "lhotse")
    lines = (f"{token} {index}\n" if numbered else f"{token}\n" for index, token in enumerate(job.tokens))
    write_text(job.out / ("tokens.txt" if numbered else "vocab.txt"), "".join(lines))
    for ours, theirs in {
        "spm.model": "tokenizer.model" if toolkit == "nemo" else "bpe.model",
        "tones.txt": "tones.txt",
    }.items():
        if (job.corpus / ours).exists():
            shutil.copyfile(job.corpus / ours, job.out / theirs)
    if not (job.corpus / "cmvn.json").exists():
        return
    cmvn = load_cmvn(job.corpus / "cmvn.json")
    if toolkit == "nemo":  # what its preprocessor takes as `normalize`
        fixed = {"fixed_mean": cmvn.mean.tolist(), "fixed_std": (1 / cmvn.istd).tolist()}
        write_json(job.out / "cmvn.json", fixed | cmvn_to_dict(cmvn))
    else:
        name, filetype = {"kaldi": ("cmvn.ark", "kaldi_binary"), "lhotse": ("cmvn.npz", "npz")}.get(
            toolkit, ("mean_std.json", "json")
        )
        cmvn.save(job.out / name, filetype)


def _write_json_lines(path: Path, records: Iterable[Row]) -> None:
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(_present(record), default=str) + "\n" for record in records)


def _present(record: Row) -> Row:
    return {key: value for key, value in record.items() if value is not None}


def _extras(row: Row) -> Row:
    """Kept columns, and the ids for synthesis."""
    ours = ("id", "text", "speaker", "duration", "length", "labels", "matrix", "wav", "npy", "samples")
    return {key: value for key, value in row.items() if key not in ours}


def _nemo(job: Export, split: str, rows: Iterator[Row]) -> None:
    def record(row: Row) -> Row:
        files = {"audio_filepath": row.get("wav"), "feature_file": row.get("npy")}
        return _extras(row) | files | {key: row[key] for key in ("duration", "text", "id", "speaker")}

    _write_json_lines(job.out / f"{split}.jsonl", map(record, rows))


def _paddlespeech(job: Export, split: str, rows: Iterator[Row]) -> None:
    def record(row: Row) -> Row:
        ids = row.get("labels") or row["phone_ids"]
        if "wav" in row:
            shape = [row["duration"], *([job.extractor.feature_size] if "npy" in row else [])]
            source = {"feat": row["wav"], "feat_shape": shape, "filetype": "sound", "feature_file": row.get("npy")}
        else:
            source = {
                "feat": row["npy"],
                "feat_shape": row["matrix"].shape,
                "filetype": "npy",
                "duration": row["duration"],
            }
        tokens = {
            "token": [job.tokens[index] for index in ids],
            "token_id": ids,
            "token_shape": [len(ids), len(job.tokens)],
        }
        return _extras(row) | {"utt": row["id"], "utt2spk": row["speaker"], **source, "text": row["text"], **tokens}

    _write_json_lines(job.out / f"{split}.jsonl", map(record, rows))


def _lhotse(job: Export, split: str, rows: Iterator[Row]) -> None:
    rate = job.extractor.sampling_rate

    def cut(row: Row) -> Row:
        frames_seconds = round(row["length"] * job.frame_shift, 9)
        span = {"start": 0, "duration": row["duration"] if "wav" in row else frames_seconds, "channel": 0}
        said = {"text": row["text"], "speaker": row["speaker"], "custom": _extras(row) or None}
        parts: Row = {"supervisions": [_present({"id": row["id"], "recording_id": row["id"], **span, **said})]}
        if "wav" in row:
            sources = [{"type": "file", "channels": [0], "source": row["wav"]}]
            sizes = {"sampling_rate": rate, "num_samples": row["samples"], "duration": row["duration"]}
            parts["recording"] = {"id": row["id"], "sources": sources, **sizes, "channel_ids": [0]}
        if "npy" in row:
            # Lhotse counts a frame for every hop, where Kaldi's framing stops one or two short of the end.
            missing = max(
                0, (row.get("samples", 0) + job.extractor.hop_length // 2) // job.extractor.hop_length - row["length"]
            )
            if missing:
                np.save(row["npy"], np.pad(row["matrix"], ((0, missing), (0, 0)), mode="edge"))
            parts["features"] = {
                "type": job.extractor.feature_type,
                "num_frames": row["length"] + missing,
                "num_features": job.extractor.feature_size,
                "frame_shift": job.frame_shift,
                "sampling_rate": rate,
                "start": 0,
                "duration": span["duration"],
                "storage_type": "numpy_files",
                "storage_path": str(Path(row["npy"]).parent),
                "storage_key": Path(row["npy"]).name,
                "recording_id": row["id"],
                "channels": 0,
            }
        return {"id": row["id"], **span, **parts, "type": "MonoCut"}

    _write_json_lines(job.out / f"cuts_{split}.jsonl.gz", map(cut, rows))


def _kaldi_key(name: str) -> str:
    key = re.sub(r"[\s\x00-\x1f\x7f]", lambda match: quote(match[0]), name)
    if key != name:
        warn("Kaldi's keys cannot hold whitespace, so it is percent-encoded in ids and speakers.")
    return key


def _kaldi(job: Export, split: str, rows: Iterator[Row]) -> None:
    folder = job.out / split
    folder.mkdir()
    files: dict[str, dict[str, Any]] = defaultdict(dict)
    with contextlib.ExitStack() as stack:
        ark = None
        for row in rows:
            key = _kaldi_key(row["id"])
            if key in files["text"]:
                raise HfspeechError(f"Two ids become the Kaldi key {key!r}. Rename one, and prepare the corpus again.")
            files["text"][key] = re.sub(r"[^\S ]", " ", row["text"])
            files["utt2spk"][key] = _kaldi_key(row["speaker"] or row["id"])
            files["utt2dur"][key] = row["duration"]
            if "wav" in row:
                files["wav.scp"][key], files["reco2dur"][key] = row["wav"], row["duration"]
            if "matrix" in row:
                ark = ark or stack.enter_context((folder / "feats.ark").open("wb"))
                ark.write(f"{key} ".encode())
                files["feats.scp"][key], files["utt2num_frames"][key] = f"{ark.name}:{ark.tell()}", row["length"]
                ark.write(kaldi_matrix_bytes(row["matrix"]))
    by_id = sorted(files["utt2spk"].items())
    speakers = [speaker for _, speaker in by_id]
    if speakers != sorted(speakers):
        warn(
            "Sorting by id does not sort the speakers, as Kaldi's own scripts require. For them, put the speaker in "
            "front of each id, or give validate_data_dir.sh --no-spk-sort."
        )
    for key, speaker in by_id:
        files["spk2utt"].setdefault(speaker, []).append(key)
    files["spk2utt"] = {speaker: " ".join(keys) for speaker, keys in files["spk2utt"].items()}
    for name, entries in files.items():
        write_text(folder / name, "".join(f"{key} {value}\n" for key, value in sorted(entries.items())))
    if "feats.scp" in files:
        write_text(folder / "frame_shift", f"{job.frame_shift}\n")


TOOLKITS: dict[str, Callable[[Export, str, Iterator[Row]], None]] = {
    "kaldi": _kaldi,
    "nemo": _nemo,
    "lhotse": _lhotse,
    "paddlespeech": _paddlespeech,
}
