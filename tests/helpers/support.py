"""Helpers that several test files share."""

import contextlib
import io
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "sample"
AUDIO_CELL = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
DATA = Path(os.environ.get("HFSPEECH_TEST_DATA", ROOT.parent / "shared" / "data"))
RARE_COLLECTIONS = "import gc; gc.set_threshold(100_000)\n"  # they take a sixth of the time of importing torch


def golden_cases(name):
    """For parametrize. Without the data there is one empty case, which the `golden` fixture skips."""
    path = DATA / "golden" / name
    if not path.exists():
        return [None]
    return read_jsonl(path) if path.suffix == ".jsonl" else json.loads(path.read_text("utf-8"))


def failed(expected):
    return isinstance(expected, dict) and "reference fails" in expected


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").split("\n") if line.strip()]


def write_jsonl(path, records):
    """A string is written as it is, to make a broken line."""
    lines = (record if isinstance(record, str) else json.dumps(record, default=str) for record in records)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def sample_records(split="train"):
    return [
        row | {"audio_filepath": str(SAMPLE / row["audio_filepath"])} for row in read_jsonl(SAMPLE / f"{split}.jsonl")
    ]


def noise(seconds, rate=16000, seed=0, channels=None):
    shape = round(seconds * rate) if channels is None else (round(seconds * rate), channels)
    return (np.random.default_rng(seed).integers(-8000, 8000, shape) / 32768).astype(np.float32)


def write_noise(path, seconds=1.0, rate=16000, seed=0, channels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, noise(seconds, rate, seed, channels), rate)
    return path


def load(folder, split="train"):
    rows = datasets.load_dataset(str(folder), split=split)
    return rows.with_format("numpy", [name for name in rows.column_names if name == "input_features"], True)


def frames(rows):
    return np.concatenate([row["input_features"] for row in rows]).astype(np.float64)


def rejects(folder):
    return read_jsonl(folder / "rejects.jsonl")


def reasons(folder):
    return {reject["id"]: reject["reason"] for reject in rejects(folder)}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_audio(row):
    return soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")


def _run_main(run, arguments):
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    argv = mock.patch.object(sys, "argv", ["hfspeech", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            run()
        except SystemExit as stop:
            status = stop.code or 0
    return SimpleNamespace(status=status, stdout=stdout.getvalue(), stderr=stderr.getvalue())


def cli(*arguments):
    """Run the command in this process. An exception that would be a traceback fails the test."""
    from hfspeech.cli import main

    return _run_main(main, arguments)


def script(name, *arguments):
    return _run_main(lambda: runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__"), arguments)


def python(code, *arguments, env=None, cwd=None):
    """Run code in a new process and return what it printed."""
    command = [sys.executable, "-c", RARE_COLLECTIONS + code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def code_blocks(path, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", Path(path).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def needs(*modules):
    imported = [
        pytest.importorskip(module, reason=f"{module} is in an extra that is not installed") for module in modules
    ]
    return imported[0]


def write_embedded(path, records):
    """A Parquet manifest that holds the records' audio, and so has no path or time of this machine."""
    cells = [{"bytes": Path(record["audio_filepath"]).read_bytes(), "path": None} for record in records]
    fields = [{name: value for name, value in record.items() if name != "audio_filepath"} for record in records]
    pq.write_table(pa.Table.from_pylist(fields).append_column("audio", pa.array(cells, AUDIO_CELL)), path)
    return path


def made_records(folder, count, *, first=0, seed=0, **fields):
    """Short clips of noise, each unlike the others. A field may be a function of the row's number."""
    records = []
    for number in range(first, first + count):
        path = write_noise(folder / f"{number}.wav", 0.2 + number % 4 / 10, seed=1000 * seed + number)
        own = {name: value(number) if callable(value) else value for name, value in fields.items()}
        records.append({"id": f"utt{number}", "audio_filepath": str(path), "text": f"clip {'abc'[number % 3]}"} | own)
    return records


def column(folder, name, split="train"):
    """Read without the cache of `datasets`, which is slow to fill."""
    shards = sorted(folder.glob(f"data/{split}/*.parquet"))
    return [value for shard in shards for value in pq.ParquetFile(shard).read([name])[name].to_pylist()]
