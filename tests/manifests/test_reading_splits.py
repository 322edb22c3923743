"""Which split each row of an input goes to: by its file's name, its `split` column, or its audio's folder."""

import gzip
import json
import warnings

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import pick, read_splits, tar_bytes, write_files
from support import column, made_records, write_jsonl, write_noise

import hfspeech
from hfspeech import HfspeechError, read_manifest
from hfspeech.errors import HfspeechWarning
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.sources import open_source
from hfspeech.splits import held_out_split_in

ROW = {"path": "a.wav", "text": "one two"}
VOICE = "client_id\tpath\tsentence\nc\ta.mp3\tone\n"


def sizes(inputs, **options):
    return {split: len(rows) for split, rows in read_splits(inputs, **options).items()}


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("test.jsonl", "test"),
        ("dev-clean.jsonl", "dev_clean"),
        ("my_holdout_manifest.jsonl", "holdout"),
        ("testset.jsonl", "testset"),
        ("train-clean.jsonl", "train"),
        ("train_test.jsonl", "train"),
        ("devanagari.jsonl", "train"),
        ("validated.jsonl", "train"),
        ("9_hours.jsonl", "train"),
    ],
)
def test_a_name_holds_a_manifest_out_only_beside_others(name, split, tmp_path):
    path = write_jsonl(tmp_path / name, [ROW])
    assert (held_out_split_in(name) or "train") == split.replace("_", "-")
    assert sizes(path) == {"train": 1}
    assert sizes(tmp_path) == {"train": 1}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("validated", {"train": 1}),
        ("train validated test", {"train": 1, "validated": 1, "test": 1}),
        ("validated test", {"test": 1, "validated": 1}),
        ("voice/validated mine/train mine/test", {"train": 2, "test": 1}),
        ("validated mine", {"train": 2}),
        ("devanagari test", {"train": 1, "test": 1}),
        ("trainset testset", {"trainset": 1, "testset": 1}),
    ],
)
def test_validated_is_not_trained_on_beside_the_splits_that_it_holds(names, expected, tmp_path):
    paths = [write_files(tmp_path, {f"{name}.tsv": VOICE}) for name in names.split()]
    assert sizes(paths) == expected


def test_carving_leaves_a_tables_test_rows_where_they_are(tmp_path, out):
    records = made_records(tmp_path, 24, split=lambda number: "test" if number < 4 else "train")
    hfspeech.prepare(write_jsonl(tmp_path / "m.jsonl", records), out, split={"dev": 0.25}, workers=1)
    assert column(out, "id", "test") == ["utt0", "utt1", "utt2", "utt3"]
    assert sorted(column(out, "id") + column(out, "id", "dev")) == sorted(f"utt{n}" for n in range(4, 24))


def test_a_split_column_divides_every_training_split_and_a_lone_file_of_any_name(tmp_path):
    rows = [ROW | {"split": split} for split in ("train", "test")]
    paths = [write_jsonl(tmp_path / name, rows) for name in ("train_a.jsonl", "train_b.jsonl", "test.jsonl")]
    assert sizes(paths[:2]) == {"train_a": 1, "train_b": 1, "test": 2}
    assert sizes(paths[2]) == {"train": 1, "test": 1}
    assert sizes(write_jsonl(paths[2], rows[:1])) == {"train": 1}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["m.jsonl", "m.json", "m.jsonl.gz"])
@pytest.mark.parametrize("field", ["split", "Split"])
def test_a_split_field_that_the_first_rows_lack_is_honoured(name, field, tmp_path):
    rows = [ROW] * 9000 + [{"path": "held.wav", "text": "one", field: "test"}]
    text = json.dumps(rows) if name == "m.json" else "\n".join(map(json.dumps, rows))
    path = write_files(tmp_path, {name: gzip.compress(text.encode(), 0) if name.endswith(".gz") else text})
    splits = read_splits(path)
    assert pick(splits["test"], "id") == ["held"]
    assert len(splits["train"]) == 9000
    assert sizes(path, columns=["split="]) == {"train": 9001}


def test_a_split_field_that_comes_late_in_a_stream_is_refused_until_it_is_named():
    def rows():
        yield from [ROW] * 640
        yield ROW | {"split": "test"}

    stream = datasets.IterableDataset.from_generator(rows)
    with pytest.raises(HfspeechError, match=r"dataset:641.*--column split=split.*--column split=\."):
        read_splits(stream)
    assert sizes(stream, columns=["split=split"]) == {"train": 640, "test": 1}
    assert sizes({"test": stream}) == {"test": 641}


def test_a_split_field_in_a_tar_is_honoured(tmp_path):
    members = {}
    for split in ("train", "test"):
        members |= {f"{split}.wav": "x", f"{split}.json": json.dumps({"text": "one", "split": split})}
    splits = read_splits(write_files(tmp_path, {"0.tar": tar_bytes(members)}))
    assert {split: pick(rows, "id") for split, rows in splits.items()} == {"train": ["train"], "test": ["test"]}


