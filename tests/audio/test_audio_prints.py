import disguises
import numpy as np
import pyarrow as pa
import pytest
import soundfile
import soxr
from disguises import DISGUISES, as_loud, syllables
from support import SAMPLE

from hfspeech.features.audio_prints import PrintIndex, audio_print, find_copies, index_prints

RATE = 16000
PRINT = pa.list_(pa.uint32())


def column(prints):
    return pa.chunked_array([pa.array(prints, PRINT)])


def prints_of(clips):
    """Of `(samples, rate)`, or of samples at `RATE`."""
    return [audio_print(*clip) if isinstance(clip, tuple) else audio_print(clip, RATE) for clip in clips]


def copies(clips, held_out):
    return find_copies(column(prints_of(clips)), index_prints(column(prints_of(held_out)))).tolist()


def matching_pairs(clips):
    """Splits the clips by each bit of their positions, so that each is sought in an index of each other."""
    prints, positions, pairs = column(prints_of(clips)), np.arange(len(clips)), set()
    for bit in range(len(clips).bit_length()):
        for side in (0, 1):
            ours, theirs = positions[positions >> bit & 1 == side], positions[positions >> bit & 1 != side]
            found = find_copies(prints.take(ours), index_prints(prints.take(theirs)))
            pairs |= {(int(one), int(theirs[other])) for one, other in zip(ours, found, strict=True) if other >= 0}
    return pairs


def read(path):
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return samples.mean(axis=1), rate


@pytest.fixture(scope="module")
def sentences():
    """One voice throughout."""
    return [soxr.resample(*read(path), RATE) for path in sorted(SAMPLE.glob("audio/*.flac"))]


@pytest.mark.slow
@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguised_copy_is_found_whichever_is_held_out(sentences, name):
    originals = [*sentences[:4], *(syllables(2.5, seed=seed) for seed in range(4))]
    disguised = [DISGUISES[name](samples, RATE, seed) for seed, samples in enumerate(originals)]
    assert copies(disguised, originals + sentences[4:]) == list(range(8))
    assert copies(originals + sentences[4:], disguised) == list(range(8)) + [-1] * 20


def test_different_sentences_do_not_match(sentences):
    assert not matching_pairs(sentences + [syllables(2.5, seed=seed) for seed in range(40)])


def sine(hertz, times):
    return np.sin(2 * np.pi * hertz * times)


def harmonics(pitch, times, count=15):
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(pitch, times.shape)) / RATE
    return sum(np.sin(number * phase) / number for number in range(1, count + 1))


def hiss(times, seed):
    return np.random.default_rng(seed).standard_normal(len(times))


def envelope(times):
    return np.interp(times, np.arange(50) / 6, np.random.default_rng(0).random(50)) ** 2


def bursts(times, number):
    shape = 1 / (1 + ((np.fft.rfftfreq(len(times), 1 / RATE) - 800 - 20 * number) / 200) ** 2)
    return np.fft.irfft(np.fft.rfft(hiss(times, number)) * shape) * (sine(3, times) > 0)


def dialling(times, number):
    rng, key = np.random.default_rng(number), (2 * times).astype(int)
    low, high = rng.choice([697, 770, 852, 941], 20)[key], rng.choice([1209, 1336, 1477], 20)[key]
    return (sine(low, times) + sine(high, times)) * (times % 0.5 < 0.3)


SIGNALS = {
    "sines": lambda t, n: sine(320 + 10 * n, t),
    "sines over one hiss": lambda t, n: sine(320 + 10 * n, t) + 0.03 * hiss(t, 0),
    "beeps": lambda t, n: sine(1000 + 10 * n, t) * (t % 0.5 < 0.2),
    "dialling": dialling,
    "hum": lambda t, n: harmonics(50 + 0.01 * n, t, 40),
    "tremolo": lambda t, n: harmonics(120 + 3 * n, t) * (1 + sine(4, t)),
    "vibrato": lambda t, n: harmonics((120 + 2 * n) * (1 + 0.03 * sine(5, t)), t, 20),
    "slow vibrato": lambda t, n: harmonics(120 + 3 * n + 20 * sine(0.7, t), t, 20),
    "vibrato in bursts": lambda t, n: harmonics((110 + 5 * n) * (1 + 0.1 * sine(1.3, t)), t, 8) * sine(3, t).clip(0),
    "chirps": lambda t, n: sine(200 + 20 * n + (400 + 10 * n) * t, t),
    "harmonic chirps": lambda t, n: harmonics(100 + 3 * n + (30 + n) * t, t),
    "harmonics in one envelope": lambda t, n: harmonics(120 + 3 * n, t) * envelope(t),
    "noise in one envelope": lambda t, n: hiss(t, n) * envelope(t),
    "bursts of filtered noise": bursts,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIGNALS)
