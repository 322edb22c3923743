"""The voice trainers. Each list is read as that trainer reads it, and the limits are those of its code."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from support import cli, made_records, needs, noise, read_jsonl, sample_records, write_jsonl, write_noise

import hfspeech
from hfspeech import HfspeechError

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")

TEXTS = {
    "../../escape": "Plain, é 你.",
    "b": '"Opens a quote',
    "B": 'He said "no", twice',
    "B-2": "One | two",
    "a/c": "One\ntwo",
    "a_c": "One\rtwo",
    "nul": "One\ttwo",
    "wordy": "word " * 49 + "words",
}
SECONDS = {"0.4": 0.4, "11.7": 11.7, "21": 21, "30": 30, "30.1": 30.1}
BREAKS = dict.fromkeys(("B-2", "a/c", "a_c"), "bad_text")
LEFT_OUT = {
    "ljspeech": BREAKS,
    "audiofolder": {},
    "xtts": {"B-2": "bad_text", "wordy": "text_too_long", "0.4": "too_short"}
    | dict.fromkeys(("11.7", "21", "30", "30.1"), "too_long"),
    "f5": {"30.1": "too_long"},
    "gpt-sovits": BREAKS | {"nul": "bad_text", "0.4": "too_short"} | dict.fromkeys(("21", "30", "30.1"), "too_long"),
    "qwen3-tts": {},
}
RATES = {"ljspeech": 8000, "audiofolder": 8000, "xtts": 22050, "f5": 24000, "gpt-sovits": 32000, "qwen3-tts": 24000}
LISTS = {
    "ljspeech": ("metadata.csv", "metadata_test.csv"),
    "audiofolder": ("train/metadata.csv", "test/metadata.csv"),
    "xtts": ("metadata_train.csv", "metadata_eval.csv"),
    "f5": ("metadata.csv", "metadata_test.csv"),
    "gpt-sovits": ("train.list", "test.list"),
    "qwen3-tts": ("train.jsonl", "test.jsonl"),
}


def read_list(trainer, path):
    """Each row's file and text."""
    if trainer == "qwen3-tts":
        return [(Path(row["audio"]), row["text"]) for row in read_jsonl(path)]
    if trainer == "audiofolder":
        return [(path.parent / row.file_name, row.text) for row in pd.read_csv(path).itertuples()]
    if trainer in ("xtts", "f5"):
        with path.open(encoding="utf-8", newline="") as file:
            root = path.parent if trainer == "xtts" else Path()
            return [(root / row["audio_file"], row["text"]) for row in csv.DictReader(file, delimiter="|")]
    rows = [line.split("|") for line in path.read_text("utf-8").splitlines()]
    if trainer == "ljspeech":
        return [(path.parent / "wavs" / f"{stem}.wav", text) for stem, _, text in rows]
    return [(Path(file), text) for file, _, language, text in rows if language == "en"]


def prepared(folder, splits, **options):
    manifests = {name: write_jsonl(folder / f"{name}.jsonl", records) for name, records in splits.items()}
    hfspeech.prepare(manifests, folder / "corpus", **{"unit": "text"} | options)
    return folder / "corpus"


def rows_of(folder, texts, first=0, rate=8000, **fields):
    return [
        {
            "id": name,
            "text": text,
            "audio_filepath": write_noise(folder / f"{n}.wav", SECONDS.get(name, 1 + n / 100), rate, seed=n),
        }
        | fields
        for n, (name, text) in enumerate(texts.items(), first)
    ]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    splits = {
        "test": rows_of(folder, {"b": "Held out"}, 30, speaker="ann|lee"),
        "train_a": rows_of(folder, TEXTS, speaker="ann|lee"),
        "train_b": rows_of(folder, {name: f"Lasts {name}" for name in SECONDS}, 20, speaker="ann|lee"),
        "other": rows_of(folder, {"spare": "Unchecked"}, 40, speaker="ann|lee"),
    }
    return prepared(folder, splits, normalize="none", language="en")


