"""The contenders of benchmark.py. Each runs in a process of its own: `benchmark_flows.py FLOW SMALL LARGE OUT`.

A flow is run on a small input, which is its start-up (imports and compilation), and then timed on the large one.
"""

import functools
import json
import os
import resource
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Flow = Callable[[Path, Path], object]
FLOWS: dict[str, Flow] = {}
MAX_SECONDS = 20


def flow(function: Flow) -> Flow:
    FLOWS[function.__name__] = function
    return function


def records(manifest: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in manifest.read_text(encoding="utf-8").splitlines()]


@flow
def prepare(manifest: Path, out: Path) -> None:
    import hfspeech

    hfspeech.prepare(manifest, out)  # on as many workers as the process has cores


@flow
def with_test_split(manifest: Path, out: Path) -> None:
    import hfspeech

    hfspeech.prepare({"train": manifest, "test": manifest.with_suffix(".test.jsonl")}, out)


@flow
def for_whisper(manifest: Path, out: Path) -> None:
    import hfspeech

    hfspeech.prepare(manifest, out, model="openai/whisper-tiny", language="en")


@flow
def embedded(manifest: Path, out: Path) -> None:
    prepare(manifest.with_suffix(".parquet"), out)


@flow
def words(manifest: Path, out: Path) -> None:
    import hfspeech

    hfspeech.prepare(manifest, out, unit="word")


@flow
def speakers(manifest: Path, out: Path) -> None:
    import hfspeech

    hfspeech.prepare(manifest, out, cmvn="speaker")


@flow
def append(manifest: Path, out: Path) -> None:
    """To the corpora that an earlier `prepare` left there."""
    import hfspeech

    hfspeech.prepare(manifest, out, append=True)


def slow_stat(path: str, *, stat: Callable[[str], os.stat_result] = os.stat) -> os.stat_result:
    time.sleep(0.001)
    return stat(path)


@flow
def in_turn(manifest: Path, out: Path) -> None:
    for record in records(manifest):
        slow_stat(record["audio_filepath"])


@flow
def overlapped(manifest: Path, out: Path) -> None:
    from unittest import mock

    from hfspeech.plan.sharding import stamp_all

    with mock.patch("os.stat", slow_stat):
        stamp_all(record["audio_filepath"] for record in records(manifest))


@flow
def lhotse_audio(manifest: Path, out: Path) -> None:
    """Less work than `prepare`: it writes no labels, Parquet or report."""
    import lhotse

    cuts = lhotse.CutSet.from_file(manifest.with_suffix(".cuts.jsonl"))
    cuts.resample(16000).save_audios(out, format="flac", progress_bar=False)


@flow
def lhotse_features(manifest: Path, out: Path) -> None:
    """Less work than `prepare`: its cuts are ready made, and it neither applies CMVN nor writes Parquet."""
    import lhotse

    cuts = lhotse.CutSet.from_file(manifest.with_suffix(".cuts.jsonl"))
    cuts.compute_and_store_features(lhotse.Fbank(), out, num_jobs=1, progress_bar=False).compute_global_feature_stats()


@flow
def usual_recipe(manifest: Path, out: Path) -> None:
    import datasets
    import numpy as np
    import soundfile
    from transformers import Speech2TextFeatureExtractor

    extractor = Speech2TextFeatureExtractor(do_ceptral_normalize=False)

    def add_features(row: dict[str, Any]) -> dict[str, Any]:
        samples, rate = soundfile.read(row["audio_filepath"], dtype="float32")
        return {"input_features": extractor(samples, sampling_rate=rate)["input_features"][0]}

    rows = datasets.Dataset.from_json(str(manifest), cache_dir=str(out)).map(add_features).with_format("numpy")
    count, sums, squares = 0, np.zeros(80), np.zeros(80)
    for row in rows:
        frames = row["input_features"].astype(np.float64)
        count, sums, squares = count + len(frames), sums + frames.sum(0), squares + (frames**2).sum(0)
    mean = (sums / count).astype(np.float32)
    deviation = np.sqrt(squares / count - mean**2).astype(np.float32)
    rows.map(lambda row: {"input_features": (row["input_features"] - mean) / deviation}).to_parquet(
        out / "rows.parquet"
    )