def test_made_signals_of_one_kind_do_not_match(name):
    for seconds in (1, 2, 4):
        times = np.arange(seconds * RATE) / RATE
        signals = [SIGNALS[name](times, number) for number in range(12)]
        for floor in (0, 0.003):
            clips = [0.3 * one / np.abs(one).max() + floor * hiss(times, 100 + n) for n, one in enumerate(signals)]
            assert not matching_pairs([clip.astype(np.float32) for clip in clips]), (seconds, floor)


def plain_syllables(seed):
    """With no formants, and a pitch that glides a little."""
    rng, parts = np.random.default_rng(seed), []
    for _ in range(12):
        times = np.arange(int(rng.uniform(0.12, 0.3) * RATE)) / RATE
        pitch = rng.uniform(100, 250) * np.linspace(1, rng.uniform(0.9, 1.1), len(times))
        parts += [0.2 * harmonics(pitch, times) * np.hanning(len(times)), np.zeros(int(rng.uniform(0, 0.08) * RATE))]
    return np.concatenate(parts).astype(np.float32)


@pytest.mark.parametrize("name", ["at_8k", "turned_down", "trimmed", "noisy"])
def test_tones_that_vary_like_speech_are_found(name):
    originals = [plain_syllables(seed) for seed in range(8)]
    disguised = [DISGUISES[name](samples, RATE, seed) for seed, samples in enumerate(originals)]
    assert copies(disguised, originals[:6]) == [*range(6), -1, -1]


