"""Made-up ids: the same wherever the files lie, and with nothing of the machine in them."""

import json
import re
import shutil
import time
import warnings

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import pick, read_rows, read_splits, write_files
from support import column, contents, made_records, write_jsonl, write_noise

import hfspeech
from hfspeech import read_manifest
from hfspeech.errors import HfspeechWarning
from hfspeech.manifests.fields import FORMER_ID

HASH = "[0-9a-f]{8}"


def listing(path, files, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_jsonl(path, [{"path": file, "text": "one two"} | fields for file in files])


def ids_of(source, **options):
    return pick(read_rows(source, **options), "id")


def embedding(*clips, **fields):
    return pa.Table.from_pylist(
        [{"audio": {"bytes": data, "path": name}, "text": "a"} | fields for name, data in clips]
    )


def test_an_absolute_path_in_the_manifests_folder_is_named_as_the_relative_one(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    for listed_in, written_as in (("real", "real"), ("real", "link"), ("link", "real")):
        files = [tmp_path / written_as / "wavs/a.wav", tmp_path / written_as / "b.wav"]
        assert ids_of(listing(tmp_path / listed_in / "m.jsonl", files)) == ["wavs/a", "b"]


def test_stale_absolute_paths_keep_their_ids_under_an_audio_root(tmp_path):
    write_noise(tmp_path / "wavs/a.wav")
    manifest = listing(tmp_path / "m.jsonl", ["/old/place/wavs/a.wav"])
    assert list(read_manifest(manifest, audio_root=tmp_path)["id"]) == ["wavs/a"]


@pytest.mark.parametrize("columns", [[], ["id=path"]], ids=["made up", "stated"])
def test_ids_of_files_elsewhere_survive_a_move(columns, tmp_path):
    def ids_under(root, files):
        return ids_of(listing(root / "lists/m.jsonl", [root / file for file in files]), columns=columns)

    files = ["x/wavs/1.wav", "y/wavs/1.wav", "y/wavs/2.wav"]
    ids = ids_under(tmp_path / "here", files)
    assert ids == ids_under(tmp_path / "over/there", files)
    assert len(set(ids)) == 3
    assert all(re.fullmatch(rf"{HASH}/[12](\.wav)?", name) for name in ids)
    assert ids_under(tmp_path / "here", files[2:]) == ids[2:]


def test_no_id_names_the_user(tmp_path, monkeypatch):
    home = tmp_path / "people/kirsty"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    in_memory = datasets.Dataset.from_list([{"path": str(home / "a.wav"), "text": "one"}])
    above = [listing(folder / "m.jsonl", [home / "a.wav"]) for folder in (home.parent, tmp_path)]
    for source in (in_memory, *above):
        assert re.fullmatch(f"{HASH}/a", *ids_of(source))
    assert ids_of(listing(home / "m.jsonl", ["~/wavs/a.wav"])) == ["wavs/a"]


def test_embedded_clips_are_named_after_their_audio(tmp_path):
    clips = [("talk7.wav", b"a"), ("talk7.wav", b"b"), (None, b"c"), ("audio.wav", b"d"), ("0.wav", b"e")]
    pq.write_table(embedding(*clips), tmp_path / "m.parquet")
    ids = ids_of(tmp_path / "m.parquet")
    assert ids[0] == "talk7"
    assert re.fullmatch(r"talk7#[0-9a-f]{16}", ids[1])
    assert ids_of(datasets.Dataset(embedding(*clips))) == ids
    assert ids_of(datasets.Dataset(embedding(*clips[:1:-1]))) == ids[:1:-1]
    others = [(name, data * 2) for name, data in clips[2:]]
    assert set(ids_of(datasets.Dataset(embedding(*others)))).isdisjoint(ids)


@pytest.mark.slow
def test_a_clip_given_as_samples_has_the_same_id_a_second_later():
    rows = datasets.Dataset.from_list([{"audio": {"array": [0.0, 0.5], "sampling_rate": 8000}, "text": "one"}])
    first = ids_of(rows)
    time.sleep(1.1)
    assert ids_of(rows) == first


def test_former_ids_are_those_of_the_last_release(tmp_path):
    """The expected ids are what version 0.1 gave for these inputs."""
    files = ["a.wav", "/data/wavs/b.wav", "/data/wavs/b.flac", "../wavs/c.wav", "sox d.wav -t wav - |"]
    manifest = listing(tmp_path / "m.jsonl", files)
    assert pick(read_rows(manifest), FORMER_ID) == [
        None,
        "fc09227a/b",
        "fc09227a/b#2",
        "75a022bd/c",
        "sox d.wav -t wav - |",
    ]
    assert FORMER_ID not in read_manifest(manifest).column_names
    stated = listing(tmp_path / "m.jsonl", ["a.wav"], id="/data/wavs/b.wav")
    assert pick(read_rows(stated), FORMER_ID) == ["fc09227a/b.wav"]
    pq.write_table(embedding(("talk.wav", b"a"), (None, b"b")), tmp_path / "m.parquet")
    assert pick(read_rows(tmp_path / "m.parquet"), FORMER_ID) == ["m.parquet:1", "m.parquet:2"]
    assert FORMER_ID not in read_rows(listing(tmp_path / "m.jsonl", ["a.wav"]))[0]


def test_a_stored_corpus_is_read_by_its_ids_and_without_its_index(tmp_path, out):
    splits = {"train": made_records(tmp_path, 3), "test": made_records(tmp_path, 2, first=3)}
    inputs = {split: write_jsonl(tmp_path / f"{split}.jsonl", records) for split, records in splits.items()}
    hfspeech.prepare(inputs, out, features="none", workers=1)
    write_files(out, dict.fromkeys(["sides.arrow", "index/train/00000.arrow", "index/test/00000.arrow"], b"ARROW1"))
    shutil.copytree(out, tmp_path / "download/corpus", ignore=shutil.ignore_patterns("summary.json"))
    for folder in (out, tmp_path / "download/corpus"):
        with warnings.catch_warnings():
            warnings.simplefilter("error", HfspeechWarning)
            found = read_splits(folder)
        assert {split: pick(rows, "id", FORMER_ID) for split, rows in found.items()} == {
            split: [(record["id"], None) for record in records] for split, records in splits.items()
        }


@pytest.mark.parametrize("name", ["m.jsonl", "m.tsv"])
def test_a_command_in_a_table_is_read_as_kaldis_are(name, tmp_path):
    commands = [
        f"sox {tmp_path}/wavs/a.wav -t wav - |",
        "sph2pipe -f wav -c 2 b.sph|",
        "sox c.wav -t wav -",
        "sox d.wav -t wav - speed 0.9 |",
        "cat - and dog.wav",
    ]
    path = listing(tmp_path / name, commands)
    if name == "m.tsv":
        path.write_text("path\ttext\n" + "".join(f"{command}\tone\n" for command in commands))
    rows = read_rows(path)
    files = [str(tmp_path / file) for file in ("wavs/a.wav", "b.sph", "c.wav")]
    assert pick(rows, "audio_path") == [*files, None, str(tmp_path / "cat - and dog.wav")]
    assert pick(rows[:3], "id", "channel") == [("wavs/a", None), ("b", 1), ("c", None)]
    assert "commands are never run" in rows[3]["unsupported"]


PRIVATE = [
    "sox /home/kirsty/a.wav -t wav - |",
    "sox /home/kirsty/b.wav -t wav - speed 0.9 |",
    "sph2pipe -f wav /home/kirsty/c.sph",
    r"C:\Users\kirsty\sox.exe d.wav -t wav - |",
    r"sox C:\Users\kirsty\e.wav -t wav - |",
    "HOME=/home/kirsty sox f.wav -t wav - |",
    "https://kirsty:secret@example.invalid/g.wav",
    "file:///home/kirsty/h.wav",
    "~kirsty/i.wav",
    "ark:/home/kirsty/feats.ark:12",
    "/home/kirsty/j.npy",
    r"\\server\kirsty\k.wav",
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")
@pytest.mark.parametrize("as_ids", [False, True])
def test_no_local_path_or_login_is_stored(as_ids, tmp_path, out):
    speakers = ["/home/kirsty", "/home/kirsty/voices/ann", r"C:\Users\kirsty\bob"]
    records = made_records(tmp_path, 3, speaker=speakers.__getitem__, transcribed_by="/home/kirsty/models/tiny/")
    records += [{"audio_filepath": value, "text": "clip"} | ({"id": value} if as_ids else {}) for value in PRIVATE]
    records.append({"audio_filepath": "../../home/kirsty/l.wav", "text": "clip"})
    summary = hfspeech.prepare(write_jsonl(tmp_path / "m.jsonl", records), out, features="none", workers=1)
    assert summary["splits"]["train"]["rejected"] == len(PRIVATE) + 1
    assert list(summary["splits"]["train"]["hours_by_transcriber"]) == ["tiny"]
    assert len(set(column(out, "speaker"))) == 3
    assert "kirsty" not in json.dumps(column(out, "speaker"))
    assert [name for name, content in contents(out).items() if b"kirsty" in content] == []


def test_a_source_that_was_mapped_to_a_path_keeps_its_last_part(tmp_path):
    rows = read_manifest(listing(tmp_path / "m.jsonl", ["a.wav"])).map(lambda _: {"source": "/home/kirsty/m.csv:1"})
    assert pick(read_rows(rows), "source") == ["m.csv:1"]
