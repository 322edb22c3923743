"""Folders of audio and transcripts: every file is read once, or accounted for."""

import contextlib
import json
import os
import shutil
import sys

import pytest
from reading import pick, read_rows, read_splits, tar_bytes, write_files

from hfspeech import HfspeechError
from hfspeech.errors import HfspeechWarning

PAIRS = {"ann/1.wav": "x", "ann/1.txt": "one", "bob/2.wav": "x", "bob/2.txt": "two"}
CHAPTERS = {"1/1-1.trans.txt": "1-1-0 one", "1/1-1-0.flac": "x", "2/2-1.trans.txt": "2-1-0 two", "2/2-1-0.flac": "x"}


@pytest.mark.parametrize("space", ["\u3000", "\u200c", "\u202f", "\u00a0", "\t"])
def test_names_with_unusual_spaces_are_read(space, tmp_path):
    write_files(tmp_path, {f"a{space}b.wav": "x", f"a{space}b.txt": "one"})
    assert pick(read_rows(tmp_path), "id", "text") == [(f"a{space}b", "one")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_is_rejected(tmp_path):
    write_files(tmp_path, PAIRS | {os.fsdecode(b"caf\xe9." + suffix): "x" for suffix in (b"wav", b"txt")})
    assert pick(read_rows(tmp_path), "source", "fault")[0] == ("caf\ufffd.txt:1", "bad_record")


@pytest.mark.parametrize("files", [PAIRS, CHAPTERS])
def test_links_are_followed_but_no_folder_is_read_twice(files, tmp_path):
    tree = tmp_path / "top/tree"
    write_files(tree, files)
    write_files(tmp_path / "top/neighbour", files)
    first, second = sorted(tree.iterdir())
    second.symlink_to(second.rename(tmp_path / "elsewhere"))
    for link, target in {"loop": tree, "up": tmp_path, "across": second, "itself": first / "itself"}.items():
        (first / link).symlink_to(target)
    (second / "back").symlink_to(first)
    (tree / "0").symlink_to(first)
    rows = read_rows(tree)
    assert pick(rows, "text") == ["one", "two"]
    assert rows[0]["source"].startswith(first.name)


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_corpus_inside_a_tree_is_an_input_only_when_named(is_finished, sample_corpus, tmp_path):
    write_files(tmp_path, PAIRS)
    corpus = shutil.copytree(sample_corpus, tmp_path / "out")
    write_files(corpus, {"data/raw/3.wav": "x", "data/raw/3.txt": "three"})
    if not is_finished:
        (corpus / "summary.json").unlink()
        write_files(corpus, {".work/hfspeech": ""})
    assert pick(read_rows(tmp_path), "text") == ["one", "two"]
    assert pick(read_rows(corpus / "data/raw"), "text") == ["three"]
    # A finished corpus lists its splits, so no other folder in it is in doubt.
    with contextlib.nullcontext() if is_finished else pytest.warns(HfspeechWarning, match="Not reading raw"):
        assert list(read_splits(corpus)) == ["train", "test"]


@pytest.mark.parametrize(
    ("files", "told"),
    [
        (PAIRS | {"a.wav": "x", "bob/b.wav": "x"}, r"2 audio file\(s\) have no transcript: a.wav, bob/b.wav"),
        (PAIRS | {"bob/3.txt": "x"}, r"1 transcript\(s\) have no audio: bob/3.txt"),
        (PAIRS | {"bob/2.mp3": "x"}, r"1 audio file\(s\) are not read.*: bob/2.mp3"),
        (CHAPTERS | {"3/3-1-0.flac": "x", "1/b.flac": "x"}, r"2 audio file.*: 1/b.flac, 3/3-1-0.flac"),
        ({"train/1.wav": "x", "train/1.txt": "one", "2.wav": "x", "more/3.wav": "x"}, r"2 audio.*: 2.wav, more/3.wav"),
    ],
)
def test_what_lacks_its_partner_is_counted_and_named(files, told, tmp_path):
    write_files(tmp_path, files)
    with pytest.warns(HfspeechWarning, match=told):
        read_rows(tmp_path)


def test_bare_audio_is_read_only_where_no_text_is_needed(tmp_path):
    write_files(tmp_path, {"tree/a.wav": "x", "list.csv": "path,speaker\ntree/a.wav,ann\n"})
    for name in ("tree", "list.csv"):
        with pytest.raises(HfspeechError):
            read_rows(tmp_path / name)
        assert pick(read_rows(tmp_path / name, needs_text=False), "audio_path") == [str(tmp_path / "tree/a.wav")]


@pytest.mark.parametrize(
    ("files", "text"),
    [
        ({"a.lab": "0.12 0.12 speech\n0.5 0.9 speech\n", "a.txt": "the kettle"}, "the kettle"),
        ({"a.lab": "0.12 0.12 speech", "a.txt": "0 46797 the kettle"}, "the kettle"),
        ({"a.lab": "0 1200000 the\n1200000 5000000 kettle\n"}, "the kettle"),
        ({"a.lab": "separator ;\n#\n0.2 125 the\n0.6 125 kettle\n"}, "the kettle"),
        ({"a.txt": "0,000000\t0,500000\tthe\r\n0,500000\t0,900000\tkettle\r\n"}, "the kettle"),
        ({"a.txt": "[00:00:00.000 --> 00:00:02.000]  the kettle\n"}, "the kettle"),
        ({"a.lab": "the kettle", "a.txt": "The kettle!"}, "the kettle"),
        ({"a.txt": "1 2 3"}, "1 2 3"),
        ({"a.txt": "19 20 people came"}, "19 20 people came"),
    ],
)
def test_times_are_never_part_of_a_transcript(files, text, tmp_path):
    write_files(tmp_path, files | {"a.wav": "x"})
    assert pick(read_rows(tmp_path), "text") == [text]


@pytest.mark.parametrize("named", ["shards.list", "a.tar"])
def test_a_tar_cut_anywhere_is_refused(named, tmp_path):
    whole = tar_bytes({"a.txt": "one", "a.wav": "x", "b.txt": "two", "b.wav": "x"})
    write_files(tmp_path, {"shards.list": "a.tar", "a.tar": whole})
    assert pick(read_rows(tmp_path / named), "id", "text") == [("a", "one"), ("b", "two")]
    for size in range(256, 4097, 256):
        (tmp_path / "a.tar").write_bytes(whole[:size])
        with pytest.raises(HfspeechError, match="must be a whole"):
            read_rows(tmp_path / named)


SRT = "1\n00:00:01,000 --> 00:00:02,000\none\n\n2\n00:00:03,000 --> 00:00:03,500\ntwo\n"
CUES = [{"start": 1, "end": 2, "text": " one"}, {"start": 3, "end": 3.5, "text": " two"}]
GRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n4\n<exists>\n1\n"IntervalTier"\n"ann"\n0\n4\n2\n'
TIMED_TEXT = {
    "talks/a.srt": SRT,
    "talks/a.en.vtt": "WEBVTT\n\n" + SRT.replace(",", "."),
    "talks/a.json": json.dumps({"text": " one two", "segments": CUES}),
    "talks/all.stm": "a 1 ann 1 2 one\na 1 ann 3 3.5 two\n",
    "talks/a.TextGrid": GRID + '1\n2\n"one more"\n3\n3.5\n"two"\n',
}


@pytest.mark.parametrize("name", TIMED_TEXT)
def test_timed_text_gives_a_row_for_each_cue_unless_there_is_a_transcript(name, tmp_path):
    path = write_files(tmp_path, {name: TIMED_TEXT[name], "talks/a.mp3": "x", "talks/b.wav": "x", "talks/b.txt": "b"})
    audio = str(tmp_path / "talks/a.mp3")
    cues = [(audio, 1, 1), (audio, 3, 0.5)]
    assert pick(read_rows(path), "audio_path", "offset", "duration") == cues
    rows = sorted(read_rows(tmp_path), key=lambda row: row["audio_path"])
    assert pick(rows[:2], "audio_path", "offset", "duration") == cues
    assert [row["text"].split()[0] for row in rows] == ["one", "two", "b"]
    write_files(tmp_path, {"talks/a.txt": "all of it"})
    assert pick(read_rows(tmp_path), "text", "offset") == [("all of it", None), ("b", None)]


def test_timed_text_in_a_folder_of_its_own_broken_or_without_audio(tmp_path):
    files = {"sph/a.sph": "x", "stm/a.stm": "a 1 ann 1 2 one\n", "b.wav": "x", "b.srt": b"\xff", "lost.srt": SRT}
    write_files(tmp_path, files | {"settings.json": '{"text": {"case": "lower"}}'})
    with pytest.warns(HfspeechWarning, match="have no audio: lost.srt"):
        rows = read_rows(tmp_path)
    assert pick(rows, "source", "text", "fault") == [("b.srt:1", "", "bad_record"), ("stm/a.stm:1", "one", None)]


def test_two_folders_of_one_split_are_both_read(tmp_path):
    write_files(
        tmp_path, {"train/1.wav": "x", "train/1.txt": "one", "train_data/2.wav": "x", "train_data/2.txt": "two"}
    )
    assert pick(read_rows(tmp_path), "text") == ["one", "two"]
