"""hfspeech beside its peers, in one run, on corpora built from real clips. Linux only; needs the `dev` extra."""

import argparse
import functools
import importlib.util
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Figures = dict[str, float]


class Contest(NamedTuple):
    title: str
    corpus: str  # {hours} and {every} are filled in
    ours: str
    peer: str
    our_cores: int = 1


CONTESTS = {
    "kernel": Contest("fbank kernel, beside Lhotse `Fbank`", "clips", "fbank", "lhotse_fbank"),
    "mels": Contest("mel kernel, beside librosa", "clips", "mels", "librosa_mels"),
    "flac": Contest("`prepare`, FLAC, beside Lhotse", "flac-{hours}", "prepare", "lhotse_features"),
    "wav": Contest("`prepare`, WAV, beside Lhotse", "wav-{hours}", "prepare", "lhotse_features"),
    "whisper-mp3": Contest("Audio for Whisper, 48 kHz MP3, beside Lhotse", "mp3-1", "for_whisper", "lhotse_audio"),
    "whisper-flac": Contest("Audio for Whisper, FLAC, beside Lhotse", "flac-{hours}", "for_whisper", "lhotse_audio"),
    "recipe": Contest("`prepare`, FLAC, beside the usual recipe", "flac-{hours}", "prepare", "usual_recipe"),
    "short": Contest("`prepare`, 50,000 half-second clips, beside Lhotse", "short", "prepare", "lhotse_features"),
    "text": Contest("1 million rows to char labels, beside a `json` loop", "lines", "text_steps", "json_loop"),
    "workers": Contest("`prepare`, 10 hours of FLAC, 2 workers beside 1", "flac-10", "prepare", "prepare", our_cores=2),
    "espeak": Contest("Transcripts to espeak ids, beside espeak alone", "texts", "espeak_ids", "espeak_alone"),
}
WAV2VEC2, PARAKEET, WHISPER = "facebook/wav2vec2-base-960h", "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-tiny"
MODEL_CONTESTS = {
    "segment": Contest("`segment`, wav2vec2", "book-{every}", f"segment:{WAV2VEC2}", f"window_loop:{WAV2VEC2}"),
    "segment-tdt": Contest("`segment`, Parakeet", "book-{every}", f"segment:{PARAKEET}", f"window_loop:{PARAKEET}"),
    **{
        f"evaluate-{title.lower()}{suffix}": Contest(
            f"`evaluate{flag}`, {title}",
            "scored-{every}",
            f"evaluate{suffix.replace('-', '_')}:{model}",
            f"clip_loop:{model}",
        )
        for title, model in (("wav2vec2", WAV2VEC2), ("Whisper", WHISPER))
        for suffix, flag in (("", ""), ("-int8", " --int8"))
    },
    "voices": Contest("`segment --speakers`, beside senko", "book-{every}", "speakers:{embedder}", "senko:"),
}
# What is compared, and the flow and corpus of each side.
GROWTH = {
    "hours": ("WAV: 1 hour, 10 hours", ("prepare", "wav-1"), ("prepare", "wav-10")),
    "embedded": ("Parquet with its audio: 1 hour, 10 hours", ("embedded", "embedded-1"), ("embedded", "embedded-10")),
    "rows": ("Rows: 100,000, 1 million", ("prepare", "rows-100000"), ("prepare", "rows-1000000")),
    "words": ("`--unit word`: 50,000 types, 500,000", ("words", "words-50000"), ("words", "words-500000")),
    "speakers": ("`--cmvn speaker`: 5,000, 50,000", ("speakers", "speakers-5000"), ("speakers", "speakers-50000")),
    "trained": (
        "An hour held out, beside 1 hour, 10 hours",
        ("with_test_split", "tested-wav-1-1"),
        ("with_test_split", "tested-wav-10-1"),
    ),
    "held-out": (
        "An hour to train on, beside 1 hour, 10 hours",
        ("with_test_split", "tested-wav-1-1"),
        ("with_test_split", "tested-wav-1-10"),
    ),
    "m4a": ("Segments of M4A files: sorted, shuffled", ("prepare", "m4a-sorted"), ("prepare", "m4a-shuffled")),
    "latency": (
        "3,000 files at 1 ms a request: in turn, overlapped",
        ("in_turn", "flac-10"),
        ("overlapped", "flac-10"),
    ),
}


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """A child inherits its parent's peak memory, so this process must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def build(args: argparse.Namespace, name: str, manifest: Path) -> None:
    import benchmark_corpora

    benchmark_corpora.build(args, name, manifest)


class Bench:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work = args, work

    def corpus(self, name: str) -> Path:
        name = name.format(hours=self.args.hours, every=self.args.every)
        manifest = self.work / f"{name}.jsonl"
        if not manifest.with_suffix(".small.jsonl").exists():
            apart(build, self.args, name, manifest)
        return manifest

    def run(
        self, flow: str, corpus: str, cores: int = 1, *, afresh: bool = True, package: Path | None = None
    ) -> Figures:
        flow, large, out = flow.format(embedder=self.args.speaker_model), self.corpus(corpus), self.work / "out"
        small = large if corpus == "clips" else large.with_suffix(".small.jsonl")
        if afresh:
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
        os.sync()  # or this run would pay for the last one's writes
        done = subprocess.run(
            [sys.executable, Path(__file__).with_name("benchmark_flows.py"), flow, small, large, out],
            env=os.environ | ONE_THREAD | ({"PYTHONPATH": str(package)} if package else {}),
            preexec_fn=functools.partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores]),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{flow} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def best(self, *sides: Callable[[], Figures]) -> list[Figures]:
        """They take turns, and each keeps its best: noise on a shared machine only ever adds time."""
        rounds = [[side() for side in sides] for _ in range(self.args.rounds)]
        return [{key: min(run[key] for run in runs) for key in runs[0]} for runs in zip(*rounds, strict=True)]

    def contest(self, contest: Contest, *, with_earlier: bool = False) -> str:
        our_run = functools.partial(self.run, contest.ours, contest.corpus, contest.our_cores)
        ours, peer, *earlier = self.best(
            our_run,
            functools.partial(self.run, contest.peer, contest.corpus),
            *([functools.partial(our_run, package=self.args.earlier)] if with_earlier else []),
        )
        whole = (peer["seconds"] + peer["startup"]) / (ours["seconds"] + ours["startup"])
        ratios = f"**{peer['seconds'] / ours['seconds']:.1f}x**", f"{whole:.1f}x"
        return f"| {' | '.join([contest.title, cost(ours), cost(peer), *ratios, *map(cost, earlier)])} |"

    def growth(self, title: str, *sides: tuple[str, str]) -> str:
        runs = [self.run(flow, corpus) for flow, corpus in sides]
        cells = [f"{run['seconds']:.1f} s, {run['megabytes']:.0f} MB" for run in runs]
        return f"| {title} | {' | '.join(cells)} |"

    def startup(self) -> str:
        rounds = [
            [
                self.run(flow, "flac-0.02", afresh=afresh)["startup"]
                for flow, afresh in (("lhotse_features", True), ("prepare", True), ("prepare", False))
            ]
            for _ in range(2 * self.args.rounds)
        ]
        peer, ours, again = map(min, zip(*rounds, strict=True))
        return f"\nFive rows take {ours:.2f} s, and Lhotse {peer:.2f} s. The same command again takes {again:.2f} s."

    def leaks(self, suffix: str) -> str:
        """The checkout `--earlier` looks for no disguised copies."""
        corpus = f"tested-{suffix}-{self.args.hours}-{float(self.args.hours) / 10:g}"
        run = functools.partial(self.run, "with_test_split", corpus)
        now, then = self.best(run, functools.partial(run, package=self.args.earlier))
        told = f"{now['cpu']:.2f} s of CPU, and took {then['cpu']:.2f} s: {now['cpu'] / then['cpu'] - 1:.0%} more"
        return f"\nWith a test split, {suffix} takes {told}. Start-up: {now['startup']:.1f} s, {then['startup']:.1f} s."

    def append(self) -> str:
        whole = self.run("prepare", "flac-10")["seconds"]
        more = self.run("append", "flac-0.1", afresh=False)["seconds"]
        return f"\nTen hours of FLAC take {whole:.2f} s, and appending 1% to them {more:.2f} s."


def cost(run: Figures) -> str:
    errors = f", WER {run['wer']:.2%}" if "wer" in run else ""
    return f"{run['seconds']:.2f} + {run['startup']:.1f} s, {run['megabytes']:.0f} MB{errors}"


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
    parts = [*CONTESTS, *MODEL_CONTESTS, *GROWTH, "startup", "leaks", "append", "loading", "help"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", help="a manifest of whole 16 kHz clips, such as a part of LibriSpeech")
    parser.add_argument("--texts", nargs="*", default=[], help="manifests of more transcripts, such as LJSpeech's")
    parser.add_argument("--hours", default="3")
    parser.add_argument("--every", type=int, default=1, help="give the models only one clip in so many")
    parser.add_argument("--speaker-model", default="", help="as for hfspeech segment")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--work", type=Path, help="a folder in which to keep the corpora for the next run")
    parser.add_argument("--earlier", type=Path, help="a checkout of hfspeech 0.1.0, to run beside this one")
    args = parser.parse_args()
    if "voices" in args.only and not importlib.util.find_spec("senko"):
        print("senko is not installed, so `voices` is left out.")
        args.only = [part for part in args.only if part != "voices"]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, (args.work or Path(scratch)).absolute())
        bench.work.mkdir(exist_ok=True)
        titles = ["Work", "hfspeech: time + start-up", "Peer", "Faster by", "With start-up"]
        for contests, with_earlier in ((CONTESTS, bool(args.earlier)), (MODEL_CONTESTS, False)):
            columns = titles + ["0.1.0"] * with_earlier
            print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
            for name in (name for name in contests if name in args.only):
                print(bench.contest(contests[name], with_earlier=with_earlier), flush=True)
        print("\n| `prepare`, one worker | First | Second |\n|---|--:|--:|")
        for name in (name for name in GROWTH if name in args.only):
            print(bench.growth(*GROWTH[name]), flush=True)
        if "startup" in args.only:
            print(bench.startup())
        for suffix in ("flac", "wav") if "leaks" in args.only and args.earlier else ():
            print(bench.leaks(suffix), flush=True)
        if "append" in args.only:
            print(bench.append())
        if "loading" in args.only:
            print(apart(loading, bench.corpus("wav-{hours}"), bench.work / "out"))
        if "help" in args.only:
            print(help_time())


if __name__ == "__main__":
    main()
