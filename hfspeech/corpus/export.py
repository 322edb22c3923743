"""`hfspeech export`: a prepared corpus in another toolkit's layout."""

import io
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import soundfile

from hfspeech import tables
from hfspeech.corpus.folder import finished_summary
from hfspeech.corpus.toolkits import TOOLKITS, Export, Row, write_featurizers
from hfspeech.errors import HfspeechError
from hfspeech.features.extractor import SpeechFeatureExtractor
from hfspeech.files import PathLike, read_json
from hfspeech.manifests.discover import split_name
from hfspeech.text.stock import load_tokenizer

_FILES_TO_A_FOLDER = 1000


def export(corpus: PathLike, to: str, out: PathLike) -> Path:
    """Write `corpus` for `kaldi`, `nemo`, `lhotse` or `paddlespeech` into the new or empty folder `out`.

    Features are exported as they are stored, so any CMVN is already applied; the statistics are for new audio.
    """
    if to.lower() not in TOOLKITS:
        raise HfspeechError(f"Cannot export to {to!r}. Choose from: {', '.join(TOOLKITS)}.")
    source, target, summary = Path(corpus), Path(out).expanduser().absolute(), finished_summary(corpus)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise HfspeechError(f"{out} is not empty. Choose a new folder for --out.")
    tokenizer = load_tokenizer(str(source), None)
    extractor = SpeechFeatureExtractor(**read_json(source / "processor_config.json")["feature_extractor"])
    job = Export(source, target, extractor, tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    shards = defaultdict(list)
    for name in (name for name in summary["files"] if name.endswith(".parquet")):
        shards[split_name(Path(name).parent.name)].append(name)
    target.mkdir(parents=True, exist_ok=True)
    try:
        for split, names in shards.items():
            TOOLKITS[to.lower()](job, split, _rows(job, split, names, as_npy=to.lower() != "kaldi"))
        write_featurizers(job, to.lower())
    except BaseException:
        shutil.rmtree(target)  # half an export would pass for a smaller corpus
        raise
    return target


def _rows(job: Export, split: str, shards: list[str], *, as_npy: bool) -> Iterator[Row]:
    """Each row, with its audio written to `wav` and its features to `npy`, or left in `matrix`."""
    for number, row in enumerate(row for shard in shards for row in _read_shard(job.corpus / shard)):
        # The number keeps names apart, and the id is only a reminder: it never chooses a folder.
        reminder = re.sub(r"[^A-Za-z0-9_-]", "_", row["id"])[:60]
        name = f"{split}/{number // _FILES_TO_A_FOLDER:04d}/{number:08d}-{reminder}"
        if "audio" in row:
            samples, rate = soundfile.read(io.BytesIO(row.pop("audio")["bytes"]), dtype="int16")
            row |= {"wav": _file(job, f"wav/{name}.wav"), "samples": len(samples), "duration": len(samples) / rate}
            soundfile.write(row["wav"], samples, rate)
        if "matrix" in row and as_npy:
            row["npy"] = _file(job, f"feats/{name}.npy")
            np.save(row["npy"], row["matrix"])
        yield row


def _file(job: Export, name: str) -> str:
    (job.out / name).parent.mkdir(parents=True, exist_ok=True)
    return str(job.out / name)


def _read_shard(path: Path) -> Iterator[Row]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            table = file.read_row_group(group)
            rows = tables.without(table, "input_features").to_pylist()
            if "input_features" in table.column_names:
                matrices = tables.each_matrix(*tables.column_to_matrices(table["input_features"]))
                rows = [row | {"matrix": matrix.astype(np.float32)} for row, matrix in zip(rows, matrices, strict=True)]
            yield from rows
