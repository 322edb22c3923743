"""Numbers as a person would write them, for the terminal and the report alike."""

from hfspeech.progress import count as count

NO_SOUND_DB = -150  # 24-bit audio cannot be this quiet


def length(seconds: float) -> str:
    """Such as `0.44 s`, `12 s`, `6.6 min` and `1,250 h`."""
    if seconds < 300:
        return f"{figure(seconds)} s"
    return f"{figure(seconds / 60)} min" if seconds < 3600 else f"{figure(seconds / 3600)} h"


def figure(value: float) -> str:
    """Two digits, or all of the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"


def share(fraction: float) -> str:
    """Only none reads 0%, and only all 100%."""
    return "over 99%" if 0.995 <= fraction < 1 else f"{figure(100 * fraction)}%"


def level(decibels: float) -> str:
    return f"{round(decibels)} dB" if decibels > NO_SOUND_DB else "silent"


def sample(limit: int | None) -> str | None:
    """What to say of a run under `--limit`."""
    return f"This is only a sample: the first {count(limit, 'row')} of each split." if limit else None


def kilohertz(hertz: float) -> str:
    return f"{round(float(hertz) / 1000, 1):g} kHz"