def music(length):
    rng, times = np.random.default_rng(0), np.arange(RATE // 4) / RATE
    chords = 220 * 2 ** (rng.integers(0, 24, (length // len(times) + 1, 3)) / 12)
    notes = [sum(harmonics(pitch, times, 5) for pitch in chord) * np.exp(-6 * times) for chord in chords]
    return np.concatenate(notes)[:length]


@pytest.mark.parametrize(("seconds", "is_leak"), [(1.5, False), (2.5, False), (12, True)])
def test_a_shared_jingle_is_a_leak_only_if_it_is_most_of_a_clip(seconds, is_leak):
    jingle = syllables(seconds, seed=100)
    clips = [np.concatenate([jingle, syllables(2.5, seed=seed)]) for seed in range(8)]
    assert bool(matching_pairs(clips)) == is_leak


def test_a_jingle_is_not_most_of_a_clip_for_being_followed_by_pauses(sentences):
    jingle = syllables(2, seed=100)
    one_word = np.concatenate([jingle, syllables(0.5), np.zeros(2 * RATE, np.float32)])
    assert copies([np.concatenate([jingle, sentence]) for sentence in sentences], [one_word]) == [-1] * 24


@pytest.mark.parametrize("decibels", [-20, -10])
def test_sentences_over_the_same_music_do_not_match(sentences, decibels):
    bed = music(max(map(len, sentences)))
    assert not matching_pairs([one + as_loud(bed[: len(one)], one, decibels) for one in sentences])


@pytest.mark.parametrize(("overlap", "is_leak"), [(0.1, False), (0.4, False), (0.9, True)])
def test_neighbouring_segments_match_only_if_they_mostly_overlap(sentences, overlap, is_leak):
    recording, length = np.concatenate(sentences), 4 * RATE
    segments = [recording[start : start + length] for start in np.arange(12) * round((1 - overlap) * length)]
    assert [found >= 0 for found in copies(segments[::2], segments[1::2])] == [is_leak] * 6


@pytest.mark.parametrize("value", [0, 0.5, np.nan, np.inf, 1e30])
def test_a_constant_has_no_frame_that_counts(value):
    frames = audio_print(np.full(3 * RATE, value, np.float32), RATE)
    assert len(frames) > 100
    assert not frames.any()


@pytest.mark.parametrize("length", [0, 1, 511, 512, 3000])
def test_a_very_short_clip_has_an_empty_print(length):
    frames = audio_print(syllables(1)[:length], RATE)
    assert (frames.shape, frames.dtype) == ((0,), np.uint32)


@pytest.mark.parametrize("rate", [7350, 8000, 11025, 12345, 22050, 48000, 192000])
def test_a_copy_is_found_at_any_rate(sentences, rate):
    assert copies([(soxr.resample(one, RATE, rate), rate) for one in sentences[:3]], sentences) == [0, 1, 2]


def test_empty_and_null_prints_match_nothing_and_keep_their_places(sentences):
    first, second, third = prints_of(sentences[:3])
    chunks = [pa.array([third, None, first], PRINT)[1:], pa.array([], PRINT), pa.array([[], [0] * 99, second], PRINT)]
    prints, none = pa.chunked_array(chunks), pa.chunked_array([], PRINT)
    assert find_copies(prints, index_prints(prints)).tolist() == [-1, 1, -1, -1, 4]
    assert find_copies(column([third, second]), index_prints(prints)).tolist() == [-1, 4]
    assert find_copies(prints, index_prints(none)).tolist() == [-1] * 5
    assert find_copies(none, index_prints(prints)).tolist() == []


@pytest.mark.parametrize("count", [0, 3])
def test_an_index_is_saved_and_loaded(sentences, tmp_path, count):
    prints = prints_of(sentences[:5])
    index_prints(column(prints[:count])).save(tmp_path)
    assert find_copies(column(prints), PrintIndex.load(tmp_path)).tolist() == [*range(count), *[-1] * (5 - count)]


def test_copies_are_found_in_an_index_of_a_days_length(sentences):
    """Such an index files frames by all their bits, so fewer of a damaged copy's frames lead to it."""
    index = index_prints(column([np.zeros(24 * 3600 * 50, np.uint32), *prints_of(sentences)]))
    disguised = prints_of(disguises.trimmed_mp3(one, RATE, seed) for seed, one in enumerate(sentences[:8]))
    assert find_copies(column(disguised), index).tolist() == list(range(1, 9))


def test_prints_are_as_corpora_have_stored_them():
    stored = [0x1AB2723, 0x1A69490, 0x16D5548, 0x162EA6A]
    frames = audio_print(*read(SAMPLE / "audio" / "synthetic-test-00.flac"))
    assert (len(frames), np.count_nonzero(frames)) == (103, 94)
    assert frames[5::25].tolist() == stored


# What the shared corpora hold twice, and where the other one is.
REPEATED = {
    "coqui/wavs/*": "ljspeech",
    "espnet_mini_an4/**/cen8-fcaw-b.sph": "nemo_an4",
    "espnet_mini_an4/**/cen8-mmxg-b.sph": "nemo_an4",
    "audio_formats/audio-stereo-*": "audio_formats",
    "audio_formats/audio-mono-8-bit-*": "audio_formats",
    "audio_formats/cold_corpus_*": "kaldi_segments",
    "textgrid/acoustic_corpus.wav": "kaldi_segments",
}


@pytest.fixture(scope="module")
def real_clips(corpora):
    """Each recording once, by its path."""
    paths = {path for kind in ("wav", "flac", "mp3", "sph", "opus", "aiff") for path in corpora.rglob(f"*.{kind}")}
    paths -= {path for pattern in (*REPEATED, "hf_audiofolder/*/*") for path in corpora.glob(pattern)}
    return {path.relative_to(corpora): read(path) for path in sorted(paths)}


@pytest.fixture(scope="module")
def real_index(real_clips):
    return index_prints(column(prints_of(real_clips.values())))


@pytest.mark.slow
def test_no_untouched_real_clip_matches_another(real_clips):
    paths = list(real_clips)
    assert len(paths) > 1600
    assert [(paths[one], paths[other]) for one, other in matching_pairs(list(real_clips.values()))] == []


@pytest.mark.parametrize("pattern", REPEATED)
def test_copies_that_others_made_are_found(corpora, real_clips, real_index, pattern):
    found, paths = find_copies(column(prints_of(map(read, corpora.glob(pattern)))), real_index), list(real_clips)
    assert {paths[at].parts[0] if at >= 0 else None for at in found} == {REPEATED[pattern]}


@pytest.mark.slow
@pytest.mark.parametrize("name", DISGUISES)
def test_95_percent_of_disguised_real_clips_are_found(real_clips, real_index, name):
    """Short clips are the hardest to find, and the quickest to encode."""
    clips = list(real_clips.values())
    chosen = [at for at, (samples, rate) in enumerate(clips) if 2 < len(samples) / rate < 4.5][::4]
    found = find_copies(column(prints_of(DISGUISES[name](*clips[at], at) for at in chosen)), real_index)
    assert len(chosen) >= 40
    assert np.mean(found == chosen) >= 0.95
