"""hfspeech beside its peers, in one run, on corpora built from real clips. Linux only; needs the `dev` extra."""

import argparse
import functools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
RATE = 16000


class Contest(NamedTuple):
    title: str
    corpus: str
    ours: str
    peer: str
    target: float | None
    our_cores: int = 1


CONTESTS = {
    "kernel": Contest("fbank kernel, beside Lhotse `Fbank`", "clips", "fbank", "lhotse_fbank", 10),
    "mels": Contest("mel kernel, beside librosa", "clips", "mels", "librosa_mels", 3),
    "flac": Contest("`prepare`, FLAC, beside Lhotse", "flac", "prepare", "lhotse_features", 2),
    "wav": Contest("`prepare`, WAV, beside Lhotse", "wav", "prepare", "lhotse_features", 3),
    "recipe": Contest("`prepare`, FLAC, beside the usual recipe", "flac", "prepare", "usual_recipe", 8),
    "short": Contest("`prepare`, 50,000 half-second clips, beside Lhotse", "short", "prepare", "lhotse_features", 3),
    "text": Contest("1 million rows to char labels, beside a `json` loop", "rows", "text_steps", "json_loop", 3),
    "workers": Contest("`prepare`, FLAC, 2 workers beside 1", "flac", "prepare", "prepare", 1.7, our_cores=2),
    "espeak": Contest("transcripts to espeak ids, beside espeak alone", "texts", "espeak_ids", "espeak_alone", None),
}


def write_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write_audio(source: Any, manifest: Path, suffix: str, lengths: Iterable[float]) -> None:
    """Random crops of the real clips, each with its own gain and as much of a transcript as fits its length."""
    import lhotse
    import numpy as np
    import soundfile

    speech = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in source["audio_path"]])
    text, generator = " ".join(source["text"]), np.random.default_rng(0)
    manifest.with_suffix("").mkdir(exist_ok=True)
    records, cuts = [], []
    for number, seconds in enumerate(lengths):
        path, count = manifest.with_suffix("") / f"{number}.{suffix}", int(seconds * RATE)
        start = generator.integers(len(speech) - count)
        soundfile.write(path, speech[start : start + count] * generator.uniform(0.5, 1), RATE, "PCM_16")
        words = text[start * len(text) // len(speech) :][: count * len(text) // len(speech)]
        records.append({"audio_filepath": str(path), "duration": count / RATE, "text": words})
        cuts.append(lhotse.Recording.from_file(path).to_cut())
    for path, count in ((manifest, len(records)), (manifest.with_suffix(".small.jsonl"), 8)):
        write_lines(path, records[:count])
        lhotse.CutSet.from_cuts(cuts[:count]).to_file(path.with_suffix(".cuts.jsonl"))


def build(args: argparse.Namespace, name: str, manifest: Path) -> None:
    import numpy as np

    import hfspeech

    source = hfspeech.read_manifest(args.clips)
    hours = {"flac": args.hours, "wav": args.hours, "1h": 1, "10h": 10}.get(name)
    if hours or name == "short":
        lengths = np.random.default_rng(0).uniform(8, 16, int(hours * 300)) if hours else [0.5] * 50_000
        write_audio(source, manifest, "flac" if name == "flac" else "wav", lengths)
        return
    texts = [text for path in args.texts for text in hfspeech.read_manifest(path)["text"]] or list(source["text"])
    paths = list(source["audio_path"])
    records: Iterable[dict[str, Any]] = ({"text": text} for text in texts)
    if name == "clips":
        records = ({"audio_filepath": path} for path in paths)
    elif name == "rows":
        hfspeech.CharTokenizer.train(texts).save_pretrained(manifest.parent)
        numbered = enumerate(islice(cycle(texts), 1_000_000))
        records = ({"audio_filepath": f"wavs/{n}.wav", "duration": len(text) / 8, "text": text} for n, text in numbered)
    elif name in ("100k", "1m"):  # the shortest usable segments, so that memory follows the rows alone
        numbered = enumerate(islice(cycle(texts), 100_000 if name == "100k" else 1_000_000))
        wav = manifest.with_name("wav") / "0.wav"
        span = {"audio_filepath": str(wav), "duration": 0.03}
        records = (
            {"id": f"utterance-{n:09d}", **span, "offset": n % 7000 / 1000, "text": text} for n, text in numbered
        )
    write_lines(manifest, records)
    with manifest.open("rb") as lines:
        manifest.with_suffix(".small.jsonl").write_bytes(b"".join(islice(lines, None if name == "clips" else 8)))


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A child inherits its parent's peak memory, so this process must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class Bench:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work = args, work

    def corpus(self, name: str) -> Path:
        manifest = self.work / f"{name}.jsonl"
        if not manifest.with_suffix(".small.jsonl").exists():
            apart(build, self.args, name, manifest)
        return manifest

    def run(self, flow: str, corpus: str, cores: int = 1) -> dict[str, float]:
        large, out = self.corpus(corpus), self.work / "out"
        small = large if corpus == "clips" else large.with_suffix(".small.jsonl")
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        os.sync()  # or this run would pay for the last one's writes
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("benchmark_flows.py"), flow, small, large, out],
            env=os.environ | ONE_THREAD,
            preexec_fn=functools.partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores]),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{flow} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def contest(self, contest: Contest) -> str:
        """The two take turns, and each keeps its best run: noise on a shared machine only ever adds time."""
        rounds = [
            (self.run(contest.ours, contest.corpus, contest.our_cores), self.run(contest.peer, contest.corpus))
            for _ in range(self.args.rounds)
        ]
        ours, peer = (min(runs, key=lambda run: run["seconds"]) for runs in zip(*rounds, strict=True))
        cells = [f"{run['seconds']:.2f} + {run['startup']:.1f} s, {run['megabytes']:.0f} MB" for run in (ours, peer)]
        target = f"{contest.target:g}x" if contest.target else "none"
        return f"| {contest.title} | {' | '.join(cells)} | **{peer['seconds'] / ours['seconds']:.1f}x** | {target} |"

    def growth(self) -> Iterator[str]:
        self.corpus("wav")
        yield "\n| `prepare`, one worker | Seconds | Largest process |\n|---|--:|--:|"
        for corpus, title in (
            ("1h", "1 hour"),
            ("10h", "10 hours"),
            ("100k", "100,000 rows"),
            ("1m", "1 million rows"),
        ):
            run = self.run("prepare", corpus)
            yield f"| {title} | {run['seconds']:.1f} | {run['megabytes']:.0f} MB |"