@pytest.mark.parametrize("trainer", LISTS)
def test_each_row_is_listed_with_its_text_and_clip_or_left_out_with_its_reason(trainer, awkward, tmp_path):
    out = hfspeech.export(awkward, trainer, tmp_path / "a/b/out")
    reasons = {row["id"]: row["reason"] for row in read_jsonl(out / "left_out.jsonl")}
    assert reasons == LEFT_OUT[trainer] | {"spare": "unused_split"}

    rows = [(name, text, 1 + n / 100) for n, (name, text) in enumerate(TEXTS.items())]
    rows += [(name, f"Lasts {name}", seconds) for name, seconds in SECONDS.items()]
    training, held_out = (read_list(trainer, out / name) for name in LISTS[trainer])
    heard = [(text, round(soundfile.info(file).duration, 2)) for file, text in training]
    assert heard == [(text, round(seconds, 2)) for name, text, seconds in rows if name not in reasons]
    assert [text for _, text in held_out] == ["Held out"]

    files = [file for file, _ in training + held_out]
    assert {soundfile.info(file).samplerate for file in files} == {RATES[trainer]}
    assert len({file.name.lower() for file in files}) == len(files)
    assert all(path.is_relative_to(out) for path in tmp_path.rglob("*") if path.is_file())


def test_the_command_counts_what_it_left_out_and_names_the_cure(awkward, tmp_path):
    shown = cli("export", awkward, "--to", "xtts", "--out", tmp_path / "out")
    assert shown.stdout == f"Exported to {tmp_path / 'out'}.\n"
    for words in ("Left out 8 rows", "too_long: 4 rows", "segment --max-duration 11.6", "down to 8000 Hz"):
        assert words in shown.stderr


def test_only_exports_with_features_call_them_raw(sample_corpus, awkward, tmp_path):
    assert "raw" in cli("export", sample_corpus, "--to", "kaldi", "--out", tmp_path / "a").stdout.splitlines()[-1]
    assert len(cli("export", awkward, "--to", "nemo", "--out", tmp_path / "b").stdout.splitlines()) == 1


def test_the_advice_for_a_validation_list_works_for_one_recording(tmp_path):
    talk = write_noise(tmp_path / "talk.wav", 4)
    rows = [{"audio_filepath": talk, "offset": n, "duration": 1, "text": text} for n, text in enumerate("abcd")]
    with pytest.warns(UserWarning, match="--overwrite --split dev=0.05, and with --split-by text"):
        hfspeech.export(prepared(tmp_path, {"train": rows}), "xtts", tmp_path / "a")
    corpus = prepared(tmp_path, {"train": rows}, overwrite=True, split="dev=0.05", split_by="text")
    assert (hfspeech.export(corpus, "xtts", tmp_path / "b") / "metadata_eval.csv").exists()


def test_held_out_rows_that_were_all_left_out_are_not_asked_for_again(tmp_path):
    corpus = prepared(tmp_path, {"train": rows_of(tmp_path, {"a": "One"}), "dev": rows_of(tmp_path, {"21": "Two"}, 1)})
    with pytest.warns(UserWarning, match="'dev' were all left out.*--max-duration 11.6"):
        hfspeech.export(corpus, "xtts", tmp_path / "out")


def test_digits_draw_a_warning_where_the_trainer_does_not_write_them_out(tmp_path):
    corpus = prepared(tmp_path, {"train": rows_of(tmp_path, {"a": "One", "b": "About 1455"})})
    assert "digits in 1 row, such as b.wav" in cli("export", corpus, "--to", "f5", "--out", tmp_path / "f5").stderr
    assert "digits" not in cli("export", corpus, "--to", "xtts", "--out", tmp_path / "xtts").stderr


@pytest.mark.parametrize(("options", "rate"), [({}, 22050), ({"sampling_rate": 48000}, 48000)])
def test_piper_gets_its_checkpoints_rate_unless_another_was_chosen(options, rate, tmp_path):
    needs("piper_phonemize")
    corpus = prepared(tmp_path, {"train": rows_of(tmp_path, {"a": "One"}, rate=48000)}, language="en", **options)
    out = hfspeech.export(corpus, "piper", tmp_path / "piper")
    assert f"sample_rate: {rate}" in (out / "config.yaml").read_text()
    assert [(clip.samplerate, clip.duration) for clip in map(soundfile.info, out.rglob("*.wav"))] == [(rate, 1)]


def test_a_rate_that_prepare_lowered_is_told_from_a_low_source(tmp_path):
    corpus = prepared(tmp_path, {"train": rows_of(tmp_path, {"a": "One"}, rate=48000)}, unit="char", keep_audio=True)
    with pytest.warns(UserWarning, match="brought down to 16000 Hz.*--sampling-rate 24000"):
        hfspeech.export(corpus, "f5", tmp_path / "f5")
    with pytest.warns(UserWarning, match="no held-out rows for metadata_eval.csv"):
        hfspeech.export(corpus, "xtts", tmp_path / "xtts")