def write_table(path, files):
    rows = [{"file_name": str(file), "text": "one"} for file in files]
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        write_jsonl(path, rows)
    else:
        path.write_text("file_name,text\n" * (path.suffix == ".csv") + "".join(f"{file},one\n" for file in files))
        path.write_text(path.read_text().replace(",", "|" if path.suffix == ".txt" else ","))
    return path


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet", "list.txt"])
def test_one_table_over_the_folders_of_splits_is_divided_and_says_so(name, tmp_path, capsys):
    write_table(tmp_path / name, ["data/train/a.wav", "data/test/b.wav", "data/train/c.wav"])
    assert {split: pick(rows, "id") for split, rows in read_splits(tmp_path).items()} == {
        "train": ["data/train/a", "data/train/c"],
        "test": ["data/test/b"],
    }
    assert "train (2), test (1). To keep it whole, pass --column split=." in capsys.readouterr().err
    assert sizes(tmp_path, columns=["split="]) == {"train": 3}
    with pytest.raises(HfspeechError, match="divides its own rows"):
        sizes(f"train={tmp_path}")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("TRAIN\\dr1 TEST\\dr1", {"train": 1, "test": 1}),
        ("training_data/train training_data/test", {"train": 1, "test": 1}),
        ("train-clean/val test-clean/train_station", {"train_clean": 1, "test_clean": 1}),
        ("train test extra .", {"train": 1, "test": 1, "unassigned": 2}),
        ("dev test wavs", {"train": 1, "dev": 1, "test": 1}),
        ("dev test validated", {"dev": 1, "test": 1, "validated": 1}),
        ("{here}/train {here}/test", {"train": 1, "test": 1}),
        ("{here}/ann {here}/bob", {"train": 2}),
        ("/home/dev /home/val", {"train": 2}),
        ("train devanagari", {"train": 2}),
        ("test/ann test/bob", {"train": 2}),
    ],
)
def test_the_folders_must_bear_the_division_out(folders, expected, tmp_path):
    here = tmp_path / "test"
    files = [f"{folder.format(here=here)}/a.wav" for folder in folders.split()]
    with warnings.catch_warnings():
        warnings.simplefilter("error", HfspeechWarning)
        assert sizes(write_table(here / "metadata.csv", files)) == expected


@pytest.mark.parametrize("folders", ["ann bob eve dev val", "wavs test", ". test"])
def test_a_held_out_folder_without_enough_evidence_draws_a_warning(folders, tmp_path):
    path = write_table(tmp_path / "metadata.csv", [f"{folder}/a.wav" for folder in folders.split()])
    with pytest.warns(HfspeechWarning, match="all are trained on.*a `split` column"):
        assert list(sizes(path)) == ["train"]


def test_a_note_under_the_table_makes_no_split_of_its_own(tmp_path):
    path = write_table(tmp_path / "metadata.csv", ["train/a.wav", "test/b.wav", "Total"])
    assert sizes(path) == {"train": 2, "test": 1}


def test_a_tables_own_name_and_column_come_before_its_folders(tmp_path):
    files = ["train/a.wav", "test/b.wav"]
    assert sizes(write_table(tmp_path / "train.csv", files)) == {"train": 2}
    rows = [{"path": file, "text": "one", "split": split} for file, split in zip(files, ["dev", "train"], strict=True)]
    splits = read_splits(write_jsonl(tmp_path / "m.jsonl", rows))
    assert {split: pick(rows, "id") for split, rows in splits.items()} == {"train": ["test/b"], "dev": ["train/a"]}


def test_an_audiofolder_keeps_its_test_set_through_read_manifest_too(tmp_path):
    files = ["data/train/a.wav", "data/train/b.wav", "data/test/c.wav"]
    for seed, file in enumerate(files):
        write_noise(tmp_path / "in" / file, seed=seed)
    folder = write_table(tmp_path / "in/metadata.csv", files).parent
    for name, source in {"direct": folder, "read": read_manifest(folder)}.items():
        hfspeech.prepare(source, tmp_path / name, workers=1)
        assert column(tmp_path / name, "id") == ["data/train/a", "data/train/b"]
        assert column(tmp_path / name, "id", "test") == ["data/test/c"]


@pytest.mark.parametrize(
    ("written", "is_worth_a_pass"),
    [(r"test/a.wav", True), (r"test\/a.wav", True), (r"test\\a.wav", True), (r"a test, \"c\u00e9l\"", False)],
)
def test_only_a_held_out_folder_costs_json_a_pass_of_its_own(written, is_worth_a_pass, tmp_path):
    (tmp_path / "clips.jsonl").write_text(f'{{"audio_filepath": "{written}", "text": "a"}}\n')
    assert bool(open_source(tmp_path / "clips.jsonl", ReadOptions()).path_fields_with_splits()) == is_worth_a_pass
