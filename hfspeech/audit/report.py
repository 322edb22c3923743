"""report.html: one file that needs no network, of a size that does not follow the corpus's."""

import base64
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from hfspeech import tables
from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader
from hfspeech.audit import findings, plots
from hfspeech.audit.findings import Finding, Group
from hfspeech.audit.kinds import REMEDIES, severity
from hfspeech.features.cmvn import Cmvn, cmvn_of
from hfspeech.features.front_end import make_front_end
from hfspeech.scan.result import Scan
from hfspeech.stages.audio import Condition, Decode
from hfspeech.stages.batch import Batch, Stage, run_stages
from hfspeech.stages.features import Features, LoadFeatures
from hfspeech.stages.segments import segments

# With these, the worst case is some 9 MB.
_MAX_FINDINGS, _MAX_CELL_BYTES, _MAX_CHARACTERS = 1500, 240, 5000
_MAX_CLIPS, _CLIP_SECONDS, _CLIP_RATE = 12, 8, 16000
_SPECTROGRAMS, _SPECTROGRAM_FRAMES, _ROWS_FOR_CURVES = 3, 1200, 24


def durations_plot(durations: dict[str, np.ndarray]) -> bytes:
    return plots.histogram(durations, "Duration (s)", standalone=True)


def render(scan: Scan, groups: list[Group], cmvn: Cmvn | None, *, with_audio: bool, scope: str | None = None) -> str:
    """`with_audio` embeds the worst clips, which a report that goes to the Hub must not."""
    counts = sum(scan.reasons.values(), Counter()) + Counter({group.kind: len(group.positions) for group in groups})
    durations = scan.table["duration"].to_numpy()
    distributions = {
        "Duration (s)": durations,
        "Tokens a second": scan.table["tokens"].to_numpy() / durations,
        "Level (dB RMS)": np.maximum(scan.table["level"].to_numpy(), -100),
    }
    spectrograms, sampled = _sample_features(scan, _SPECTROGRAMS if cmvn else _ROWS_FOR_CURVES)
    shown = cmvn or sampled
    curves = {"Mean": shown.mean, "Deviation": 1 / shown.istd} if shown else {}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"data": _data_uri, "cell": _shortened, "number": "{:,}".format}
    return environment.get_template("report.html.jinja").render(
        title="Corpus check" if with_audio else "Corpus report",
        splits=findings.summarize(scan),
        colours=plots.COLOURS,
        kinds=[(kind, severity(kind), counts[kind], remedy) for kind, remedy in REMEDIES.items() if counts[kind]],
        findings=_listed(scan, groups, _MAX_FINDINGS // max(len(counts), 1), with_audio),
        total_findings=counts.total(),
        histograms={label: plots.histogram(_by_split(scan, values), label) for label, values in distributions.items()},
        curves={label: plots.curve(values, label) for label, values in curves.items()},
        curves_sampled=cmvn is None,
        spectrograms=spectrograms,
        with_audio=with_audio,
        **_alphabet(scan),
    )


def _by_split(scan: Scan, values: np.ndarray) -> dict[str, np.ndarray]:
    return {split: values[scan.in_split(split)] for split in scan.splits}


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _shortened(text: str | None) -> str:
    """Cut by its size once escaped."""
    text = (text or "")[: _MAX_CELL_BYTES + 1]
    sizes = np.cumsum([5 if character in "<>&'\"" else len(character.encode()) for character in text])
    keep = int(np.searchsorted(sizes, _MAX_CELL_BYTES, side="right"))
    return text[:keep] + "…" * (keep < len(text))


def _listed(scan: Scan, groups: list[Group], each: int, with_audio: bool) -> list[Finding]:
    by_kind: dict[str, list[Finding]] = defaultdict(list)
    for shard, reject in scan.rejects():
        if len(by_kind[reject["reason"]]) < each:
            by_kind[reject["reason"]].append(findings.finding(reject["reason"], shard.split, reject))
    at: dict[int, list[Finding]] = defaultdict(list)
    for group in groups:
        for position in group.positions[:each].tolist():
            at[position].append(findings.describe(scan, group, position))
            by_kind[group.kind].append(at[position][-1])
    # The worst of each kind first, then the second worst, and so on.
    turns = [
        (int(group.positions[rank]), by_kind[group.kind][rank])
        for rank in range(min(each, _MAX_CLIPS))
        for group in groups
        if rank < len(group.positions)
    ]
    playable = turns[:_MAX_CLIPS] if with_audio else []
    with AudioReader() as reader:
        for position, row in scan.originals(np.array(list(at), int)):
            for entry in at[position]:
                entry["text"] = row["text"][0].as_py()
            for entry in (
                entry for wanted, entry in playable if wanted == position and scan.table["rate"][position].is_valid
            ):
                samples, rate, _ = segments(row)[0].read(reader)
                entry["audio"] = waveform.encode(
                    waveform.resample(samples[: _CLIP_SECONDS * rate], rate, _CLIP_RATE), _CLIP_RATE
                )
    return [entry for kind in REMEDIES for entry in by_kind[kind]]


def _sample_features(scan: Scan, rows: int) -> tuple[list[dict[str, Any]], Cmvn | None]:
    """A few spectrograms, and the statistics of `rows` training rows."""
    front_end = scan.job.front_end
    if not front_end.has_features:
        front_end = make_front_end("fbank", front_end.sampling_rate)
    stages: list[Stage] = [Decode(front_end.reads_stored_features), Condition(front_end)]
    stages += [LoadFeatures(front_end), Features(front_end)]
    training = np.flatnonzero(scan.training)
    chosen = np.unique(training[np.linspace(0, len(training) - 1, rows).astype(int)]) if len(training) else training
    pictures, total = [], None
    with AudioReader() as reader:
        for index, (_, row) in enumerate(scan.originals(chosen)):
            kept = run_stages(stages, Batch(tables.without(row, "@speed"), reader)).table
            if not len(kept):
                continue
            features = tables.column_to_matrices(kept["input_features"])[0]
            total = cmvn_of(features) if total is None else total + cmvn_of(features)
            if index % -(-len(chosen) // _SPECTROGRAMS) == 0:
                image = plots.spectrogram(features[:_SPECTROGRAM_FRAMES, :256])
                pictures.append({"image": image, **kept.select(["id", "text", "duration"]).to_pylist()[0]})
    return pictures, total


def _alphabet(scan: Scan) -> dict[str, Any]:
    counts, unusual = sum(scan.characters.values(), Counter()), findings.unusual_characters(scan)
    shown = sorted(counts, key=lambda character: (character not in unusual, -counts[character], character))[
        :_MAX_CHARACTERS
    ]
    shown.sort(key=lambda character: (-counts[character], character))
    alphabet = [(_visible(character), ord(character), counts[character], character in unusual) for character in shown]
    return {"alphabet": alphabet, "alphabet_size": len(counts)}


def _visible(character: str) -> str:
    if character == " " or not character.isprintable():
        return "␣" if character == " " else f"U+{ord(character):04X}"
    return f"◌{character}" if unicodedata.category(character)[0] == "M" else character