@pytest.mark.parametrize(
    ("trainer", "split", "fields", "options", "message"),
    [
        ("f5", "train", {}, {"unit": "char"}, "has no audio. Prepare it with --unit text"),
        ("f5", "train", {}, {"unit": "none"}, "has no text"),
        ("f5", "test", {}, {}, "no training rows"),
        ("qwen3-tts", "train", {"speaker": "ab".__getitem__}, {}, "--where 'speaker = a'"),
        ("gpt-sovits", "train", {}, {"language": "de"}, "it is in de"),
        ("gpt-sovits", "train", {}, {}, "with --language"),
        ("xtts", "train", {}, {"language": "sw"}, "it is in sw"),
    ],
)
def test_an_export_that_would_not_train_is_refused(trainer, split, fields, options, message, tmp_path):
    corpus = prepared(tmp_path, {split: made_records(tmp_path, 2, **fields)}, **options)
    with pytest.raises(HfspeechError, match=message):
        hfspeech.export(corpus, trainer, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_that_the_list_cannot_name_is_refused(awkward, tmp_path):
    with pytest.raises(HfspeechError, match="another --out"):
        hfspeech.export(awkward, "gpt-sovits", tmp_path / "a|b")


@pytest.mark.parametrize(("text", "speaker"), [("None", "ann"), ("42", "ann"), ("Bond", "007")])
def test_an_audiofolder_avoids_csv_where_its_reader_would_change_a_value(text, speaker, tmp_path):
    splits = {"train": rows_of(tmp_path, {"a": text}, speaker=speaker), "heldout": rows_of(tmp_path, {"b": "B"}, 1)}
    out = hfspeech.export(prepared(tmp_path, splits), "audiofolder", tmp_path / "out")
    assert read_jsonl(out / "train/metadata.jsonl") == [{"file_name": "a.wav", "text": text, "speaker": speaker}]
    assert [path.name for path in sorted(out.glob("test/*"))] == ["b.wav", "metadata.jsonl"]


def test_qwens_reference_is_the_cleanest_whole_training_clip(tmp_path):
    def speech(number, hiss):
        samples = np.concatenate([soundfile.read(row["audio_filepath"])[0] for row in sample_records()[number:][:2]])
        return samples + hiss * noise(len(samples) / 16000, seed=number)

    clips = {
        "noisy": speech(0, 0.1),
        "clipped": np.clip(30 * speech(2, 0.0002), -1, 1),
        "good": speech(4, 0.002),
        "short": speech(6, 0.0002)[:24000],
        "held_out": speech(8, 0.0002),
        "stranger": speech(10, 0.0002),
    }
    records = []
    for name, samples in clips.items():
        soundfile.write(path := tmp_path / f"{name}.wav", samples, 16000)
        records.append({"id": name, "audio_filepath": path, "text": name, "speaker": "ab"[name == "stranger"]})
    out = hfspeech.export(prepared(tmp_path, {"train": records[:4], "dev": records[4:]}), "qwen3-tts", tmp_path / "out")
    (reference,) = {row["ref_audio"] for row in read_jsonl(out / "train.jsonl")}
    assert Path(reference).read_bytes() == (out / "wavs/good.wav").read_bytes()
    assert [(row["id"], row["reason"]) for row in read_jsonl(out / "left_out.jsonl")] == [("stranger", "other_speaker")]


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["f5", "ljspeech"])
def test_one_voices_split_is_no_leak_and_its_export_is_read_back_whole(trainer, tmp_path, out):
    inputs = {
        name: write_jsonl(tmp_path / f"{name}.jsonl", [row | {"speaker": "Ann"} for row in sample_records(name)[:4]])
        for name in ("train", "test")
    }
    hfspeech.prepare(inputs, out, unit="text")
    assert "speaker_leak" not in {each["kind"] for each in hfspeech.check(out)["findings"]}
    again = hfspeech.check(hfspeech.export(out, trainer, tmp_path / "export"))["splits"]
    assert {name: split["written"] for name, split in again.items()} == {"train": 4, "test": 4}


@pytest.mark.slow
def test_rows_of_no_known_speaker_and_slowed_copies_get_advice_that_works(tmp_path, out):
    records = [{"id": str(n), "audio": write_noise(tmp_path / f"{n}.wav", n, 24000), "text": "a b"} for n in (1, 11.5)]
    hfspeech.prepare(write_jsonl(tmp_path / "m.jsonl", records), out, unit="text", speed_perturb=[0.9, 1.0])
    assert "--max-duration 10.4`" in cli("export", out, "--to", "xtts", "--out", tmp_path / "x").stderr
    assert "name no speaker" in cli("export", out, "--to", "qwen3-tts", "--out", tmp_path / "q").stderr
