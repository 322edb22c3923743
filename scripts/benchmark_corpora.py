"""The corpora of benchmark.py, built from real clips. Each has a twin of five rows, for the start-up."""

import argparse
import json
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import soxr

import hfspeech

RATE = 16000
SMALL_ROWS = 5

Record = dict[str, Any]


def build(args: argparse.Namespace, name: str, manifest: Path) -> None:
    """`name` is a kind and perhaps a size, as in `flac-10`."""
    source = hfspeech.read_manifest(args.clips)
    texts = [text for path in args.texts for text in hfspeech.read_manifest(path)["text"]] or list(source["text"])
    folder = manifest.with_suffix("")
    folder.mkdir(exist_ok=True)
    records: Iterable[Record]
    small: list[Record] | None = None
    match name.split("-"):
        case ["wav" | "flac" | "mp3" as suffix, hours]:
            lengths = np.random.default_rng(0).uniform(8, 16, int(float(hours) * 300))
            records = with_cuts(list(crops(source, folder, suffix, lengths)), manifest)
        case ["tested", suffix, hours, test_hours]:
            lengths, test_lengths = (
                np.random.default_rng(0).uniform(8, 16, int(float(h) * 300)) for h in (hours, test_hours)
            )
            records = crops(source, folder, suffix, lengths)
            (folder / "test").mkdir(exist_ok=True)
            test = [
                json.dumps(record) + "\n" for record in crops(source, folder / "test", suffix, test_lengths, step=-1)
            ]
            manifest.with_suffix(".test.jsonl").write_text("".join(test), "utf-8")
            manifest.with_suffix(".small.test.jsonl").write_text("".join(test[:SMALL_ROWS]), "utf-8")
        case ["short"]:
            records = with_cuts(list(crops(source, folder, "wav", [0.5] * 50_000)), manifest)
        case ["embedded", hours]:
            records = list(crops(source, folder, "flac", [12] * int(float(hours) * 300)))
            write_embedded(records, manifest.with_suffix(".parquet"))
            write_embedded(records[:SMALL_ROWS], manifest.with_suffix(".small.parquet"))
        case ["m4a", order]:
            records = m4a_segments(source, folder, texts, shuffled=order == "shuffled")
        case ["clips"]:
            records = ({"audio_filepath": path} for path in source["audio_path"])
        case ["scored", every]:
            records = (
                {"audio_filepath": row["audio_path"], "text": row["text"]} for row in list(source)[:: int(every)]
            )
        case ["book", every]:
            rows = list(source)[:: int(every)]
            records = [joined(rows, folder / "book.wav")]
            small = [joined(rows[:SMALL_ROWS], folder / "page.wav")]
        case ["texts"]:
            records = ({"text": text} for text in texts)
        case ["lines"]:
            hfspeech.CharTokenizer.train(texts).save_pretrained(manifest.parent)
            numbered = enumerate(islice(cycle(texts), 1_000_000))
            records = ({"audio_filepath": f"{n}.wav", "duration": len(text) / 8, "text": text} for n, text in numbered)
        case [kind, count]:
            records = tiny_segments(next(crops(source, folder, "wav", [8])), texts, kind, int(count))
    with manifest.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    with manifest.open(encoding="utf-8") as lines:
        small = small or [json.loads(line) for line in islice(lines, None if name == "clips" else SMALL_ROWS)]
    manifest.with_suffix(".small.jsonl").write_text("".join(json.dumps(record) + "\n" for record in small), "utf-8")


def joined(rows: list[Record], path: Path) -> Record:
    """The clips as one recording, and their transcripts as its paragraphs."""
    soundfile.write(path, np.concatenate([soundfile.read(row["audio_path"], dtype="int16")[0] for row in rows]), RATE)
    return {"audio_filepath": str(path), "text": "\n\n".join(row["text"] for row in rows)}


def crops(source: Any, folder: Path, suffix: str, lengths: Iterable[float], step: int = 1) -> Iterator[Record]:
    """Random crops of the real clips, each with its own gain and as much of a transcript as fits its length.

    With a `step` of -1 they are played backwards, and so are no copies of the others.
    """
    speech = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in source["audio_path"]])
    text, generator = " ".join(source["text"]), np.random.default_rng(0)
    for number, seconds in enumerate(lengths):
        path, count = folder / f"{number}.{suffix}", int(seconds * RATE)
        start = generator.integers(len(speech) - count)
        samples = speech[start : start + count][::step] * generator.uniform(0.5, 1)
        if suffix == "mp3":  # as Common Voice has them
            soundfile.write(path, soxr.resample(samples, RATE, 48_000), 48_000)
        else:
            soundfile.write(path, samples, RATE, "PCM_16")
        words = text[start * len(text) // len(speech) :][: count * len(text) // len(speech)]
        yield {"audio_filepath": str(path), "duration": count / RATE, "text": words}


def with_cuts(records: list[Record], manifest: Path) -> list[Record]:
    """Also write the records as Lhotse's cuts."""
    import lhotse

    cuts = [lhotse.Recording.from_file(record["audio_filepath"]).to_cut() for record in records]
    lhotse.CutSet.from_cuts(cuts).to_file(manifest.with_suffix(".cuts.jsonl"))
    lhotse.CutSet.from_cuts(cuts[:SMALL_ROWS]).to_file(manifest.with_suffix(".small.cuts.jsonl"))
    return records


def write_embedded(records: list[Record], path: Path) -> None:
    """As the Hub has them: in row groups of 100."""
    rows = [
        {"text": record["text"], "audio": {"bytes": Path(record["audio_filepath"]).read_bytes(), "path": f"{n}.flac"}}
        for n, record in enumerate(records)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)


def m4a_segments(source: Any, folder: Path, texts: list[str], *, shuffled: bool) -> list[Record]:
    """Twenty recordings of two minutes, in segments of 4 s."""
    import av

    records = []
    for crop in crops(source, folder, "wav", [120] * 20):
        samples, path = soundfile.read(crop["audio_filepath"], dtype="float32")[0], crop["audio_filepath"] + ".m4a"
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = RATE
        with av.open(path, "w") as container:
            stream = container.add_stream("aac", RATE, layout="mono")
            container.mux([*stream.encode(frame), *stream.encode(None)])
        records += [{"audio_filepath": path, "offset": 4 * n, "duration": 4, "text": texts[n][:60]} for n in range(30)]
    return [records[at] for at in np.random.default_rng(0).permutation(len(records))] if shuffled else records


def tiny_segments(recording: Record, texts: list[str], kind: str, count: int) -> Iterator[Record]:
    """So many `rows`, `speakers` or distinct `words`, in segments so short that the audio costs nothing."""
    for n, text in enumerate(islice(cycle(texts), count // 10 if kind == "words" else count)):
        if kind == "words":
            text = " ".join(f"w{10 * n + word}" for word in range(10))
        span = {"audio_filepath": recording["audio_filepath"], "offset": n % 7000 / 1000, "duration": 0.03}
        yield {"id": f"utterance-{n:09d}", **span, "text": text} | ({"speaker": n} if kind == "speakers" else {})
