"""What is held out stays held out: the roles of splits, carving, leaks, and what leaves rows out."""

import json
import shutil
from collections import Counter

import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from disguises import DISGUISES, syllables
from support import SAMPLE, cli, column, contents, load, made_records, noise, reasons, rejects, write_jsonl, write_noise

import hfspeech
from hfspeech import HfspeechError
from hfspeech.stored.people import names_a_role

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")
QUICK = {"num_mel_bins": 8, "workers": 1}


def prepare(manifests, out, **options):
    return hfspeech.prepare(manifests, out, **QUICK | options)


def sides(out, name="id"):
    return {value: folder.name for folder in (out / "data").iterdir() for value in column(out, name, folder.name)}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Ten speakers with six rows each."""
    return made_records(tmp_path_factory.mktemp("clips"), 60, speaker=lambda number: f"s{number % 10}")


@pytest.mark.slow
def test_a_split_that_is_neither_is_compared_with_no_other(records, tmp_path, out):
    parts = {"train": records[:8], "test": records[8:10], "validated": records[:10]}
    summary = prepare({name: write_jsonl(tmp_path / name, rows) for name, rows in parts.items()}, out)
    assert {name: (split["role"], split["written"]) for name, split in summary["splits"].items()} == {
        "train": ("training", 8),
        "test": ("held_out", 2),
        "validated": ("neither", 10),
    }
    assert summary["verdict"]["headline"] == "Ready to train on"
    assert not {"audio_leak", "duplicate_audio"} & {row["kind"] for row in hfspeech.check(out)["findings"]}


@pytest.mark.slow
def test_a_corpus_whose_only_candidate_for_training_is_neither_is_not_ready(records, tmp_path, out):
    parts = {"validated": records[:4], "test": records[2:4]}
    verdict = prepare({name: write_jsonl(tmp_path / name, rows) for name, rows in parts.items()}, out)["verdict"]
    assert not verdict["ready"]
    assert "train=FILE" in verdict["advice"]


@pytest.mark.slow
def test_only_training_rows_are_carved(records, tmp_path, out):
    rows = [row | {"split": "test" if number < 10 else "train"} for number, row in enumerate(records)]
    prepare(write_jsonl(tmp_path / "m.jsonl", rows), out, split="dev=0.1")
    assert column(out, "id", "test") == [row["id"] for row in records[:10]]
    assert Counter(sides(out).values()) == {"train": 45, "dev": 5, "test": 10}


def test_carving_without_training_rows_is_refused(records, tmp_path, out):
    shown = cli("prepare", f"test={write_jsonl(tmp_path / 'm', records)}", "--split", "dev=0.1", "--out", out)
    assert shown.status == 2
    assert "there are none" in shown.stderr


def test_speakers_are_kept_apart_by_default_and_the_choice_is_told(records, tmp_path, out):
    shown = cli("prepare", write_jsonl(tmp_path / "m", records), "--split", "test=0.2", "--out", out)
    assert "Held out 20.0% as test, by speaker." in shown.stderr
    assert not set(column(out, "speaker")) & set(column(out, "speaker", "test"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("speakers", "options"),
    [(2, {}), (10, {"split_by": "recording"}), (10, {"features": "hifigan", "num_mel_bins": 80})],
)
def test_otherwise_recordings_are_kept_apart(speakers, options, records, tmp_path, out):
    rows = [row | {"speaker": f"s{number % speakers}"} for number, row in enumerate(records)]
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.1", **options)
    assert len(column(out, "id", "test")) == 6
    assert set(column(out, "speaker", "test")) <= set(column(out, "speaker"))


def test_librispeechs_test_speakers_are_not_trained_on(librispeech, out):
    prepare(librispeech, out, split="test=0.1")
    assert 5 <= len(column(out, "id", "test")) <= 20
    assert not set(column(out, "speaker")) & set(column(out, "speaker", "test"))


def segments(folder, recordings=8, **fields):
    paths = [write_noise(folder / f"talk{number}.wav", 1.2, seed=number) for number in range(recordings)]
    return [
        {"audio_filepath": path, "offset": part * 0.3, "duration": 0.3, "text": "a b"}
        | {name: value(number, part) for name, value in fields.items()}
        for number, path in enumerate(paths)
        for part in range(4)
    ]


def test_speakers_who_share_a_recording_stay_together(tmp_path, out):
    rows = segments(tmp_path, speaker=lambda number, part: f"call{number}-{part % 2}")
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.25")
    calls = [{name.partition("-")[0] for name in column(out, "speaker", split)} for split in ("train", "test")]
    assert list(map(len, calls)) == [6, 2]


def test_each_input_gives_its_share(records, tmp_path, out):
    one_voice = [row | {"speaker": "ann"} for row in records[50:]]
    inputs = [write_jsonl(tmp_path / "many", records[:50]), write_jsonl(tmp_path / "one", one_voice)]
    prepare({"train": inputs}, out, split="test=0.2")
    held_out = Counter(column(out, "speaker", "test"))
    assert held_out.pop("ann") == 2
    assert list(held_out.values()) == [5, 5]


@pytest.mark.slow
@pytest.mark.parametrize("by", [None, "speaker", "recording", "text"])
def test_no_row_changes_sides_when_others_are_excluded_corrected_or_added(by, records, tmp_path, out):
    rows = [row | {"text": f"clip {'abc'[number % 3]} {'a' * (number % 7)}"} for number, row in enumerate(records)]
    options = {"split": "dev=0.1,test=0.2", "split_by": by}
    prepare(write_jsonl(tmp_path / "m", rows[:40]), out, **options)
    before = sides(out)
    (tmp_path / "ids").write_text("\n".join(column(out, "id", "test")[1:] + column(out, "id")[:9]))
    corrected = [row | {"text": row["text"] + " bb"} if number % 2 else row for number, row in enumerate(rows)]
    manifest = write_jsonl(tmp_path / "m", corrected[::-1])
    prepare(manifest, tmp_path / "elsewhere", config=out / "recipe.yaml", exclude=tmp_path / "ids")
    prepare(manifest, out, overwrite=True, exclude=tmp_path / "ids", **options)
    for after in (sides(out), sides(tmp_path / "elsewhere")):
        shared = before.keys() & after.keys()
        assert len(shared) > 15
        assert {name: after[name] for name in shared} == {name: before[name] for name in shared}


def test_sides_outlast_new_ids_a_move_and_new_audio(records, tmp_path, out):
    folder = tmp_path / "clips"
    rows = made_records(folder, 20, text=lambda number: "a" * (number + 1))
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.3")
    before = sides(out, "text")
    moved = shutil.move(folder, tmp_path / "moved")
    rows = [row | {"audio_filepath": moved / f"{number}.wav"} for number, row in enumerate(rows)]
    for number, row in enumerate(rows):
        if number % 2:
            row["id"] = f"other{number}"
        else:
            write_noise(row["audio_filepath"], seed=500 + number)
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.3", overwrite=True)
    assert sides(out, "text") == before


def test_a_training_row_that_is_corrected_to_a_held_out_speaker_is_left_out(records, tmp_path, out):
    prepare(write_jsonl(tmp_path / "m", records), out, split="test=0.1")
    name, speaker = column(out, "id")[0], column(out, "speaker", "test")[0]
    rows = [row | {"speaker": speaker} if row["id"] == name else row for row in records]
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.1", overwrite=True)
    assert reasons(out) == {name: "held_out_group"}


@pytest.mark.slow
def test_a_larger_share_keeps_the_rows_that_were_held_out(records, tmp_path, out):
    manifest = write_jsonl(tmp_path / "m", records)
    prepare(manifest, out, split="test=0.1")
    before = column(out, "id", "test")
    with pytest.warns(UserWarning, match="other shares"):
        prepare(manifest, out, split="dev=0.2,test=0.1", overwrite=True)
    assert (column(out, "id", "test"), len(column(out, "id", "dev"))) == (before, 12)


def test_the_remembered_sides_hold_no_name(records, tmp_path, out):
    prepare(
        write_jsonl(tmp_path / "m", [row | {"speaker": f"name{row['speaker']}"} for row in records]),
        out,
        split="test=0.2",
    )
    assert not any(word in (out / "sides.arrow").read_bytes() for word in (b"utt", b"names", b"clip"))


def test_splitting_a_corpus_keeps_recordings_together_and_drops_held_out_copies(tmp_path, out):
    rows = segments(tmp_path, id=lambda number, part: f"{'pqrs'[part]}{number}")
    prepare(write_jsonl(tmp_path / "m", rows), tmp_path / "whole", keep_audio=True, speed_perturb="0.9,1.0")
    prepare(tmp_path / "whole", out, split="test=0.25")
    held_out = column(out, "id", "test")
    assert list(Counter(name[1:] for name in held_out).values()) == [4, 4]
    assert reasons(out) == {f"{name}-sp0.9": "held_out_group" for name in held_out}
    assert len(column(out, "id")) == 48


@pytest.fixture(scope="module")
def leaking(tmp_path_factory):
    """Each held-out clip is in training too, under a disguise of its own."""
    folder = tmp_path_factory.mktemp("leaking")

    def record(name, samples, rate=16000):
        soundfile.write(folder / f"{name}.wav", samples, rate)
        return {"id": name, "audio_filepath": f"{name}.wav", "text": "a b c"}

    test = [record(f"held-{name}", syllables(4, seed=seed)) for seed, name in enumerate(DISGUISES)]
    train = [
        record(name, *disguise(syllables(4, seed=seed), 16000))
        for seed, (name, disguise) in enumerate(DISGUISES.items())
    ]
    jingle = syllables(1.2, seed=50)
    test.append(record("held-jingle", np.concatenate([jingle, syllables(3, seed=51)])))
    train += [record("jingle", np.concatenate([jingle, syllables(3, seed=52)])), record("own", syllables(3, seed=53))]
    return {"train": write_jsonl(folder / "a.jsonl", train), "test": write_jsonl(folder / "b.jsonl", test)}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cmvn": "utterance"}, {"features": "none"}, {"speed_perturb": "1.0"}])
def test_disguised_copies_of_held_out_audio_are_rejected_and_a_shared_jingle_is_not(options, leaking, out):
    summary = prepare(leaking, out, **options)
    assert {row["id"]: row["detail"] for row in rejects(out)} == {
        name: f"the same audio as held-{name} in test" for name in DISGUISES
    }
    assert set(reasons(out).values()) == {"audio_leak"}
    assert list(load(out)["id"]) == ["jingle", "own"]
    assert summary["verdict"]["headline"] == f"Ready to train on, without {len(DISGUISES)} rows"
    assert "audio_leak" not in {finding["kind"] for finding in hfspeech.check(out)["findings"]}


def test_check_finds_the_leaks_that_prepare_rejects(leaking):
    found = hfspeech.check(leaking, workers=1)["findings"]
    assert {row["id"] for row in found if row["kind"] == "audio_leak"} == set(DISGUISES)


@pytest.mark.slow
@pytest.mark.forks
def test_statistics_leave_out_the_leaks_and_workers_change_no_byte(leaking, tmp_path):
    for workers in (1, 2):
        prepare(leaking, tmp_path / str(workers), workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
    frames = np.concatenate([row["input_features"] for row in load(tmp_path / "1")])
    np.testing.assert_allclose(frames.mean(0), 0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["train", "test"])
def test_an_append_rejects_the_new_row_of_a_leak_without_the_old_sources(first, leaking, tmp_path, out):
    copy = shutil.copytree(leaking[first].parent, tmp_path / "copy")
    prepare({first: copy / leaking[first].name}, out)
    shutil.rmtree(copy)
    before, second = column(out, "id", first), "test" if first == "train" else "train"
    summary = hfspeech.prepare({second: leaking[second]}, out, append=True)
    assert column(out, "id", first) == before
    assert column(out, "id", second) == (["held-jingle"] if second == "test" else ["jingle", "own"])
    assert summary["splits"][second]["reasons"] == {"audio_leak": len(DISGUISES)}
    assert "the audio of" not in summary["verdict"]["unchecked"]


@pytest.mark.slow
def test_every_held_out_clip_inside_one_stored_training_clip_is_rejected(tmp_path, out):
    parts = [syllables(3, seed=seed) for seed in range(3)]
    for name, samples in {"long": np.concatenate(parts[:2]), **dict(enumerate(parts))}.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, 16000)
    prepare(write_jsonl(tmp_path / "a", [{"audio": "long.wav", "text": "a"}]), out)
    test = write_jsonl(tmp_path / "b", [{"audio": f"{number}.wav", "text": "a"} for number in range(3)])
    hfspeech.prepare({"test": test}, out, append=True)
    assert column(out, "id", "test") == ["2"]


def test_the_verdict_says_that_stored_features_were_not_checked(tmp_path, out):
    for seed, name in enumerate(("train", "test")):
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(seed).random((30, 4), np.float32))
        write_jsonl(tmp_path / f"{name}.jsonl", [{"audio": f"{name}.npy", "text": "a"}])
    shown = cli("prepare", tmp_path / "train.jsonl", tmp_path / "test.jsonl", "--out", out)
    assert "the audio of 2 rows for leaks" in shown.stdout
    assert "the audio of 2 rows for leaks" in (out / "report.html").read_text()


def test_no_untouched_row_of_fsdd_is_a_leak(corpora, out):
    summary = prepare(corpora / "fsdd", out, sampling_rate=8000, workers=2)
    assert len(summary["splits"]) > 1
    assert "audio_leak" not in reasons(out).values()


@pytest.fixture
def given(records, tmp_path):
    rows = [row | {"consent": "no" if number % 4 == 0 else "yes"} for number, row in enumerate(records[:12])]
    parts = {"train": rows[:8], "test": rows[8:], "other": rows[:2]}
    return {name: write_jsonl(tmp_path / name, part) for name, part in parts.items()}


def test_a_condition_holds_for_every_split_and_held_out_losses_are_told(given, out):
    with pytest.warns(UserWarning, match="took held-out rows: 1 from 'test'"):
        prepare(given, out, where="consent != no")
    assert [(row["split"], row["id"]) for row in rejects(out)] == [
        ("train", "utt0"),
        ("train", "utt4"),
        ("test", "utt8"),
        ("other", "utt0"),
    ]


@pytest.mark.parametrize("condition", ["duration > 0.25", "text != clip c"])
def test_a_condition_on_duration_or_text_spares_a_given_test_split(condition, given, out):
    summary = prepare(given, out, where=condition)
    assert summary["splits"]["train"]["rejected"] == 2
    assert summary["splits"]["test"]["rejected"] == 0


def test_a_test_split_without_the_field_is_spared(given, records, out):
    write_jsonl(given["test"], records[8:12])
    with pytest.warns(UserWarning, match="'test' has no field 'consent'"):
        prepare(given, out, where="consent = yes")
    assert len(column(out, "id", "test")) == 4


def test_a_list_takes_its_rows_from_every_split(given, tmp_path, out):
    (tmp_path / "ids").write_bytes("\ufeffutt1\r\n\r\nutt9\r\n".encode())
    prepare(given, out, exclude=tmp_path / "ids")
    assert [(row["split"], row["id"]) for row in rejects(out)] == [
        ("train", "utt1"),
        ("test", "utt9"),
        ("other", "utt1"),
    ]


def test_a_saved_check_takes_every_row_but_for_remarks_and_spares_a_namesake(records, tmp_path, out):
    namesake = records[20] | {"id": "utt1"}
    manifests = {"train": write_jsonl(tmp_path / "a", records[:4]), "test": write_jsonl(tmp_path / "b", [namesake])}
    findings = [("noisy", "utt1"), *(("cut_off", f"utt{number}") for number in range(4))]
    saved = {
        "remarks": [{"kind": "cut_off", "rows": 4}],
        "findings": [{"kind": kind, "split": "train", "id": name} for kind, name in findings],
    }
    (tmp_path / "check.json").write_text(json.dumps(saved))
    prepare(manifests, out, exclude=tmp_path / "check.json")
    prepare(manifests, tmp_path / "again", config=out / "recipe.yaml")
    for corpus in (out, tmp_path / "again"):
        assert [(row["split"], row["id"]) for row in rejects(corpus)] == [("train", "utt1")]


def test_a_saved_check_of_one_voice_does_not_take_every_training_row(records, tmp_path, out):
    rows = [
        json.loads(line) | {"speaker": "ann"}
        for name in ("train", "test")
        for line in (SAMPLE / f"{name}.jsonl").open()
    ]
    manifests = {"train": write_jsonl(tmp_path / "a", rows[:20]), "test": write_jsonl(tmp_path / "b", rows[20:])}
    (tmp_path / "check.json").write_text(json.dumps(hfspeech.check(manifests, audio_root=SAMPLE)))
    with pytest.warns(UserWarning, match="leaves speaker_leak alone"):
        prepare(manifests, out, exclude=tmp_path / "check.json", audio_root=SAMPLE)
    assert len(column(out, "id")) == 20


def test_a_list_can_name_one_perturbed_copy_or_a_row_with_all_of_them(records, tmp_path, out):
    (tmp_path / "ids").write_text("utt0\nutt1-sp0.9\n")
    prepare(write_jsonl(tmp_path / "m", records[:3]), out, exclude=tmp_path / "ids", speed_perturb="0.9,1.0")
    assert column(out, "id") == ["utt1", "utt2-sp0.9", "utt2"]


@pytest.mark.slow
def test_a_listed_row_stays_out_when_a_second_input_puts_it_under_a_prefix(tmp_path, out):
    a, b = (
        write_jsonl(tmp_path / name, made_records(tmp_path / f"{name}-", 2, seed=ord(name), text="a")) for name in "ab"
    )
    (tmp_path / "ids").write_text("utt0\n")
    prepare(a, out, exclude=tmp_path / "ids")
    hfspeech.prepare(b, out, append=True)
    assert column(out, "id") == ["utt1", "b/utt0", "b/utt1"]
    for _ in range(2):
        prepare({"train": [a, b]}, out, config=out / "recipe.yaml", overwrite=True)
        assert column(out, "id") == ["a/utt1", "b/utt0", "b/utt1"]


def test_drop_acts_on_carved_splits_and_spares_given_ones(tmp_path, out):
    rows = made_records(tmp_path, 13, duration=lambda number: 9 if number % 2 == 0 else None)
    manifests = {"train": write_jsonl(tmp_path / "a", rows[:12]), "test": write_jsonl(tmp_path / "b", rows[12:])}
    summary = prepare(manifests, out, split="dev=0.5", drop="duration_mismatch")
    assert summary["splits"]["dev"]["rejected"] > 0
    assert set(reasons(out)) == {f"utt{number}" for number in range(0, 12, 2)}


def test_the_steps_filter_only_training_splits(records):
    rows = datasets.Dataset.from_list([{"audio_path": row["audio_filepath"], "text": "a"} for row in records[:4]])
    splits = datasets.DatasetDict(dict.fromkeys(["train", "test", "validated"], rows))
    assert hfspeech.filter_lengths(splits, max_input_len=0.35).num_rows == {"train": 2, "test": 4, "validated": 4}


def test_a_damaged_record_of_sides_is_refused_with_the_remedy(records, tmp_path, out):
    manifest = write_jsonl(tmp_path / "m", records)
    prepare(manifest, out, split="test=0.1")
    (out / "sides.arrow").write_bytes(b"nothing")
    with pytest.raises(HfspeechError, match="delete it to split the rows anew"):
        prepare(manifest, out, split="test=0.1", overwrite=True)


def test_a_trials_sides_bind_no_later_run(records, tmp_path, out):
    manifest = write_jsonl(tmp_path / "m", sorted(records, key=lambda row: row["speaker"]))
    prepare(manifest, out, split="test=0.2", limit=6)
    assert column(out, "speaker", "test") == ["s0"]  # as are all the training rows
    prepare(manifest, tmp_path / "by-recipe", config=out / "recipe.yaml")
    prepare(manifest, out, split="test=0.2", overwrite=True)
    for corpus in (out, tmp_path / "by-recipe"):
        assert set(column(corpus, "speaker")).isdisjoint(column(corpus, "speaker", "test"))


def test_padded_clips_of_one_name_and_size_are_told_apart(tmp_path, out):
    rows = []
    for number in range(10):
        (folder := tmp_path / str(number)).mkdir()
        soundfile.write(folder / "audio.wav", np.pad(noise(0.3, seed=number), (3200, 40000)), 16000)
        rows.append({"audio_filepath": f"{number}/audio.wav", "text": "a b"})
    summary = prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.2")
    assert [split["written"] for split in summary["splits"].values()] == [8, 2]


def test_a_saved_check_of_the_test_manifest_alone_takes_its_own_rows(tmp_path, out):
    train, test = (made_records(tmp_path / str(seed), 3, seed=seed) for seed in (1, 2))
    soundfile.write(test[1]["audio_filepath"], np.zeros(8000), 16000)
    manifests = {"train": write_jsonl(tmp_path / "a.jsonl", train), "test": write_jsonl(tmp_path / "b.jsonl", test)}
    checked = hfspeech.check(manifests["test"], workers=1)
    checked["findings"] = [finding for finding in checked["findings"] if finding["kind"] == "silent"]
    (tmp_path / "found.json").write_text(json.dumps(checked))
    prepare(manifests, out, exclude=tmp_path / "found.json")
    assert [(reject["split"], reject["id"]) for reject in rejects(out)] == [("test", "utt1")]


def test_an_excluded_id_that_has_passed_to_a_namesake_is_refused(tmp_path, out):
    paths = [write_noise(tmp_path / name / "wav" / "1.wav", seed=seed) for seed, name in enumerate(["ann", "bo", "cy"])]
    rows = [{"audio_filepath": path, "text": path.parts[-3]} for path in paths]
    (lists := tmp_path / "lists").mkdir()
    prepare(write_jsonl(lists / "m", rows), out)
    (lists / "ids").write_text(column(out, "id")[0])
    prepare(lists / "m", out, exclude=lists / "ids", overwrite=True)
    with pytest.raises(HfspeechError, match="is now") as refusal:
        prepare(write_jsonl(lists / "m", rows[::-1]), out, exclude=lists / "ids", overwrite=True)
    (lists / "ids").write_text(str(refusal.value).split("'")[3])
    prepare(lists / "m", out, exclude=lists / "ids", overwrite=True)
    assert column(out, "text") == ["cy", "bo"]


def test_a_corpus_as_input_keeps_the_roles_of_its_splits(records, tmp_path, out):
    prepare({"mine": write_jsonl(tmp_path / "m", records)}, tmp_path / "first", split="unseen=0.1", features="none")
    splits = prepare(tmp_path / "first", out)["splits"]
    assert {name: (split["role"], split["written"]) for name, split in splits.items()} == {
        "mine": ("training", 54),
        "unseen": ("held_out", 6),
    }


@pytest.mark.parametrize("name", ["testA", "testb", "devA", "myTest"])
def test_a_change_of_case_ends_a_word(name, records, tmp_path, out):
    manifests = [
        write_jsonl(tmp_path / f"{stem}.jsonl", records[at : at + 3]) for at, stem in enumerate(["train", name])
    ]
    splits = prepare(manifests, out)["splits"]
    assert [(split["role"], split["written"]) for split in splits.values()] == [("training", 1), ("held_out", 3)]


def test_the_copies_of_a_leaking_row_go_with_it(records, tmp_path, out):
    prepare(write_jsonl(tmp_path / "m", records[:2]), tmp_path / "first", speed_perturb="0.9,1,1.1", features="none")
    prepare({"train": tmp_path / "first", "test": write_jsonl(tmp_path / "t", records[:1])}, out)
    assert [name.rpartition("/")[2] for name in column(out, "id")] == ["utt1-sp0.9", "utt1", "utt1-sp1.1"]


def test_one_copy_stands_for_a_held_out_row_that_has_no_original(records, tmp_path, out):
    prepare(write_jsonl(tmp_path / "m", records[:10]), tmp_path / "first", speed_perturb="0.9,1.1", features="none")
    prepare(tmp_path / "first", out, split="test=0.2")
    assert len(column(out, "id", "test")) == 2
    assert Counter(reasons(out).values()) == {"held_out_group": 2}


def test_exported_segments_of_one_recording_stay_together(tmp_path, out):
    rows = made_records(tmp_path, 20, id=lambda number: f"talk{number % 5}@{number}.500")
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.2")
    assert len({name.partition("@")[0] for name in column(out, "id", "test")}) == 1
    assert len(column(out, "id", "test")) == 4


def test_naming_a_table_train_does_not_train_on_its_test_rows(records, tmp_path, out):
    rows = [row | {"split": "test" if number < 2 else "train"} for number, row in enumerate(records[:5])]
    with pytest.raises(HfspeechError, match="divides its own rows into train, test"):
        prepare({"train": write_jsonl(tmp_path / "m", rows)}, out)
    assert prepare({"train": tmp_path / "m"}, out, columns={"split": ""})["splits"]["train"]["written"] == 5
    only_test = {"train": write_jsonl(tmp_path / "t", rows[:2])}
    assert prepare(only_test, tmp_path / "other")["splits"]["train"]["written"] == 2


@pytest.mark.slow
def test_a_rebuild_trains_on_carved_rows_only_if_told_to(records, tmp_path, out):
    manifest = write_jsonl(tmp_path / "m", records[:20])
    prepare(manifest, out, split="test=0.2")
    before = contents(out)
    with pytest.raises(HfspeechError, match=r"built with --split test=0\.2.*--split ''"):
        prepare(manifest, out, overwrite=True)
    assert contents(out) == before
    assert cli("prepare", manifest, "--out", out, "--overwrite", "--split", "").status == 0
    assert set(sides(out).values()) == {"train"}


def test_other_rows_replace_a_carved_corpus_unasked(records, tmp_path, out):
    prepare(write_jsonl(tmp_path / "m", records[:10]), out, split="test=0.2")
    prepare(write_jsonl(tmp_path / "other", records[10:20]), out, overwrite=True)
    assert len(column(out, "id")) == 10


@pytest.mark.slow
@pytest.mark.parametrize("alone", [False, True])
def test_appended_rows_of_a_held_out_speaker_can_join_that_split(records, tmp_path, out, alone):
    prepare(write_jsonl(tmp_path / "m", records[:10]), out, split="test=0.2")
    more = write_jsonl(tmp_path / "more", records[10:20])
    with pytest.warns(hfspeech.errors.HfspeechWarning, match="2 new rows.*test=FILE"):
        prepare(more, out, append=True)
    if alone:
        more = write_jsonl(tmp_path / "left", [row for row in records if row["id"] in reasons(out)])
    for _ in range(2):
        splits = prepare({"test": more}, out, append=True)["splits"]
        assert [(split["read"], split["written"]) for split in splits.values()] == [(16, 16), (4, 4)]
        assert not rejects(out)


@pytest.mark.slow
@pytest.mark.parametrize("names", [("Agent", "Customer"), ("A", "B"), ("SPEAKER_00", "SPEAKER_01")])
def test_roles_are_not_people_across_recordings(tmp_path, out, names):
    calls = [write_noise(tmp_path / f"{call}.wav", 0.6, seed=call) for call in range(10)]
    rows = [
        {"audio": call.name, "offset": 0.3 * turn, "duration": 0.3, "text": "a", "speaker": name}
        for call in calls
        for turn, name in enumerate(names)
    ]
    summary = prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.3")
    training, held_out = ({name.partition("@")[0] for name in column(out, "id", split)} for split in ("train", "test"))
    assert (len(training), len(held_out)) == (7, 3)
    assert "speaker_leak" not in json.dumps(summary["verdict"])
    leaking = {"train": write_jsonl(tmp_path / "a", rows), "test": tmp_path / "b"}
    write_noise(calls[0], 0.9)
    write_jsonl(leaking["test"], [rows[0] | {"offset": 0.6}, *(row | {"audio": "new.wav"} for row in rows[:2])])
    write_noise(tmp_path / "new.wav", 0.6, seed=99)
    findings = hfspeech.check(leaking, workers=1)["findings"]
    assert [row["id"] for row in findings if row["kind"] == "speaker_leak"] == ["0@0.000"]


def test_speakers_who_are_numbered_throughout_stay_people():
    interviews = [(name, talk) for talk in range(8) for name in ("1", str(2 + talk // 2))]
    assert not names_a_role(*(pa.chunked_array([values]) for values in zip(*interviews, strict=True))).any()


def turns(folder, calls, speakers, first=0):
    """In each call, a row for each speaker."""
    return [
        {"audio": str(path), "offset": 0.3 * turn, "duration": 0.3, "text": "a", "speaker": name}
        for path in (write_noise(folder / f"call{call}.wav", 1.2, seed=500 + call) for call in calls)
        for turn, name in enumerate(speakers, first)
    ]


@pytest.mark.parametrize("split_by", [None, "speaker"])
def test_a_role_is_one_person_in_clips_that_are_already_cut(records, tmp_path, out, split_by):
    rows = [row | {"speaker": ["Doctor", "Nurse", "Patient", "Teacher"][n % 4]} for n, row in enumerate(records[:20])]
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.25", split_by=split_by)
    assert not set(column(out, "speaker")) & set(column(out, "speaker", "test"))


def test_the_verdict_says_that_roles_were_not_checked_for_leaks(tmp_path, out):
    manifest = write_jsonl(tmp_path / "m", turns(tmp_path, range(4), ["agent", "customer"]))
    assert "8 rows whose speaker is a role" in json.dumps(prepare(manifest, out, split="test=0.25")["verdict"])


@pytest.mark.slow
def test_splitting_by_speaker_takes_roles_for_people_and_so_does_an_append(tmp_path, out):
    names = ["agent", "customer"]
    prepare(write_jsonl(tmp_path / "m", turns(tmp_path, range(4), names)), out, split="test=0.5", split_by="speaker")
    summary = prepare(write_jsonl(tmp_path / "more", turns(tmp_path, range(6), names, first=2)), out, append=True)
    assert not set(column(out, "speaker")) & set(column(out, "speaker", "test"))
    assert "is a role" not in json.dumps(summary["verdict"])


@pytest.mark.slow
def test_a_numbered_speaker_who_is_held_out_stays_so_in_appended_conversations(records, tmp_path, out):
    rows = [row | {"speaker": str(1 + n // 2)} for n, row in enumerate(records[:10])]
    prepare(write_jsonl(tmp_path / "m", rows), out, split="test=0.2")
    names = column(out, "speaker")[0], column(out, "speaker", "test")[0]
    prepare(write_jsonl(tmp_path / "m", rows + turns(tmp_path, range(2), names)), out, append=True)
    assert column(out, "speaker")[8:] == [names[0]] * 2


@pytest.mark.slow
def test_more_turns_of_a_held_out_call_are_not_trained_on(tmp_path, out):
    """The one named speaker is in every call, so the rows are split by speaker alone, and the roles by their call."""
    rows = turns(tmp_path, range(8), ["ann", "customer"])
    manifest = write_jsonl(tmp_path / "m", rows)
    prepare(manifest, out, split="test=0.25")
    held_out = {name.partition("@")[0] for name in column(out, "id", "test")}
    more = write_jsonl(tmp_path / "more", turns(tmp_path, range(8), ["customer"], first=2))
    prepare(more, out, append=True)
    lost = {name.partition("@")[0] for name in reasons(out)}
    assert lost == held_out
    prepare([f"train={manifest}", f"train={more}"], out, config=out / "recipe.yaml", overwrite=True)
    assert not rejects(out)


@pytest.mark.slow
def test_rows_that_are_given_for_training_and_for_their_carved_split_are_held_once(records, tmp_path, out):
    manifest = write_jsonl(tmp_path / "m", records[:20])
    prepare(manifest, out, split="test=0.2")
    held_out = column(out, "id", "test")
    again = write_jsonl(tmp_path / "left", [row for row in records if row["id"] == held_out[0]])
    prepare({"train": manifest, "test": again}, out, config=out / "recipe.yaml", overwrite=True)
    assert sorted(column(out, "id", "test")) == sorted(held_out)
    assert reasons(out) == {held_out[0]: "held_out_group"}