@flow
def text_steps(manifest: Path, out: Path) -> None:
    import hfspeech

    rows = hfspeech.read_manifest(manifest, max_input_len=MAX_SECONDS)
    hfspeech.add_labels(rows, hfspeech.CharTokenizer(manifest.with_name("vocab.txt")))


@flow
def json_loop(manifest: Path, out: Path) -> None:
    ids = {token: index for index, token in enumerate(manifest.with_name("vocab.txt").read_text("utf-8").split("\n"))}
    ids[" "] = ids["<space>"]
    with manifest.open(encoding="utf-8") as lines, out.open("w", encoding="utf-8") as output:
        for line in lines:
            record = json.loads(line)
            if record["duration"] <= MAX_SECONDS:
                record["labels"] = [ids.get(character, 1) for character in record["text"].strip()]
                output.write(json.dumps(record) + "\n")


@functools.cache
def clips(manifest: Path, rate: int) -> list[Any]:
    import soundfile
    import soxr

    decoded = (soundfile.read(record["audio_filepath"], dtype="float32") for record in records(manifest))
    return [soxr.resample(samples, own_rate, rate) for samples, own_rate in decoded]


def kernel_flow(name: str, rate: int, make: Callable[[], Callable[[Any], Any]]) -> None:
    """These are given the same manifest twice, so the timed run finds its clips decoded."""
    extract = functools.cache(make)
    FLOWS[name] = lambda manifest, _: sum(len(extract()(samples)) for samples in clips(manifest, rate) * 4)


def our_kernel(kind: str) -> Callable[[Any], Any]:
    from hfspeech.features.front_end import make_front_end

    return make_front_end(kind).spectrogram.compute


def lhotse_kernel() -> Callable[[Any], Any]:
    import lhotse

    return functools.partial(lhotse.Fbank().extract, sampling_rate=16000)


def librosa_kernel() -> Callable[[Any], Any]:
    import librosa
    import numpy as np

    filters = librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmin=80, fmax=7600)
    stft = functools.partial(librosa.stft, n_fft=1024, hop_length=256, pad_mode="reflect")
    return lambda samples: np.log10(np.maximum(filters @ np.abs(stft(samples)), 1e-10))


kernel_flow("fbank", 16000, functools.partial(our_kernel, "fbank"))
kernel_flow("lhotse_fbank", 16000, lhotse_kernel)
kernel_flow("mels", 22050, functools.partial(our_kernel, "parallel-wavegan"))
kernel_flow("librosa_mels", 22050, librosa_kernel)


@flow
def espeak_ids(manifest: Path, out: Path) -> None:
    import hfspeech

    hfspeech.EspeakTokenizer(cleaner="none").texts_to_token_ids([record["text"] for record in records(manifest)])


@flow
def espeak_alone(manifest: Path, out: Path) -> None:
    import piper_phonemize

    for record in records(manifest):
        piper_phonemize.phonemize_espeak(record["text"], "en-us")


def named(name: str) -> Flow:
    """Those that run a model are in benchmark_models.py, and are named as `FLOW:MODEL`."""
    if name in FLOWS:
        return FLOWS[name]
    import benchmark_models

    function, _, model = name.partition(":")
    return lambda manifest, _: getattr(benchmark_models, function)(manifest, records(manifest), model)


def main() -> None:
    run, small, large, out = named(sys.argv[1]), *map(Path, sys.argv[2:])
    os.environ |= {"HF_DATASETS_CACHE": str(out / "cache"), "HF_ASSETS_CACHE": str(out / "heard")}
    started = time.perf_counter()
    run(small, out / "small")
    shutil.rmtree(out / "heard", ignore_errors=True)  # or those rows would be remembered
    warm, warm_cpu = time.perf_counter(), sum(os.times()[:4])
    result = run(large, out / "large")
    ended, cpu = time.perf_counter(), sum(os.times()[:4]) - warm_cpu
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    figures = {"startup": warm - started, "seconds": ended - warm, "cpu": cpu, "megabytes": peak / 1024}
    print(json.dumps(figures | ({"wer": result} if isinstance(result, float) else {})))


if __name__ == "__main__":
    main()
