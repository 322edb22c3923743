"""Ways in which a clip comes back changed, and made-up speech to try them on.

Each disguise takes `(samples, rate, seed)` and gives `(samples, rate)`.
"""

import io

import numpy as np
import soundfile
import soxr


def _through(samples, rate, container, subtype, **options):
    buffer = io.BytesIO()
    soundfile.write(buffer, np.clip(samples, -1, 1), rate, subtype, format=container, **options)
    return soundfile.read(io.BytesIO(buffer.getvalue()), dtype="float32")


def _at_16k(samples, rate):
    return samples if rate == 16000 else soxr.resample(samples, rate, 16000)


def mp3(samples, rate, seed=0):
    """At 24 kbit/s."""
    options = {"bitrate_mode": "CONSTANT", "compression_level": 0.9}
    return _through(_at_16k(samples, rate), 16000, "MP3", "MPEG_LAYER_III", **options)


def opus(samples, rate, seed=0):
    """At about 16 kbit/s."""
    return _through(_at_16k(samples, rate), 16000, "OGG", "OPUS", compression_level=0.96)


def at_8k(samples, rate, seed=0):
    return soxr.resample(samples, rate, 8000), 8000


def at_44k(samples, rate, seed=0):
    return soxr.resample(samples, rate, 44100), 44100


def turned_down(samples, rate, seed=0):
    """By 15 to 25 dB, and rounded to 16 bits."""
    gain = 10 ** (-np.random.default_rng(seed).uniform(15, 25) / 20)
    return (np.rint(samples * gain * 32768) / 32768).astype(np.float32), rate


def trimmed(samples, rate, seed=0):
    """By 5 to 20% at each end."""
    head, tail = (np.random.default_rng(seed).uniform(0.05, 0.2, 2) * len(samples)).astype(int)
    return samples[head:-tail], rate


def trimmed_mp3(samples, rate, seed=0):
    return mp3(*trimmed(samples, rate, seed))


def inside_longer(samples, rate, seed=0):
    """With 2 to 5 s of other sound, as loud, on each side."""
    rng = np.random.default_rng(seed)
    before, after = (syllables(rng.uniform(2, 5), rate, rng.integers(1 << 32, 1 << 62)) for _ in range(2))
    return np.concatenate([as_loud(before, samples), samples, as_loud(after, samples)]), rate


def noisy(samples, rate, seed=0):
    """White noise, 25 dB under the clip."""
    hiss = np.random.default_rng([seed, 1]).standard_normal(len(samples), np.float32)
    return samples + as_loud(hiss, samples, -25), rate


DISGUISES = {
    disguise.__name__: disguise
    for disguise in (mp3, opus, at_8k, at_44k, turned_down, trimmed, trimmed_mp3, inside_longer, noisy)
}


def as_loud(samples, other, decibels=0.0):
    return (samples * (other.std() / samples.std() * 10 ** (decibels / 20))).astype(np.float32)


def syllables(seconds, rate=16000, seed=0):
    """Like speech, and unlike that of any other seed: each syllable has its own length, pitch and formants."""
    rng, parts, length = np.random.default_rng(seed), [], round(seconds * rate)
    while sum(map(len, parts)) < length:
        count = int(rng.uniform(0.1, 0.3) * rate)
        cycles = np.cumsum(np.linspace(*rng.uniform(90, 240, 2), count)) / rate
        source = np.diff(np.floor(cycles), prepend=0) + 0.01 * rng.standard_normal(count)
        size = 1 << count.bit_length()
        hertz = np.fft.rfftfreq(size, 1 / rate)
        formants = rng.uniform((300, 900, 2200), (900, 2200, 3400))
        shape = sum(1 / (1 + ((hertz - formant) / 120) ** 2) for formant in formants)
        sound = np.fft.irfft(np.fft.rfft(source, size) * shape)[:count] * np.hanning(count) ** 0.5
        parts += [sound * rng.uniform(0.2, 0.5) / np.abs(sound).max(), np.zeros(int(rng.uniform(0, 0.06) * rate))]
    return np.concatenate(parts)[:length].astype(np.float32)
