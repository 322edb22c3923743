"""`segment` and `transcribe` from end to end. Timed text needs no model, so it carries most of the plumbing."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
import soundfile
from reading import read_splits, write_files
from support import (
    ROOT,
    cli,
    code_blocks,
    load,
    needs,
    noise,
    read_jsonl,
    sample_records,
    stored_audio,
    write_jsonl,
    write_noise,
)

import hfspeech
from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.errors import HfspeechError, HfspeechWarning, RowError
from hfspeech.models import recogniser
from hfspeech.models.catalogue import load_to_run
from hfspeech.models.checkpoint import Checkpoint
from hfspeech.models.whisper import Whisper
from hfspeech.segmenting import segmenter
from hfspeech.segmenting.aligner_models import load_aligner
from hfspeech.segmenting.find_recordings import find_recordings
from hfspeech.segmenting.long_audio import AudioLocation, BlockReader
from hfspeech.segmenting.segment_options import ENGLISH_ALIGNER, SegmentOptions
from hfspeech.text.normalize import wording

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")

CUE = "00:00:00.000 --> 00:00:01.000\n{}\n"
GRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n1\n'
    '"IntervalTier"\n"text"\n0\n1\n1\n0\n1\n"{}"\n'
)


def write_vtt(path, *cues):
    blocks = [f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n" for start, end, text in cues]
    path.write_text("\n".join(["WEBVTT\n", *blocks]), "utf-8")


def spans(rows):
    return [(row["text"], row["offset"], row["duration"]) for row in rows]


@pytest.fixture
def talks(tmp_path):
    for name in ("a", "b", "c"):
        write_noise(tmp_path / "talks" / f"{name}.wav", 6, seed=ord(name))
        write_vtt(tmp_path / "talks" / f"{name}.vtt", (1, 2, f"This is {name}."), (2.5, 4, "Goodbye."))
    return tmp_path / "talks"


@pytest.fixture
def manifest(tmp_path):
    return tmp_path / "lists" / "talks.jsonl"


def test_the_manifest_is_what_prepare_takes_and_points_at_the_right_samples(talks, manifest, out):
    (talks / "a.txt").write_text("Timed text comes first.")
    result = cli("segment", talks, "--out", manifest)
    assert result.status == 0
    assert result.stdout.splitlines()[2].split() == ["timed", "3", "3", "0.005", "0.003", "100.0%"]
    assert read_jsonl(manifest)[0] == {
        "audio_filepath": "../talks/a.wav",
        "id": "a-000001000-000004000",
        "offset": 1,
        "duration": 3,
        "text": "This is a. Goodbye.",
        "segments": [{"text": "This is a.", "start": 0, "end": 1}, {"text": "Goodbye.", "start": 1.5, "end": 3}],
    }
    for source in (manifest, hfspeech.segment(talks)):
        hfspeech.prepare(source, out, keep_audio=True, workers=1, overwrite=True)
        row = load(out).cast_column("audio", datasets.Audio(decode=False))[0]
        np.testing.assert_array_equal(stored_audio(row)[0], noise(6, seed=ord("a"))[16000:64000])


def test_no_row_crosses_a_speaker_a_long_gap_or_a_cue_that_is_left_out(tmp_path):
    write_noise(tmp_path / "talk.wav", 30, rate=8000)
    write_vtt(
        tmp_path / "talk.en.vtt",
        *[(0, 1.5, "<v Ann>One"), (1, 2, "<v Ann>two."), (2, 3, "<v Bo>Three."), (6, 7, "<v Bo>Four.")],
        *[(7, 8, "♪ [Music] ♪"), (8, 9, "<v Bo>Five."), (9.5, 9, "Backwards."), (10, 11, "<v Bo>Six.")],
        *[(11, 22, "Too long."), (29, 30.2, "Seven."), (40, 41, "After the end.")],
    )
    rejects = []
    rows = hfspeech.segment(tmp_path / "talk.wav", max_duration=10, on_reject=rejects.append)
    expected = [
        ("One two.", 0, 2),
        ("Three.", 2, 1),
        ("Four.", 6, 1),
        ("Five.", 8, 1),
        ("Six.", 10, 1),
        ("Seven.", 29, 1),
    ]
    assert spans(rows) == expected
    assert rows["speaker"] == ["Ann", "Bo", "Bo", "Bo", "Bo", None]
    assert [(segment["start"], segment["end"]) for segment in rows[0]["segments"]] == [(0, 1), (1, 2)]
    assert [(reject["reason"], reject["source"]) for reject in rejects] == [
        ("not_spoken", "talk.en.vtt:15"),
        ("bad_segment", "talk.en.vtt:21"),
        ("bad_segment", "talk.en.vtt:33"),
        ("too_long", "talk.en.vtt"),
    ]


def test_rows_end_with_a_sentence_where_they_can(tmp_path):
    write_noise(tmp_path / "talk.wav", 8)
    write_vtt(tmp_path / "talk.vtt", (0, 2, "Well."), (2, 4, "It began"), (4, 6, "like this."))
    assert hfspeech.segment(tmp_path, max_duration=5)["text"] == ["Well.", "It began like this."]


def test_whispers_long_segment_is_cut_at_its_words_and_marked_as_model_labelled(tmp_path):
    write_noise(tmp_path / "talk.wav", 8)
    words = [{"word": f" {word}", "start": at, "end": at + 1} for word, at in (("So", 1), ("then", 2), ("now", 5))]
    segments = [{"start": 1, "end": 6, "text": " So then now", "words": words}]
    (tmp_path / "talk.json").write_text(json.dumps({"text": "", "segments": segments, "language": "en"}))
    rows = hfspeech.segment(tmp_path / "talk.json", max_duration=4)
    assert spans(rows) == [("So then", 1, 2), ("now", 5, 1)]
    assert (rows[1]["words"], rows[1]["transcribed_by"]) == ([{"text": "now", "start": 0, "end": 1}], "whisper")


def test_an_stm_file_gives_each_recording_and_channel_its_own_rows(tmp_path):
    write_noise(tmp_path / "call.wav", 4, channels=2)
    (tmp_path / "all.stm").write_text("call A x 0 1 hello\ncall B y 0.5 2 hi\ncall A x 1 3 there\nlost A z 0 1 so\n")
    rejects = []
    rows = hfspeech.segment(tmp_path, on_reject=rejects.append)
    assert (spans(rows), rows["channel"]) == ([("hello there", 0, 3), ("hi", 0.5, 1.5)], [0, 1])
    assert [(reject["id"], reject["reason"]) for reject in rejects] == [("lost", "missing_audio")]


def test_an_id_is_unique_sorts_by_time_and_always_names_the_same_speech(tmp_path):
    write_noise(tmp_path / "call.wav", 12, rate=8000, channels=2)
    lines = ["A x 0 1 one", "A x 1 2 two", "A y 1 2 too", "B z 1 2 to", "B z 5 6 five", "A x 10 11 ten"]
    (tmp_path / "call.stm").write_text("".join(f"call {line}\n" for line in lines))
    short, long = (hfspeech.segment(tmp_path, max_duration=seconds) for seconds in (1, 30))
    short, long = (dict(sorted(zip(rows["id"], rows["text"], strict=True))) for rows in (short, long))
    assert list(short.values()) == ["one", "two", "too", "to", "five", "ten"]
    assert long.pop("call-000000000-000002000") == "one two"
    assert long.items() < short.items()


def test_subtitles_in_two_languages_need_one_to_be_chosen(talks):
    (talks / "a.vtt").rename(talks / "a.en.vtt")
    write_vtt(talks / "a.de.vtt", (1, 2, "Hallo."))
    with pytest.warns(HfspeechWarning, match="several texts.*--language"):
        assert hfspeech.segment(talks)["id"] == ["b-000001000-000004000", "c-000001000-000004000"]
    assert hfspeech.segment([talks / "a.wav", talks / "a.en.vtt"], language="de")["text"] == ["Hallo."]


def test_held_out_recordings_stay_held_out(talks, manifest, out):
    for split, pattern in (("train", "[ab].*"), ("test", "c.*")):
        (talks / split).mkdir()
        for path in list(talks.glob(pattern)):
            path.rename(talks / split / path.name)
    hfspeech.segment(talks, out=manifest)
    hfspeech.prepare(manifest, out, features="none", workers=1)
    assert [load(out, split)["id"] for split in ("train", "test")] == [
        ["train/a-000001000-000004000", "train/b-000001000-000004000"],
        ["test/c-000001000-000004000"],
    ]


def found(inputs, **options):
    return [(one.source, one.fault and one.fault.reason) for one in find_recordings(inputs, SegmentOptions(**options))]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("txt/a.txt txt/b.txt wav/a.flac wav/b.flac", [("txt/a.txt", None), ("txt/b.txt", None)]),
        ("a.flac a.en.txt b.flac b.flac.txt", [("a.en.txt", None), ("b.flac.txt", None)]),
        ("a.flac a.de.txt a.txt", [("a.txt", None)]),
        ("a.flac a.de.txt a.en.txt", [("a.de.txt", "bad_record")]),
    ],
)
def test_a_text_finds_its_recording_beside_its_folder_or_past_a_language(names, expected, tmp_path):
    write_files(tmp_path, dict.fromkeys(names.split(), "Words."))
    assert found(tmp_path) == expected


def test_a_split_is_found_at_any_depth(tmp_path):
    write_files(tmp_path, dict.fromkeys(["data/test/b.wav", "data/train/ann/a.wav"], "x"))
    assert [one.labels["split"] for one in find_recordings(tmp_path, SegmentOptions())] == ["test", "train"]


def test_each_recording_is_taken_once(tmp_path):
    write_files(tmp_path, dict.fromkeys(["a.mp3", "a.wav", "a.txt", "a.notes.txt", "b.wav", "c.wav"], "Words."))
    (tmp_path / "b.stm").write_text("c 1 ann 0 1 Only the other recording")
    once = [("a.mp3", "duplicate_id"), ("a.txt", None), ("b.stm", None), ("b.wav", None)]
    assert found(sorted(set(tmp_path.iterdir()) - {tmp_path / "a.notes.txt"})) == once
    (tmp_path / "again").symlink_to(tmp_path)
    assert found(tmp_path) == [*once[:2], ("a.notes.txt", None), *once[2:]]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("ann/a.wav ann/a.txt wavs/b.wav wavs/b.txt c.wav c.txt", {"ann/a.txt": "ann", "wavs/b.txt": "", "c.txt": ""}),
        ("train/a.wav train/a.txt test/bo/b.wav test/bo/b.txt", {"train/a.txt": "", "test/bo/b.txt": "bo"}),
        ("show/a.wav show/a.vtt", {"show/a.vtt": ""}),
        ("a.wav a.lab a.txt", {"a.txt": ""}),
        ("readme.wav readme.txt license.txt", {"readme.txt": ""}),
        ("a.wav a.mp3 a.en.srt a.en.vtt", {"a.en.vtt": ""}),
        ("a.wav a.de.vtt a.srt", {"a.srt": ""}),
        ("a.wav a.auto.vtt a.vtt", {"a.vtt": ""}),
        ("a.wav a.en.TextGrid", {"a.en.TextGrid": ""}),
        ("a.wav a.vtt all.stm", {"all.stm": "ann"}),
        ("wav/a.wav subs/a.srt subs/a.vtt", {"subs/a.vtt": ""}),
        ("a.wav a.de.vtt a.en.srt b.wav b.txt", {"b.txt": ""}),
        ("a.wav a.en.vtt a.zh-Hans.vtt b.wav b.txt", {"b.txt": ""}),
        ("a.wav a.en.vtt a.fil.vtt b.wav b.txt", {"b.txt": ""}),
        ("a.wav a.wav.vtt a.de.vtt", {"a.wav.vtt": ""}),
        ("a.wav a.v1.vtt a.v2.vtt b.wav b.txt", {"b.txt": ""}),
        ("a.wav a.notes.txt b.wav b.txt", {"b.txt": ""}),
    ],
)
def test_segment_and_prepare_take_the_same_text_and_speaker(names, expected, tmp_path):
    """Each file says its own name. `expected` has the files that are read, with their speakers."""
    forms = {".txt": "{}", ".lab": "0.1 0.5 {}", ".stm": "a 1 ann 0 1 {}", ".vtt": CUE, ".srt": CUE, ".TextGrid": GRID}
    for name in names.split():
        write_files(tmp_path, {name: forms.get(Path(name).suffix, "x").format(f"in {name}")})
    prepared = [row for rows in read_splits(tmp_path).values() for row in rows if not row["fault"]]
    by_prepare = [(row["audio_path"], row["text"], row["speaker"] or "") for row in prepared]
    by_segment = [
        (one.audio.source, text, speaker or one.labels.get("speaker", ""))
        for one in find_recordings(tmp_path, SegmentOptions())
        for text, speaker in [(cue.text, cue.speaker) for _, cue in one.cues] or [(one.text, None)]
    ]
    for rows in (by_prepare, by_segment):
        rows[:] = sorted(row for row in rows if row[1] and Path(row[0]).is_file())
    assert by_segment == by_prepare
    assert {text.removeprefix("in "): speaker for _, text, speaker in by_segment} == expected


def test_the_text_that_is_named_or_is_in_the_language_is_taken(tmp_path):
    cue = "1\n00:00:01,000 --> 00:00:02,000\nWords."
    write_files(tmp_path, dict.fromkeys(["a.wav", "a.de.vtt", "a.en.srt", "a.fr.vtt"], cue) | {"a.txt": "Words."})
    assert found(tmp_path, language="en") == [("a.en.srt", None)]
    assert found(sorted(tmp_path.iterdir()), language="fr-CA") == [("a.fr.vtt", None)]
    assert found(sorted(tmp_path.iterdir())) == [("a.wav", "bad_record")]
    assert found([tmp_path / "a.wav", tmp_path / "a.txt"]) == [("a.txt", None)]


@pytest.mark.parametrize(
    ("name", "content"),
    [("list.csv", "clip,words\ntalk.wav,Hello,there\n\x00"), ("list.json", '[{"file": "x/talk.wav"')],
)
def test_audio_is_not_taken_as_bare_beside_a_broken_list_of_it(name, content, tmp_path):
    write_files(tmp_path, {"talk.wav": "x", "talk.info.json": '{"made_from": "talk.wav"}', "notes.csv": "a,b\n1,2\n"})
    assert found(tmp_path) == [("talk.wav", None)]
    write_files(tmp_path, {name: content})
    with pytest.raises(HfspeechError, match=f"{name} names the audio"):
        found(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.csv", "audio,text\ntalk.wav,Hello\n".encode("utf-16")),
        ("list.txt", "talk|Hello\n".encode("utf-16")),
        ("list.csv", "clip,said\ntalk,Hello\n"),
        ("list.json", '[{"clip": 1, "text": "Hel'),
        ("list.jsonl.gz", b"\x1f\x8b cut short"),
        ("list.parquet", b"PAR1"),
        ("list.csv", "clip,said\none.mp3,Hello\ntwo.mp3,Bye\n"),
        ("metadata.xlsx", b"PK\x03\x04"),
    ],
)
def test_a_broken_manifest_does_not_mean_that_there_is_no_text(name, content, tmp_path):
    write_files(tmp_path, {"talk.wav": "x", name: content})
    with pytest.raises(HfspeechError, match=name):
        found(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cover.tar.gz", b"\x1f\x8b"),
        ("notes.xlsx", b"PK\x03\x04"),
        ("info.json", '{"source": "orig.mp3"}'),
        ("metadata.json", '{"title": "A book", "authors": [{"name": "Ann"}]}'),
    ],
)
def test_a_file_that_lists_nothing_is_no_broken_manifest(name, content, tmp_path):
    write_files(tmp_path, {"talk.wav": "x", name: content})
    assert found(tmp_path) == [("talk.wav", None)]


def test_a_broken_textgrid_does_not_mean_that_there_is_no_text(tmp_path):
    write_files(tmp_path, {"talk.wav": "x", "talk.TextGrid": 'File type = "ooTextFile"\nxmin ='})
    (recording,) = find_recordings(tmp_path, SegmentOptions())
    assert "talk.TextGrid" in recording.fault.detail


@pytest.mark.parametrize(
    ("claim", "flags", "expected"),
    [
        ({"language": "en", "word_segments": []}, {}, None),
        ({"language": "en", "word_segments": []}, {"language": "de"}, "de"),
        ({"language": "de", "word_segments": []}, {}, "de"),
        ({"language": "en"}, {}, "en"),
        ({"language": "nl"}, {"language": "German"}, "de"),
    ],
)
def test_the_stated_language_beats_a_files_and_whisperxs_english_is_no_evidence(claim, flags, expected, tmp_path):
    write_noise(tmp_path / "talk.wav", 2)
    (tmp_path / "talk.json").write_text(json.dumps({"segments": [{"start": 0, "end": 1, "text": "Hallo."}], **claim}))
    assert hfspeech.segment(tmp_path, **flags)[0].get("language") == expected


def test_times_in_a_transcript_are_not_its_text(tmp_path):
    write_files(tmp_path, {"a.wav": "x", "a.txt": "0 46797 She had it.\n", "b.wav": "x", "b.txt": "One\n\nTwo\n"})
    assert [one.text for one in find_recordings(tmp_path, SegmentOptions())] == ["She had it.", "One\n\nTwo"]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([""], ["unassigned", "test", "train"]),
        (["train", "test"], ["train", "test"]),
        (["test"], [None]),
        (["extra/a.wav", "m.csv"], ["train", "train", "test"]),
        (["extra", "test"], [None, None]),
        (["m.csv"], ["train", "test"]),
    ],
)
def test_splits_survive_however_they_are_given(inputs, expected, tmp_path):
    names = [f"{folder}/a.{suffix}" for folder in ("train", "test", "extra") for suffix in ("wav", "txt")]
    write_files(tmp_path, dict.fromkeys(names, "Words.") | {"m.csv": "audio,split\ntrain/a.wav,train\ntest/a.wav,test"})
    recordings = find_recordings([tmp_path / name for name in inputs], SegmentOptions())
    assert [one.labels.get("split") for one in recordings] == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_audio_whose_name_is_not_utf8_costs_only_itself(talks):
    for suffix in (".wav", ".vtt"):
        (talks / f"a{suffix}").rename(talks / os.fsdecode(b"caf\xe9" + suffix.encode()))
    rejects = []
    assert hfspeech.segment(talks, on_reject=rejects.append)["id"] == ["b-000001000-000004000", "c-000001000-000004000"]
    assert [(reject["id"], reject["reason"]) for reject in rejects] == [("caf\ufffd", "bad_record")]


def test_a_bad_recording_costs_only_itself(talks, manifest):
    (talks / "a.wav").write_bytes(b"not audio")
    (talks / "b.vtt").write_bytes("é".encode("latin-1"))
    (talks / "orphan.txt").write_text("Nobody recorded this.")
    assert cli("segment", talks, "--out", manifest, "--workers", 2).status == 0
    assert [row["id"] for row in read_jsonl(manifest)] == ["c-000001000-000004000"]
    rejects = manifest.with_name("talks.rejects.jsonl")
    reasons = {reject["id"]: reject["reason"] for reject in read_jsonl(rejects)}
    assert reasons == {"a": "unreadable_audio", "b": "bad_record", "orphan": "missing_audio"}
    assert str(talks) not in rejects.read_text()


def test_another_run_redoes_only_what_is_unfinished_or_has_changed(talks, manifest, monkeypatch):
    done, work = [], segmenter.Segmenter.__call__

    def interrupted_once(self, recording, heard):
        done.append(recording.id)
        if done == ["a", "b", "c"]:
            raise KeyboardInterrupt
        return work(self, recording, heard)

    monkeypatch.setattr(segmenter.Segmenter, "__call__", interrupted_once)
    assert cli("segment", talks, "--out", manifest).status == 130
    assert not manifest.exists()
    assert spans(hfspeech.segment(talks, out=manifest)) == [(f"This is {name}. Goodbye.", 1, 3) for name in "abc"]
    write_vtt(talks / "a.vtt", (0, 1, "New."))
    os.utime(talks / "b.wav", (1, 1))
    assert hfspeech.segment(talks, out=manifest)[0]["text"] == "New."
    hfspeech.segment(talks, out=manifest, workers=2, device="cpu")
    assert len(hfspeech.segment(talks, out=manifest, max_duration=2)) == 5
    assert "".join(done) == "abc" + "c" + "ab" + "abc"


def test_a_corrected_manifest_is_not_written_over(talks, manifest):
    hfspeech.segment(talks, out=manifest)
    manifest.write_text(corrected := manifest.read_text().replace("Goodbye", "Bye"))
    with pytest.raises(HfspeechError, match=r"not as `segment` left it.*`prepare` takes both"):
        hfspeech.segment(talks, out=manifest)
    assert manifest.read_text() == corrected


def test_a_list_of_rejects_from_elsewhere_is_not_written_over(talks, manifest):
    theirs = manifest.with_suffix(".rejects.jsonl")
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text('{"id": "mine"}\n')
    with pytest.raises(HfspeechError, match=r"rejects\.jsonl exists, and is not as `segment` left it"):
        hfspeech.segment(talks, out=manifest)
    assert theirs.read_text() == '{"id": "mine"}\n'
    assert not manifest.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-duration", "nan"], "--max-duration must be"),
        (["--min-duration", "31"], "--min-duration must be"),
        (["--min-confidence", "30"], "--min-confidence must be"),
        (["--workers", "0"], "--workers must be"),
        (["--out", "corpus"], "ends in .jsonl"),
        (["--language", "sw"], "--aligner MODEL"),
        (["nowhere"], "no file or folder"),
    ],
)
def test_bad_options_are_refused_with_their_remedy(tmp_path, manifest, arguments, message):
    write_noise(tmp_path / "a.wav").with_suffix(".txt").write_text("Hallo.")
    result = cli("segment", tmp_path / "a.wav", "--out", manifest, *arguments)
    assert (result.status, message in result.stderr, manifest.exists()) == (2, True, False)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(header, *rows):
    return "\n".join([header, *rows]) + "\n"


@pytest.mark.parametrize(
    ("named", "content", "advice"),
    [
        ("m.jsonl", lines({"foo": "bar"}), "Rename them `audio` and `text`"),
        ("m.jsonl", lines({"audio": "a.wav", "start_of_it": 0, "end": 1}), "rename `start_of_it` to `offset`"),
        ("m.txt", "neither a table nor a list\n", "a header that names the columns `audio`"),
        ("m.txt", "a.wav|one of these|ann|x1\nb.wav|more of that|bob|x2\n", "a header line"),
        ("m.csv", table("audio,text", *(f"{n}.wav,{n}" for n in range(30))), "rename the right field `text`"),
        ("m.csv", table("audio,split", *(f"{n}.wav,test{n}" for n in range(300))), "Rename that field"),
        ("m.csv", table("audio,text", "train/a.wav,one", "test/b.wav,two"), "a `split` column that says `train`"),
        ("m.csv", table("audio,text", "a.wav,one", "b.wav,two", "test/c.wav,three"), "give the table a `split` column"),
        ("train=m.csv", table("audio,split", "a.wav,train", "b.wav,test"), "or rename that field"),
        ("m.list", "lost.tar\n", "correct its path in the list"),
    ],
    ids=lambda value: value[:20],
)
def test_advice_about_a_manifest_names_no_flag_that_segment_lacks(named, content, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(named.removeprefix("train=")).write_text(content)
    said = cli("segment", named, "--out", "rows.jsonl").stderr
    assert advice in said
    assert set(re.findall(r"--[a-z-]+", said)) <= set(re.findall(r"--[a-z-]+", cli("segment", "--help").stdout))


# With models. The sample's clips are joined into one recording, with a second of silence around each.


@pytest.fixture(scope="module")
def reading(tmp_path_factory):
    needs("torch", "onnxruntime")
    records = sample_records()[:4]
    clips = [waveform.resample(*soundfile.read(row["audio_filepath"], dtype="float32"), 16000) for row in records]
    silence = np.zeros(16000, np.float32)
    path = tmp_path_factory.mktemp("reading") / "reading.wav"
    soundfile.write(path, np.concatenate([silence, *(part for clip in clips for part in (clip, silence))]), 16000)
    ends = np.cumsum([1 + len(clip) / 16000 for clip in clips])
    return path, [
        (row["text"], end - len(clip) / 16000, end) for row, clip, end in zip(records, clips, ends, strict=True)
    ]


def assert_rows_are(rows, truth):
    assert [row["offset"] for row in rows] == pytest.approx([start for _, start, _ in truth], abs=0.5)
    assert [row["offset"] + row["duration"] for row in rows] == pytest.approx([end for _, _, end in truth], abs=0.5)


def test_audio_with_no_text_is_cut_at_its_pauses_and_our_manifest_is_not_taken_for_input(reading, tmp_path):
    path, truth = reading
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann" / "talk.wav").symlink_to(path)
    soundfile.write(tmp_path / "quiet.wav", np.zeros(16000), 16000)
    # A recording that is short enough passes through whole.
    for longest, expected in ((30, [("", 0, truth[-1][2] + 1)]), (4, truth)):
        result = cli("segment", tmp_path, "--out", tmp_path / "rows.jsonl", "--max-duration", longest)
        assert "--transcribe MODEL" in result.stdout
        assert_rows_are(read_jsonl(tmp_path / "rows.jsonl"), expected)
        assert {row["speaker"] for row in read_jsonl(tmp_path / "rows.jsonl")} == {"ann"}
        assert [reject["reason"] for reject in read_jsonl(tmp_path / "rows.rejects.jsonl")] == ["silent"]


def test_rows_of_manifests_keep_their_split_language_and_fields_and_no_local_path(reading, tmp_path, manifest):
    (tmp_path / "train.csv").write_text(f"audio,id,language,topic\n{reading[0]},a,German,x\n")
    (tmp_path / "test.csv").write_text(f"audio,id,start,end\n{reading[0]},b,1,3\n")
    hfspeech.segment([tmp_path / "train.csv", tmp_path / "test.csv"], out=manifest)
    first, second = ({key: row[key] for key in row if key != "audio_filepath"} for row in read_jsonl(manifest))
    assert first.pop("duration") == pytest.approx(soundfile.info(reading[0]).duration)
    assert first == {"id": "a", "offset": 0, "text": "", "language": "de", "split": "train", "topic": "x"}
    assert second == {"id": "b", "offset": 1, "duration": 2, "text": "", "split": "test"}


@pytest.mark.parametrize("max_duration", [4, 100], ids=["cut", "whole"])
def test_rows_lose_the_times_of_their_manifest_and_keep_what_is_no_time(max_duration, reading, tmp_path, manifest):
    (tmp_path / "m.csv").write_text(f"audio,start_ms,end_ms,stop,confidence\n{reading[0]},0,9000,glottal,0.2\n")
    hfspeech.segment(tmp_path / "m.csv", out=manifest, max_duration=max_duration, mixed_voices=True)
    rows = read_jsonl(manifest)
    assert (len(rows) > 1) == (max_duration == 4)
    for row in rows:
        assert not {"start_ms", "end_ms"} & row.keys()
        assert (row["stop"], float(row["confidence"])) == ("glottal", 0.2)


def test_embedded_audio_is_cut_in_python_and_refused_for_a_manifest(reading, manifest):
    path, truth = reading
    dataset = datasets.Dataset.from_list([{"audio": {"bytes": path.read_bytes(), "path": None}, "speaker": "ann"}])
    rows = hfspeech.segment(dataset, max_duration=4)
    assert rows["speaker"] == ["ann"] * len(truth)
    assert [len(stored_audio(row)[0]) / 16000 for row in rows] == pytest.approx(rows["duration"][:])
    with pytest.raises(HfspeechError, match="embedded"):
        hfspeech.segment(dataset, out=manifest)


@pytest.mark.slow
def test_a_real_aligner_on_a_book_subtitles_a_clip_and_the_wrong_text(reading, hub_model, tmp_path, manifest):
    path, truth = reading
    for name in ("book", "late"):
        (tmp_path / f"{name}.wav").symlink_to(path)
    unspoken = "Quantum mechanics explains why copper conducts."
    (tmp_path / "book.txt").write_text("\n\n".join([truth[1][0], unspoken, truth[2][0], truth[3][0]]))
    write_vtt(tmp_path / "late.vtt", *((start + 3, end + 3, f"<v Ann>{text}") for text, start, end in truth))
    right, wrong = sample_records()[0] | {"id": "clip", "topic": "x"}, sample_records()[1] | {"text": unspoken}
    inputs = [tmp_path / "book.txt", tmp_path / "late.vtt", write_jsonl(tmp_path / "clips.jsonl", [right, wrong])]
    hfspeech.segment(inputs, out=manifest, aligner=hub_model(ENGLISH_ALIGNER), max_duration=4)

    *cut, clip = read_jsonl(manifest)
    assert [row["text"] for row in cut] == [text for text, _, _ in truth[1:] + truth]
    assert_rows_are(cut, truth[1:] + truth)
    assert (cut[-1]["speaker"], cut[0]["language"]) == ("Ann", "en")
    assert (clip["id"], clip["topic"], clip["duration"]) == ("clip", "x", pytest.approx(right["duration"], abs=0.01))
    assert [word["text"] for word in clip["words"]] == right["text"].split() and clip["confidence"] > 0.3
    rejects = [(reject["reason"], reject.get("text")) for reject in read_jsonl(manifest.with_suffix(".rejects.jsonl"))]
    assert rejects == [("not_spoken", unspoken), ("empty_text", None), ("low_confidence", unspoken)]


@pytest.mark.slow
def test_the_manuals_page(reading, hub_model, tmp_path, monkeypatch):
    """Its commands run in this process, which has torch loaded already."""
    path, truth = reading
    hub_model(ENGLISH_ALIGNER)
    monkeypatch.chdir(tmp_path)
    for folder in ("audiobook", "lectures", "podcasts"):
        (tmp_path / folder).mkdir()
    (tmp_path / "audiobook" / "chapter.flac").symlink_to(sample_records()[0]["audio_filepath"])
    (tmp_path / "audiobook" / "book.txt").write_text("\n".join(record["text"] for record in sample_records()))
    (tmp_path / "lectures" / "first.wav").symlink_to(path)
    write_vtt(tmp_path / "lectures" / "first.vtt", *((start, end, text) for text, start, end in truth))
    (tmp_path / "podcasts" / "first.wav").symlink_to(path)
    soundfile.write(tmp_path / "podcasts" / "quiet.wav", np.zeros(16000), 16000)
    page = ROOT / "docs" / "long-recordings.md"
    model = hub_model("openai/whisper-tiny")
    for line in "".join(code_blocks(page, "sh")).splitlines():
        result = cli(*shlex.split(line)[1:])
        assert result.status == 0, result.stderr
    exec("".join(code_blocks(page)), {})

    assert load("audiobook-corpus")["text"] == [truth[0][0]]
    assert load("lectures-corpus")["text"] == [" ".join(text for text, _, _ in truth)]
    (heard,) = load("podcasts-corpus")["text"]
    assert needs("jiwer").cer(wording("".join(text for text, _, _ in truth)), wording(heard)) < 0.2
    assert [row["transcribed_by"] for row in read_jsonl("podcasts.jsonl")] == [model]


@pytest.fixture
def answers(reading, monkeypatch):
    """A list of what the model is to say next. Finding speech, and the guards, are real."""
    replies = []

    def load_no_model(self, name, device=None):
        self._name, self._detector, self._longest = name, recogniser.pauses.SpeechDetector(), 30

    monkeypatch.setattr(recogniser.Recogniser, "__init__", load_no_model)
    monkeypatch.setattr(recogniser.Recogniser, "_recognise", lambda _, windows, __: [replies.pop(0) for _ in windows])
    return replies


@pytest.mark.parametrize(
    ("text", "seconds", "expected"),
    [
        ("No, no, no, no! It was 1000000000000000000 grains, I said.", 5, False),
        ("Он сказал, что он сказал то, что он сказал, и сказал, что скажет это снова.", 5, False),
        ("It was " + "so, " * 9, 20, True),
        ("I went to the shop and bought some bread. " * 5, 25, True),
        ("谢谢大家" * 12, 20, True),
        ("Thank you very much for watching, and please subscribe to my channel.", 0.5, True),
    ],
)
def test_loops_and_impossible_speed_are_told_from_real_repetition(text, seconds, expected):
    assert recogniser.is_made_up(text, seconds) == expected


@pytest.mark.parametrize(("language", "token"), [("German", "<|de|>"), ("nb-NO", "<|no|>"), ("jv", "<|jw|>")])
def test_whisper_is_told_the_language_by_its_own_code(language, token):
    generation = {"is_multilingual": True, "lang_to_id": ["<|en|>", "<|de|>", "<|no|>", "<|jw|>"]}
    assert Whisper(Checkpoint("any", {}, generation=generation))._language_token(language) == token


def test_a_loop_is_tried_again_in_shorter_windows(reading, answers):
    clip, loop = Clip(*soundfile.read(reading[0], dtype="float32"), 1), "and so on " * 40
    answers += [loop, "One.", "Two.", loop, "One.", loop]
    model = recogniser.Recogniser("any")
    assert model.transcribe([clip]) == ["One. Two."]
    assert model.transcribe([clip])[0].reason == "low_confidence"


def test_a_transcript_that_ran_out_of_tokens_is_never_kept(reading, answers):
    clip, model = Clip(*soundfile.read(reading[0], dtype="float32"), 1), recogniser.Recogniser("any")
    answers += [None, "One.", "Two."]
    assert model.transcribe([clip]) == ["One. Two."]
    answers += [None] * 20
    assert model.transcribe([clip])[0].reason == "low_confidence"


def test_transcribe_goes_by_each_rows_language_and_a_model_that_lacks_it_is_refused(answers, monkeypatch):
    monkeypatch.setattr(recogniser.Recogniser, "_recognise", lambda _, windows, code: [f"In {code}." for _ in windows])
    rows = {"audio_path": [sample_records()[0]["audio_filepath"]] * 3, "language": ["German", None, "ja"]}
    dataset = datasets.Dataset.from_dict(rows)
    assert list(hfspeech.transcribe(dataset, "a/model")["text"]) == ["In de.", "In None.", "In ja."]
    with pytest.raises(HfspeechError, match="does not know the language 'ja'"):
        hfspeech.transcribe(dataset, "nvidia/parakeet-tdt-0.6b-v3")


@pytest.mark.parametrize("kind", [lambda rows: rows, datasets.Dataset.to_iterable_dataset])
def test_transcribe_fills_in_only_what_is_missing(answers, kind, tmp_path):
    speech, silence = sample_records()[0]["audio_filepath"], tmp_path / "quiet.wav"
    soundfile.write(silence, np.zeros(16000), 16000)
    paths, texts = [speech, speech, str(silence), "lost.wav"], ["By a person.", None, "", ""]
    dataset = datasets.Dataset.from_dict({"audio_path": paths, "text": texts, "topic": [1, 2, 3, 4]})
    answers += ["By a model."] * 3

    def labelled(rows, **options):
        result = hfspeech.transcribe(kind(rows), "a/model", **options)
        return [(row["text"], row["transcribed_by"], row["topic"]) for row in result]

    rejects, expected = [], [("By a person.", None, 1), ("By a model.", "a/model", 2)]
    assert labelled(dataset, on_reject=rejects.append) == expected
    assert [reject["reason"] for reject in rejects] == ["silent", "missing_audio"]
    with pytest.warns(HfspeechWarning, match="no speech"):
        assert labelled(dataset.select(range(3))) == [*expected, ("", None, 3)]
    with pytest.raises(RowError, match="missing_audio"):
        labelled(dataset)


def test_an_aligner_with_adapters_takes_the_letters_of_the_language(tmp_path):
    needs("torch")
    import safetensors.torch
    import transformers

    vocabularies = {"eng": {"<pad>": 0, "|": 1, "a": 2}, "rus": {"<pad>": 0, "|": 1, "д": 2, "а": 3}}
    (tmp_path / "vocab.json").write_text(json.dumps(vocabularies))
    transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", target_lang="eng").save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "conv_dim": [8] * 7}
    for language in ("rus", "eng"):
        config = transformers.Wav2Vec2Config(
            vocab_size=len(vocabularies[language]), adapter_attn_dim=4, do_stable_layer_norm=True, **small
        )
        model = transformers.Wav2Vec2ForCTC(config)
        weights = {name: value for name, value in model.state_dict().items() if "adapter" in name or "lm_head" in name}
        safetensors.torch.save_file(weights, tmp_path / f"adapter.{language}.safetensors")
    model.save_pretrained(tmp_path)
    audio = write_noise(tmp_path / "clips" / "a.wav", 31.01)

    family, loaded = load_to_run(str(tmp_path), "cpu", "recogniser")
    texts = [family.transcribe(loaded, [noise(1)], language) for language in (None, "rus", None)]
    assert texts[0] == texts[2] != texts[1]

    aligner = load_aligner(str(tmp_path), "ru")
    assert aligner.alphabet.spell("Да")[1] == 0
    with AudioReader() as reader:  # three windows give as many frames as the whole would
        assert (
            len(aligner.emissions(BlockReader(AudioLocation(str(audio)), reader), lambda _: None).heard)
            == (496160 - 80) // 320
        )
    audio.with_suffix(".txt").write_text("Да", "utf-8")
    result = cli("segment", audio, "--aligner", tmp_path, "--out", tmp_path / "rows.jsonl")
    assert (result.status, "lacks the script" in result.stderr) == (1, True)
