"""Measure `segment` on real speech, with ctc-segmentation beside it on the same emissions.

    python scripts/benchmark_segment.py CORPORA [--cache DIR] [--only faults,words,scale,pauses]

CORPORA holds `librispeech/test-other` and `ljspeech`. The clips of each set are joined into one recording, and
pocketsphinx says where their words are. The model's emissions are computed once and kept in the cache.
It needs the `segment` extra, pocketsphinx and ctc-segmentation.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
import numpy as np
import regex
import soundfile
from huggingface_hub import hf_hub_download

import hfspeech
from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader
from hfspeech.errors import RowError
from hfspeech.files import read_json
from hfspeech.segmenting.aligner import align_sentences, spell
from hfspeech.segmenting.aligner_models import load_aligner
from hfspeech.segmenting.emissions import AcousticModel, Alphabet, Emissions
from hfspeech.segmenting.long_audio import AudioLocation, BlockReader
from hfspeech.segmenting.pieces import split_words
from hfspeech.segmenting.segment_options import ENGLISH_ALIGNER, SegmentOptions

RATE, FRAME_SECONDS, FRAME_SAMPLES = 16000, 0.02, 320
MINUTE = 3000  # frames
FAULTY_SHARE = 0.15
TOLERANCE = 0.25  # seconds
PEER_THRESHOLD = -1.5
SEEDS, PEER_SEEDS = 20, 3  # the peer takes seconds for each

Vocabulary = dict[str, int]


@dataclass(frozen=True)
class Sentence:
    text: str
    frames: tuple[int, int]  # of its clip in the recording
    words: list[tuple[float, float]]  # seconds from the start of the clip


class Speech(NamedTuple):
    samples: np.ndarray
    log_probabilities: np.ndarray
    sentences: list[Sentence]


class Line(NamedTuple):
    """A sentence of the text, and the pauses around it if it was spoken."""

    text: str
    before: tuple[float, float] | None = None
    after: tuple[float, float] | None = None


class Found(NamedTuple):
    line: int
    start: float
    end: float
    is_whole: bool
    is_kept: bool


def plain_words(text: str) -> list[str]:
    return regex.findall(r"[a-z']+", text.lower())


def reference_words(samples: np.ndarray, text: str) -> list[tuple[float, float]]:
    """By forced alignment with pocketsphinx. A word that it does not know is sounded out letter by letter."""
    from pocketsphinx import Decoder

    sounds = "AH B K D EH F G HH IH JH K L M N OW P K R S T AH V W K IY Z"
    phones = dict(zip("abcdefghijklmnopqrstuvwxyz", sounds.split(), strict=True))
    decoder = Decoder(lm=None, bestpath=False, beam=1e-100, wbeam=1e-80, pbeam=1e-100, loglevel="FATAL")
    for word in plain_words(text):
        if decoder.lookup_word(word) is None:
            decoder.add_word(word, " ".join(phones[letter] for letter in word if letter in phones))
    decoder.set_align_text(" ".join(plain_words(text)))
    decoder.start_utt()
    decoder.process_raw((samples * 32767).astype(np.int16).tobytes(), full_utt=True)
    decoder.end_utt()
    return [(part.start_frame / 100, (part.end_frame + 1) / 100) for part in decoder.seg() if part.word[0] not in "<[("]


def load_speech(name: str, clips: list[tuple[str, str]], cache: Path) -> Speech:
    with AudioReader() as reader:
        whole = [waveform.resample(*reader.read(path)[:2], RATE) for path, _ in clips]
        parts = [samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES] for samples in whole]
        samples, emissions, reference = np.concatenate(parts), cache / f"{name}.npy", cache / f"{name}.json"
        if not emissions.exists():
            sound = BlockReader(AudioLocation(waveform.encode(samples, RATE)), reader)
            aligner = cast(AcousticModel, load_aligner(ENGLISH_ALIGNER, device="cpu"))
            logits = np.concatenate(list(aligner.windows(sound, lambda _: None)))
            np.save(emissions, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    if not reference.exists():
        edges = np.cumsum([0, *(len(part) // FRAME_SAMPLES for part in parts)]).tolist()
        sentences = [
            Sentence(text, (edges[index], edges[index + 1]), reference_words(parts[index], text))
            for index, (_, text) in enumerate(clips)
        ]
        reference.write_bytes(msgspec.json.encode(sentences))
    log_probabilities = np.load(emissions)
    log_probabilities = np.pad(log_probabilities, [(0, 1), (0, 0)], "edge")  # the last frame has too few samples
    return Speech(samples, log_probabilities, msgspec.json.decode(reference.read_bytes(), type=list[Sentence]))


def load_sets(corpora: Path, cache: Path) -> dict[str, Speech]:
    librispeech = hfspeech.read_manifest(corpora / "librispeech" / "test-other").sort("audio_path").to_list()
    tuning_speakers = list(dict.fromkeys(row["speaker"] for row in librispeech))[:5]
    rows = {
        "tuning": [row for row in librispeech if row["speaker"] in tuning_speakers],
        "held-out": [row for row in librispeech if row["speaker"] not in tuning_speakers],
        "ljspeech": hfspeech.read_manifest(corpora / "ljspeech").sort("audio_path").to_list(),
    }
    clips = {name: [(row["audio_path"], row["text"]) for row in chosen] for name, chosen in rows.items()}
    return {name: load_speech(name, chosen, cache) for name, chosen in clips.items()}


def with_faults(speech: Speech, other: Speech, seed: int) -> tuple[np.ndarray, list[Line]]:
    """A minute of `other` before the speech and one in its middle, and a text with some sentences wrong."""
    random = np.random.default_rng(seed)
    spare = iter(other.sentences[index] for index in random.permutation(len(other.sentences)))

    def minute() -> Iterator[tuple[Speech, Sentence]]:
        frames = 0
        while frames < MINUTE:
            sentence = next(spare)
            frames += sentence.frames[1] - sentence.frames[0]
            yield other, sentence

    own = [(speech, sentence) for sentence in speech.sentences]
    middle = int(random.integers(len(own) // 3, 2 * len(own) // 3))
    played = [*minute(), *own[:middle], *minute(), *own[middle:]]
    blocks = [source.log_probabilities[slice(*sentence.frames)] for source, sentence in played]
    starts = np.cumsum([0, *map(len, blocks)]) * FRAME_SECONDS
    begins = [starts[at] + sentence.words[0][0] for at, (_, sentence) in enumerate(played)] + [starts[-1]]
    ends = [0.0] + [starts[at] + sentence.words[-1][1] for at, (_, sentence) in enumerate(played)]
    pauses = list(zip(ends, begins, strict=True))

    positions = [at for at, (source, _) in enumerate(played) if source is speech]
    faulty = random.choice(positions, round(FAULTY_SHARE * len(positions)), replace=False)
    faults = {at: random.choice(["missing", "extra", "replaced"]) for at in faulty}
    lines = []
    for at in positions:
        if faults.get(at) in ("extra", "replaced"):
            lines.append(Line(next(spare).text))
        if faults.get(at) not in ("missing", "replaced"):
            lines.append(Line(played[at][1].text, pauses[at], pauses[at + 1]))
    return np.concatenate(blocks), lines


def ours(log_probabilities: np.ndarray, lines: list[Line], vocabulary: Vocabulary) -> list[Found]:
    alphabet = Alphabet(vocabulary)
    # The number of its line is carried on each word as its speaker.
    words = [replace(word, speaker=str(at)) for at, line in enumerate(lines) for word in split_words(line.text)]
    emissions, seconds = alphabet.emissions(log_probabilities, FRAME_SECONDS), len(log_probabilities) * FRAME_SECONDS
    pieces, _ = align_sentences(spell(words, alphabet), emissions, seconds, SegmentOptions())
    found = []
    for at, line in enumerate(lines):
        if own := [piece for piece in pieces if piece.speaker == str(at)]:
            is_whole = "".join(piece.text for piece in own).split() == line.text.split()
            found.append(Found(at, own[0].start, own[-1].end, is_whole, is_kept=True))
    return found


def peer(log_probabilities: np.ndarray, lines: list[Line], vocabulary: Vocabulary, tuned: bool = False) -> list[Found]:
    import ctc_segmentation

    settings = ctc_segmentation.CtcSegmentationParameters(char_list=sorted(vocabulary, key=vocabulary.__getitem__))
    settings.index_duration = FRAME_SECONDS
    if tuned:
        settings.blank_transition_cost_zero, settings.min_window_size = True, 16000
    texts = ["|".join(plain_words(line.text)).upper() for line in lines]
    tokens = [np.array([vocabulary[letter] for letter in text]) for text in texts]
    truth, begins = ctc_segmentation.prepare_token_list(settings, tokens)
    timings, scores, _ = ctc_segmentation.ctc_segmentation(settings, log_probabilities, truth)
    segments = ctc_segmentation.determine_utterance_segments(settings, begins, scores, timings, texts)
    return [Found(at, start, end, True, score >= PEER_THRESHOLD) for at, (start, end, score) in enumerate(segments)]


def score(lines: list[Line], found: list[Found]) -> Counter[str]:
    """Edges are those of every right sentence of which anything was kept."""
    counts = Counter(right=sum(bool(line.before) for line in lines), unspoken=sum(not line.before for line in lines))
    for place in (place for place in found if place.is_kept):
        _, before, after = lines[place.line]
        if before is None or after is None:
            counts["unspoken kept"] += 1
            continue
        counts["right kept"] += place.is_whole
        for edge, (first, last) in ((place.start, before), (place.end, after)):
            counts["edges"] += 1
            counts["good edges"] += int(first - TOLERANCE <= edge <= last + TOLERANCE)
    return counts


def measure_faults(sets: dict[str, Speech], vocabulary: Vocabulary) -> None:
    aligners: dict[str, Callable[[np.ndarray, list[Line], Vocabulary], list[Found]]] = {
        "hfspeech": ours,
        "ctc-segmentation": peer,
        "ctc-segmentation, tuned": functools.partial(peer, tuned=True),
    }
    print(
        f"| Speech | Aligner | Edges within {TOLERANCE} s | Right sentences kept | Unspoken kept |\n" + "|---" * 5 + "|"
    )
    for name, speech in sets.items():
        cases = [with_faults(speech, sets["held-out" if name == "tuning" else "tuning"], seed) for seed in range(SEEDS)]
        for label, align in aligners.items():
            chosen = cases if align is ours else cases[:PEER_SEEDS]
            counts = sum((score(lines, align(frames, lines, vocabulary)) for frames, lines in chosen), Counter[str]())
            edges = f"{counts['good edges'] / counts['edges']:.1%} of {counts['edges']}"
            kept = f"{counts['right kept'] / counts['right']:.1%} of {counts['right']}"
            print(f"| {name} | {label} | {edges} | {kept} | {counts['unspoken kept']} of {counts['unspoken']} |")


def measure_words(sets: dict[str, Speech], vocabulary: Vocabulary) -> None:
    """On the held-out speakers: the times of words, and what becomes of a sentence with one word exchanged."""
    speech, random = sets["held-out"], np.random.default_rng(0)
    alphabet, seconds = Alphabet(vocabulary), len(speech.log_probabilities) * FRAME_SECONDS
    script = spell(split_words("\n\n".join(sentence.text for sentence in speech.sentences)), alphabet)
    pieces, _ = align_sentences(
        script, alphabet.emissions(speech.log_probabilities, FRAME_SECONDS), seconds, SegmentOptions()
    )
    errors = np.abs([(word.start, word.end) for piece in pieces for word in piece.words] - word_times(speech))
    print("Words' starts and ends are off by {:.0f} and {:.0f} ms on average".format(*errors.mean(axis=0) * 1000))

    others, lines = [word for sentence in sets["tuning"].sentences for word in sentence.text.split()], []
    for words in (sentence.text.split() for sentence in speech.sentences):
        words[random.integers(len(words))] = random.choice(others)
        lines.append(Line(" ".join(words)))
    whole = sum(place.is_whole for place in ours(speech.log_probabilities, lines, vocabulary))
    print(f"{whole} of {len(lines)} sentences with one wrong word are kept whole")


def word_times(speech: Speech) -> np.ndarray:
    return np.concatenate([np.add(line.words, line.frames[0] * FRAME_SECONDS) for line in speech.sentences])


def align_hours(speech: Speech, vocabulary: Vocabulary, hours: float, book: str) -> str:
    """The speech over and over, each time with its letters exchanged so that no two copies read alike."""
    alphabet, random = Alphabet(vocabulary), np.random.default_rng(0)
    letters = [letter for letter in vocabulary if letter.isalpha()]
    text = "\n\n".join(sentence.text for sentence in speech.sentences)
    words = text.split(" ")
    parts, texts = [], []
    for _ in range(int(np.ceil(hours * 3600 / FRAME_SECONDS / len(speech.log_probabilities)))):
        exchanged = random.permutation(letters).tolist()
        frames = speech.log_probabilities.copy()
        frames[:, [vocabulary[letter] for letter in exchanged]] = frames[:, [vocabulary[letter] for letter in letters]]
        parts.append(frames)
        # The wrong book has the same words in another order, so that some phrases match by chance.
        written = text if book == "right" else " ".join(random.permutation(words))
        texts.append(written.translate(str.maketrans(dict(zip(letters, exchanged, strict=True)))))
    text, seconds = "\n\n".join(texts), sum(map(len, parts)) * FRAME_SECONDS
    ours(speech.log_probabilities[:MINUTE], [Line(speech.sentences[0].text)], vocabulary)  # loads the compiled code

    began = time.process_time()
    emissions = Emissions.joined([alphabet.emissions(parts.pop(0), FRAME_SECONDS) for _ in range(len(parts))])
    try:
        pieces, _ = align_sentences(spell(split_words(text), alphabet), emissions, seconds, SegmentOptions())
        result = f"{sum(len(piece.words) for piece in pieces) / len(text.split()):.1%} of the words kept"
    except RowError as error:
        result = f"nothing kept: {error}"
    status = Path("/proc/self/status").read_text()
    megabytes = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    cost = f"{time.process_time() - began:.1f} CPU s, {megabytes:.0f} MB"
    return f"{seconds / 3600:.1f} hours, {book} book: {cost}; {result}"


def measure_scale(sets: dict[str, Speech], vocabulary: Vocabulary) -> None:
    for name, speech in sets.items():
        for other in sets.keys() - {name}:
            try:
                kept = len(ours(speech.log_probabilities, [Line(s.text) for s in sets[other].sentences], vocabulary))
            except RowError:
                kept = 0
            print(f"{name} speech with the text of {other}: {kept} sentences kept")
    speech = sets["held-out"]._replace(samples=np.zeros(0))
    for book in ("right", "wrong"):
        # A process of its own, so that the peak of memory is this run's.
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(align_hours, speech, vocabulary, 10, book).result())


def measure_pauses(sets: dict[str, Speech], _: Vocabulary) -> None:
    """A cut is inside a word if it is over 30 ms from both its ends: the reference is no finer.

    pocketsphinx counts some short pauses as part of a word. So those cuts are counted again at which the clean speech
    is audible: within 30 dB of its mean level, for the 40 ms around the cut.
    """
    print(
        "| Speech | Noise | --max-duration | Cuts inside a word | And audible | Words in a row |\n" + "|---" * 6 + "|"
    )
    for name, speech in sets.items():
        words = word_times(speech)
        for decibels, longest in ((np.inf, 30), (10, 30), (10, 10)):
            cuts, inside, audible, covered = 0, 0, 0, []
            for seed in range(1 if decibels == np.inf else 5):
                noise = np.random.default_rng(seed).normal(size=len(speech.samples))
                with tempfile.TemporaryDirectory() as folder:
                    noisy = speech.samples + noise * speech.samples.std() * 10 ** (-decibels / 20)
                    soundfile.write(Path(folder, "talk.wav"), noisy, RATE, "FLOAT")
                    rows = hfspeech.segment(folder, max_duration=longest).to_list()
                spans = np.array([(row["offset"], row["offset"] + row["duration"]) for row in rows])
                edges = np.unique(spans.round(3))[:, None]
                cuts += len(edges)
                for edge in edges[((words[:, 0] + 0.03 < edges) & (edges < words[:, 1] - 0.03)).any(axis=1), 0]:
                    around = speech.samples[round((edge - 0.02) * RATE) : round((edge + 0.02) * RATE)]
                    inside += 1
                    audible += around.std() > speech.samples.std() * 10 ** (-30 / 20)
                covered.append(
                    ((spans[:, :1] <= words[:, 0] + 0.03) & (words[:, 1] - 0.03 <= spans[:, 1:])).any(axis=0)
                )
            level = "none" if decibels == np.inf else f"{decibels} dB"
            shares = f"{inside / cuts:.1%} of {cuts} | {audible / cuts:.1%} | {np.mean(covered):.1%}"
            print(f"| {name} | {level} | {longest} | {shares} |")


def main() -> None:
    parts = {"faults": measure_faults, "words": measure_words, "scale": measure_scale, "pauses": measure_pauses}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "hfspeech-benchmark-segment"))
    parser.add_argument("--only", default=",".join(parts))
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    sets = load_sets(arguments.corpora, arguments.cache)
    vocabulary = read_json(hf_hub_download(ENGLISH_ALIGNER, "vocab.json"))
    for name in arguments.only.split(","):
        parts[name](sets, vocabulary)


if __name__ == "__main__":
    main()