def loading(manifest: Path, out: Path) -> str:
    """Padding under both samplers on the same LibriSpeech-like lengths, and batches read from a prepared corpus."""
    import datasets
    import numpy as np
    from lhotse import CutSet
    from lhotse.dataset import DynamicBucketingSampler
    from lhotse.testing.dummies import dummy_cut

    import hfspeech

    generator = np.random.default_rng(0)  # as in train-clean-100: most rows last 12 to 17 s, with a tail down to 1.4
    seconds = np.where(
        generator.random(28_539) < 0.75, generator.normal(14.5, 1.3, 28_539), generator.uniform(1.4, 12, 28_539)
    )
    ours = hfspeech.DurationBatchSampler(datasets.Dataset.from_dict({"length": seconds}), 300)
    cuts = CutSet.from_cuts(dummy_cut(number, duration=length) for number, length in enumerate(seconds.tolist()))
    theirs = DynamicBucketingSampler(cuts, max_duration=300, num_buckets=30, shuffle=True)
    padding = [
        1 - seconds.sum() / sum(len(batch) * max(batch) for batch in batches)
        for batches in (
            [seconds[rows].tolist() for rows in ours],
            [[cut.duration for cut in batch] for batch in theirs],
        )
    ]
    hfspeech.prepare(manifest, out / "corpus", overwrite=True)
    rows = datasets.load_dataset(str(out / "corpus"), split="train", cache_dir=str(out))
    rows = rows.with_format("numpy", ["input_features", "labels"])
    sampler, collate = hfspeech.DurationBatchSampler(rows, 30_000), hfspeech.Collator()
    started = time.perf_counter()
    count = sum(len(collate(rows.__getitems__(batch))) > 0 for batch in sampler)
    return (
        f"\nIn batches of 300 s, `DurationBatchSampler` pads {padding[0]:.1%} and Lhotse's `DynamicBucketingSampler` "
        f"(30 buckets) {padding[1]:.1%}. One process reads and collates {count / (time.perf_counter() - started):.0f} "
        "such batches a second from a prepared corpus."
    )


def help_time() -> str:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "hfspeech", "--help"], capture_output=True, check=True)
        return time.perf_counter() - started

    return f"\n`hfspeech --help` answers in {min(once() for _ in range(5)):.2f} s."


def main() -> None:
    parts = [*CONTESTS, "growth", "loading", "help"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", help="a manifest of whole 16 kHz clips, such as a part of LibriSpeech")
    parser.add_argument("--texts", nargs="*", default=[], help="manifests of more transcripts, such as LJSpeech's")
    parser.add_argument("--hours", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--work", type=Path, help="a folder in which to keep the corpora for the next run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, (args.work or Path(scratch)).absolute())
        bench.work.mkdir(exist_ok=True)
        print("| Work | hfspeech: time + start-up | Peer | Ratio | Target |\n|---|--:|--:|--:|--:|")
        for name in (name for name in CONTESTS if name in args.only):
            print(bench.contest(CONTESTS[name]), flush=True)
        for line in bench.growth() if "growth" in args.only else ():
            print(line, flush=True)
        if "loading" in args.only:
            print(apart(loading, bench.corpus("wav"), bench.work / "out"))
        if "help" in args.only:
            print(help_time())


if __name__ == "__main__":
    main()
