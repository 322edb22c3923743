"""Plant each fault of sound in clean clips, and count how often `check` finds it. docs/check.md has the results.

    python scripts/plant_faults.py LJSpeech-1.1 LibriSpeech/test-other --words words.json

Thresholds were chosen on the even-numbered clips (`--half 0`), and are reported on the others.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

import hfspeech

Span = list[float]  # a word's start and end, in seconds


@dataclass(frozen=True)
class Speech:
    samples: np.ndarray
    rate: int
    text: str
    words: list[Span]


Planted = tuple[np.ndarray, int]
Fault = Callable[[Speech], Planted]


def add_noise(speech: Speech, snr: float, colour: str) -> Planted:
    noise = np.random.default_rng(len(speech.samples)).standard_normal(len(speech.samples))
    if colour == "pink":
        hertz = np.fft.rfftfreq(len(noise), 1 / speech.rate)
        noise = np.fft.irfft(np.fft.rfft(noise) / np.sqrt(np.maximum(hertz, 50)), len(noise))
    mixed = speech.samples + noise * speech.samples.std() / noise.std() / 10 ** (snr / 20)
    return mixed / max(1, 1.1 * np.abs(mixed).max()), speech.rate


def telephone(speech: Speech, upsampled: bool) -> Planted:
    narrow = soxr.resample(speech.samples * 0.8, speech.rate, 8000)
    return (soxr.resample(narrow, 8000, speech.rate), speech.rate) if upsampled else (narrow, 8000)


def add_silence(speech: Speech, share: float) -> Planted:
    """Three seconds of the clip's own quietest 50 ms, as a room is never digitally silent."""
    size = speech.rate // 20
    frames = speech.samples[: len(speech.samples) // size * size].reshape(-1, size)
    room = np.tile(frames[frames.var(axis=1).argmin()], 60)
    return np.insert(speech.samples, int(share * len(speech.samples)), room), speech.rate


def cut_word(speech: Speech, share: float, first: bool) -> Planted:
    start, end = speech.words[0 if first else -1]
    cut = int((start + share * (end - start)) * speech.rate)
    return speech.samples[cut:] if first else speech.samples[:cut], speech.rate


def flatten(speech: Speech, share: float, resampled: bool = False) -> Planted:
    limit = np.quantile(np.abs(speech.samples), 1 - share)
    quiet = np.clip(speech.samples / limit, -1, 1) * 0.4
    return (soxr.resample(quiet, speech.rate, 24000), 24000) if resampled else (quiet, speech.rate)


COLOURS = ("white", "pink")
FAULTS: list[tuple[str, str, list[Fault]]] = [
    *(
        ("noisy", f"white and pink noise at {snr} dB", [partial(add_noise, snr=snr, colour=name) for name in COLOURS])
        for snr in (0, 10)
    ),
    ("narrow_band", "8 kHz", [partial(telephone, upsampled=False)]),
    ("narrow_band", "8 kHz, upsampled", [partial(telephone, upsampled=True)]),
    ("long_silence", "3 s before, inside and after", [partial(add_silence, share=share) for share in (0, 0.5, 1)]),
    ("cut_off", "first word", [partial(cut_word, share=share, first=True) for share in (0.3, 0.5, 0.7)]),
    ("cut_off", "last word", [partial(cut_word, share=share, first=False) for share in (0.3, 0.5, 0.7)]),
    ("flat_topped", "0.1% and 1% clipped", [partial(flatten, share=share) for share in (0.001, 0.01)]),
    ("flat_topped", "1% clipped, then resampled", [partial(flatten, share=0.01, resampled=True)]),
]


def word_times(paths: list[str], cache: Path) -> dict[str, list[Span]]:
    """Where a recogniser hears each word, by file name. It is slow, so the result is kept."""
    known = json.loads(cache.read_text()) if cache.exists() else {}
    if missing := [path for path in paths if Path(path).name not in known]:
        from transformers import pipeline

        recognise = pipeline("automatic-speech-recognition", model="facebook/wav2vec2-base-960h")
        for path in missing:
            samples, rate = soundfile.read(path, dtype="float32")
            heard = recognise(soxr.resample(samples, rate, 16000), return_timestamps="word")
            known[Path(path).name] = [[float(time) for time in word["timestamp"]] for word in heard["chunks"]]
        cache.write_text(json.dumps(known))
    return known


def read_half(corpus: str, half: int, cache: Path) -> list[Speech]:
    rows = hfspeech.read_manifest(corpus).to_list()
    words = word_times([row["audio_path"] for row in rows], cache)
    return [
        Speech(*soundfile.read(row["audio_path"]), row["text"], words[Path(row["audio_path"]).name])
        for row in rows[half::2]
    ]


def write(folder: Path, clips: list[Speech], faults: dict[str, Fault]) -> Path:
    """A manifest of every clip under every fault. A row's id is its fault's name and its clip's number."""
    lines = []
    for name, fault in faults.items():
        for number, speech in enumerate(clips):
            soundfile.write(folder / f"{name}-{number}.wav", *fault(speech))
            lines.append(json.dumps({"id": f"{name}-{number}", "wav": f"{name}-{number}.wav", "text": speech.text}))
    (folder / "train.jsonl").write_text("\n".join(lines))
    return folder / "train.jsonl"


def count_findings(clips: list[Speech], folder: Path) -> Iterator[str]:
    for kind, description, faults in FAULTS:
        named: dict[str, Fault] = {f"planted{number}": fault for number, fault in enumerate(faults)}
        named["untouched"] = lambda speech: (speech.samples, speech.rate)
        found = hfspeech.check(write(folder, clips, named), workers=1)["findings"]
        flagged = [finding["id"] for finding in found if finding["kind"] == kind]
        hits, planted = sum(name.startswith("planted") for name in flagged), len(clips) * len(faults)
        yield (
            f"{kind}, {description}: found {hits} of {planted} ({hits / planted:.0%}); "
            f"flagged {len(flagged) - hits} of {len(clips)} untouched"
        )


def compare_snr(clips: list[Speech], folder: Path) -> Iterator[str]:
    for snr in (0, 5, 10, 15, 20):
        faults: dict[str, Fault] = {name: partial(add_noise, snr=snr, colour=name) for name in COLOURS}
        extractor = hfspeech.SpeechFeatureExtractor("none", sampling_rate=clips[0].rate)
        rows = hfspeech.add_columns(hfspeech.read_manifest(write(folder, clips, faults)), "snr", extractor)
        close = np.abs(np.array(rows["snr"]) - snr) <= 3
        yield f"snr, {snr} dB: within 3 dB in {close.sum()} of {len(close)} ({close.mean():.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", nargs="+", help="Small corpora of clean English speech.")
    parser.add_argument("--words", type=Path, required=True, help="A file in which to keep the words' times.")
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    arguments = parser.parse_args()
    for corpus in arguments.corpora:
        clips = read_half(corpus, arguments.half, arguments.words)
        print(corpus)
        with tempfile.TemporaryDirectory() as folder:
            for measure in (count_findings, compare_snr):
                for line in measure(clips, Path(folder)):
                    print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
