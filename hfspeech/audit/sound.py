"""Findings about how the rows sound. docs/check.md states each threshold, and how it was chosen."""

from collections.abc import Iterator

import numpy as np

from hfspeech.audit import phrases
from hfspeech.audit.groups import Group, worst_first
from hfspeech.limits import NEARLY_ALL
from hfspeech.scan.result import Scan

SILENT_DB = -60
CLIPPED_SHARE = 0.001
NOISY_DB = 13
NARROW_SHARE = 0.6  # of the usual bandwidth
LONG_SILENCE_SECONDS = 2.5
CUT_DB = -14
_SHORTEST_JUDGED_SECONDS = 1.2  # a lone word has no pause to hear the noise in, and is often trimmed tightly


def has_quality(scan: Scan) -> bool:
    """Whether the scan ran `MeasureQuality`."""
    return "snr" in scan.table.column_names


def levels(scan: Scan) -> Iterator[Group]:
    level, clipped = _measure(scan, "level"), _measure(scan, "clipped")

    def how_quiet(at: int) -> str:
        return f"the level is {level[at]:.0f} dB" if level[at] > phrases.NO_SOUND_DB else "it is wholly silent"

    yield Group("silent", worst_first(level < SILENT_DB, -level), how_quiet)
    positions = worst_first(clipped > CLIPPED_SHARE, clipped)
    yield Group("clipped", positions, lambda at: f"{clipped[at]:.1%} of the samples are at full scale")


def quality(scan: Scan) -> Iterator[Group]:
    if not has_quality(scan):
        return
    audible = _measure(scan, "level") >= SILENT_DB  # a silent row needs no second finding
    long_enough = _measure(scan, "duration") * _measure(scan, "speed") >= _SHORTEST_JUDGED_SECONDS
    yield _narrow_band(scan, audible)
    yield _long_silence(scan, audible)
    for finder in (_noisy, _cut_off, _flat_topped):
        yield finder(scan, audible & long_enough)


def narrow_corpus(scan: Scan) -> str | None:
    """What to say if nearly all the audio falls far short of the target rate, as telephone speech does."""
    rate = scan.job.front_end.sampling_rate
    if not has_quality(scan) or (usual := _usual_bandwidth(scan)) >= NARROW_SHARE * rate / 2:
        return None
    return (
        f"Most of the audio holds nothing above {phrases.kilohertz(usual)}, "
        f"though a rate of {rate} Hz has room for {phrases.kilohertz(rate / 2)}."
    )


def _measure(scan: Scan, name: str) -> np.ndarray:
    """NaN for a row without audio, so that no comparison flags it."""
    return scan.table[name].to_numpy()


def _usual_bandwidth(scan: Scan) -> float:
    """What nearly all rows stay within, or else what the target rate holds: resampling removes the rest anyway."""
    bandwidths = _measure(scan, "bandwidth")[_measure(scan, "level") >= SILENT_DB]
    bandwidths = bandwidths[~np.isnan(bandwidths)]  # those of rows that were stored before
    usual = np.quantile(bandwidths, NEARLY_ALL, method="higher") if len(bandwidths) else np.inf
    return min(float(usual), scan.job.front_end.sampling_rate / 2)


def _narrow_band(scan: Scan, judged: np.ndarray) -> Group:
    bandwidth, usual = _measure(scan, "bandwidth"), _usual_bandwidth(scan)
    return Group(
        "narrow_band",
        worst_first(judged & (bandwidth < NARROW_SHARE * usual), -bandwidth),
        lambda at: f"nothing above {phrases.kilohertz(bandwidth[at])}, where others reach {phrases.kilohertz(usual)}",
    )


def _long_silence(scan: Scan, judged: np.ndarray) -> Group:
    length, start = _measure(scan, "silence"), _measure(scan, "silence_start")
    positions = worst_first(judged & (length > LONG_SILENCE_SECONDS), length)
    return Group("long_silence", positions, lambda at: f"{length[at]:.1f} s of silence from {start[at]:.1f} s on")


def _noisy(scan: Scan, judged: np.ndarray) -> Group:
    snr = _measure(scan, "snr")
    positions = worst_first(judged & (snr < NOISY_DB), -snr)
    return Group("noisy", positions, lambda at: f"the signal-to-noise ratio is about {round(snr[at])} dB")


def _cut_off(scan: Scan, judged: np.ndarray) -> Group:
    opening, closing = _measure(scan, "opening"), _measure(scan, "closing")
    starts, ends = opening > CUT_DB, closing > CUT_DB

    def detail(at: int) -> str:
        edges = [verb for verb, is_cut in (("starts", starts[at]), ("ends", ends[at])) if is_cut]
        return f"it {' and '.join(edges)} in the middle of a sound"

    return Group("cut_off", worst_first(judged & (starts | ends), np.maximum(opening, closing)), detail)


def _flat_topped(scan: Scan, judged: np.ndarray) -> Group:
    share = _measure(scan, "flat_top")
    positions = worst_first(judged & (share > 0) & (_measure(scan, "clipped") <= CLIPPED_SHARE), share)
    return Group("flat_topped", positions, lambda at: f"{share[at]:.2%} of the samples are piled up at the peaks")
