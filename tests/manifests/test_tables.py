"""Tables as people make them: their times, workbooks and names, and what is no table at all."""

import csv
import datetime
import json
import tarfile
import unicodedata
import zipfile

import datasets
import numpy as np
import openpyxl
import pytest
import soundfile
from reading import pick, read_rows, read_splits
from support import SAMPLE, cli, column, load, reasons, sample_records, stored_audio, write_jsonl, write_noise
from videos import Sound, write_video

import hfspeech
from hfspeech import HfspeechError

WHOLE_FILES = "--column offset= --column end="


@pytest.fixture
def table(tmp_path):
    """Writes lines beside `talk.wav`, whose every sample of its Nth second is N / 100."""
    soundfile.write(tmp_path / "talk.wav", np.repeat(np.arange(70) / 100, 8000), 8000)

    def write(*lines, name="m.csv"):
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("start,stop", "62.5,64"),
        ("start_sec,end_sec", "62.5,64"),
        ("Start (ms),End (ms)", "62500,64000"),
        ("startTime,endTime", "62.500s,64s"),
        ("start,end", "00:01:02.5,1:04"),
        ("start_ms,end_ms", '"00:01:02,500",00:01:04'),
        ("BEGIN,DURATION", "62.5,1.5"),
        ("offset_ms,duration_ms", "62500,1500"),
        ("from,to", "62.5,64"),
        ("onset,offset", "62.5,64"),
        ("onset_s,offset_s", "62.5,64"),
        ("offset_ms,onset_ms", "64000,62500"),
        ("onset_ms,start_ms,end_ms", "620,62500,64000"),
        ("start,end,duration", "62.5,64,1.47"),
        ("start_sample,end_sample", "500000,512000"),
    ],
)
@pytest.mark.parametrize("head", ["audio", "id,wav"])
def test_times_are_read_under_their_usual_names_and_in_their_units(head, names, times, table):
    rows = hfspeech.read_manifest(table(f"{head},text,{names}", f"{'a,' * head.count(',')}talk.wav,one,{times}"))
    assert (rows[0]["offset"], rows[0]["duration"]) == (62.5, 1.5)


def test_a_row_holds_its_own_seconds_and_where_asks_in_the_columns_unit(table, out):
    manifest = table("audio,text,start_ms,end_ms", "talk.wav,one,3000,4000", "talk.wav,two,9000,10000")
    hfspeech.prepare(manifest, out, features="none", sampling_rate=8000, where="start_ms > 5000", workers=1)
    (row,) = load(out)
    np.testing.assert_allclose(stored_audio(row)[0], np.full(8000, 0.09), atol=1e-4)


@pytest.mark.parametrize("times", ["1.500;3.250", "1,500;3,250"])
def test_milliseconds_with_a_mark_that_may_set_off_thousands_are_refused(times, table):
    with pytest.raises(HfspeechError, match="a time such as 62500"):
        hfspeech.read_manifest(table("audio;text;start_ms;end_ms", f"talk.wav;one;{times}"))


@pytest.mark.parametrize(
    "others",
    [
        {"from": "ann", "to": "bo"},
        {"stop": "t"},
        {"stop": 1},
        {"onset": True, "stop": True},
        {"onset_ms": 620},
        {"onset": "k", "dur": "long"},
        {"start_sample": 8000},
        {"startTime": "2024-01-01T10:00:00", "endTime": "2024-01-01T10:00:03"},
    ],
)
def test_an_unusual_name_cuts_nothing_without_times_and_a_partner(others, table):
    rows = read_rows(table(json.dumps({"audio": "talk.wav", "text": "one"} | others), name="m.jsonl"))
    assert pick(rows, "offset", "duration", "start_sample", "fault") == [(None, None, None, None)]


def test_each_record_has_its_own_times_or_is_rejected(table):
    cases = [
        ({"start_ms": 1000, "end_ms": 3000}, (1, 2)),
        ({"start": 4, "end": 5}, (4, 1)),
        ({"from": 6, "to": 9}, (6, 3)),
        ({"from": 6, "to": None}, "bad_segment"),
        ({"start": 6, "end": True}, "bad_record"),
        ({"offset": 10, "duration": 2, "end_ms": 60000}, "bad_segment"),
        ({"offset": 11, "duration": 2, "end": 60}, "bad_segment"),
    ]
    manifest = table(*(json.dumps({"audio": "talk.wav", "text": "one"} | times) for times, _ in cases), name="m.jsonl")
    assert [row["fault"] or (row["offset"], row["duration"]) for row in read_rows(manifest)] == [to for _, to in cases]
    assert pick(read_rows(manifest, columns=["duration="]), "duration", "fault")[-1] == (49, None)
    assert pick(read_rows(manifest, columns=["end="]), "duration", "fault")[-1] == (2, None)


@pytest.mark.parametrize("names", ["start_offset,end_offset", "start_frame,end_frame", "Start (min),End (min)"])
def test_a_start_and_an_end_in_no_known_unit_are_refused(names, table):
    manifest, (start, end) = table(f"audio,text,{names}", "talk.wav,one,1,3"), names.split(",")
    with pytest.raises(HfspeechError, match=f"no known unit.*{WHOLE_FILES}"):
        read_rows(manifest)
    assert pick(read_rows(manifest, columns={"offset": start, "end": end}), "offset", "duration") == [(1, 2)]
    assert pick(read_rows(manifest, columns={"offset": "", "end": ""}), "offset") == [None]


@pytest.mark.parametrize(("names", "unit"), [("start,end", 1), ("from,to", 1), ("start_sample,end_sample", 8000)])
def test_only_the_clips_that_are_cut_already_are_read_whole(names, unit, table, tmp_path):
    for name, seconds in (("a", 2), ("b", 1)):
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(8000 * seconds), 8000)
    times = [("a", 0.5, 2.5), ("b", 120, 121), ("b", 120, 121), ("talk", 2, 4)]
    manifest = table(f"audio,text,{names}", *(f"{n}.wav,one,{start * unit},{end * unit}" for n, start, end in times))
    rows = hfspeech.read_manifest(manifest)
    assert pick(rows, "offset", "duration") == [(None, 2), (None, 1), (None, 1), (2, 2)]


@pytest.mark.parametrize("names", ["start_sec,end_sec", "start_sample,end_sample"])
def test_rows_that_start_after_their_files_end_are_refused_with_the_flags(names, table, tmp_path):
    write_noise(tmp_path / "a.wav", 2)
    manifest = table(f"audio,text,{names}", "a.wav,one,900000,900001", "talk.wav,two,900002,900003")
    with pytest.raises(HfspeechError, match=WHOLE_FILES):
        read_rows(manifest)
    rows = hfspeech.read_manifest(manifest, columns={"offset": "", "end": ""})
    assert pick(rows, "offset", "duration") == [(None, 2), (None, 70)]


@pytest.mark.parametrize(
    ("lines", "flags", "kept"),
    [
        (["audio,text", "talk.wav,one", "talk.wav,the second"], "", []),
        (["audio,text,duration", "talk.wav,one,1", "talk.wav,the second,2"], "", []),
        (
            ["audio,text,start,end", "talk.wav,one,1,", "talk.wav,two,,3", "talk.wav,a third,,", "talk.wav,four,3,4"],
            "",
            ["four"],
        ),
        (["audio,text,start", "talk.wav,one,1", "talk.wav,the last,68"], "", ["the last"]),
        (["audio,text", "talk.wav,Please say the word cat", "talk.wav,Please say the word hat"], "", []),
        (["audio,text", "a.wav,red", "a.wav,seven", "a.wav,window", "a.wav,jump"], "", []),
        (["audio,text", "a.wav,the colour", "a.wav,The color."], "", ["the colour", "The color."]),
        (["audio,text,q", "talk.wav,one,1", "talk.wav,the second,0"], "--where q!=0", []),
        (["audio,text", "talk.wav,one", "talk.wav,the second"], WHOLE_FILES, ["one", "the second"]),
    ],
)
def test_the_whole_file_is_never_stored_under_a_part_of_its_words(lines, flags, kept, table, tmp_path, out):
    write_noise(tmp_path / "a.wav", 3)
    other = f"{SAMPLE}/audio/synthetic-test-00.flac,whole" + ",1" * lines[0].endswith(",q")
    cli("prepare", table(*lines, other), "--out", out, "--features", "none", "--workers", 1, *flags.split())
    assert column(out, "text") == [*kept, "whole"]
    assert set(reasons(out).values()) <= {"bad_segment", "not_selected"}


def test_rows_of_different_audio_tracks_do_not_share_a_recording(table, tmp_path, out):
    write_video(tmp_path / "dub.mkv", Sound(language="deu"), Sound(base=900, language="eng"), picture=None)
    manifest = table("audio,text,language", "dub.mkv,guten tag,de", "dub.mkv,hello,en")
    cli("prepare", manifest, "--out", out, "--features", "none", "--workers", 1)
    assert column(out, "text") == ["guten tag", "hello"]


@pytest.mark.parametrize(
    "names",
    ["Time In,Time Out", "In point,Out point", "Seg Start (hh:mm:ss),Seg End (hh:mm:ss)", "From (m:ss),To (m:ss)"],
)
def test_an_editors_names_for_times_are_known(names, table):
    rows = read_rows(table(f"file,text,{names}", "talk.wav,one,0:01,0:03", "talk.wav,two,1:02,1:05"))
    assert pick(rows, "offset", "duration") == [(1, 2), (62, 3)]


def test_a_time_in_seconds_is_no_start(table):
    assert pick(read_rows(table("file,text,time_in_seconds,duration", "talk.wav,one,3,3")), "offset") == [None]


def test_clock_times_of_unknown_names_are_named_with_the_flags_that_take_them(table):
    path = table("file,text,Von,Bis", "talk.wav,one,0:00,0:03", "talk.wav,two,1:02,1:05")
    with pytest.raises(HfspeechError, match="--column offset='Von' --column end='Bis'"):
        read_rows(path)
    assert pick(read_rows(path, columns=["offset=Von", "end=Bis"]), "offset") == [0, 62]
    assert len(read_rows(table("file,text,Rang,Hung up", "talk.wav,one,9:00,9:03", "b.wav,two,9:04,9:05"))) == 2


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("00:55:00,01:00:00", "01:01:00,01:06:00", "0:00:55"),
        ("0.00063,0.00069", "0.0007,0.00076", "fractions of a day"),
    ],
)
def test_times_that_a_spreadsheet_changed_are_refused_with_the_cause(first, second, cause, table):
    with pytest.raises(HfspeechError, match=cause):
        read_rows(table("file,text,start,end", f"talk.wav,one,{first}", f"talk.wav,two,{second}"))
    assert pick(read_rows(table("file,text,start,end", "talk.wav,one,0,60")), "duration") == [60]


@pytest.mark.parametrize("format", [None, "table"])
def test_a_header_of_unknown_names_is_listed(format, table):
    path = table("Calls, third quarter,,", ",,,", "Call,Recording,What was said,", "1,talk.wav,one,")
    with pytest.raises(HfspeechError, match=r"It has Call, Recording, What was said\. .*--column audio=NAME"):
        read_rows(path, format=format)


def test_a_workbook_is_read_as_its_table(table, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Clips")
    for row in (["My clips"], [], ["ID", "File", "Text", "Speaker", "Start", "End", "Split"]):
        sheet.append(row)
    sheet.append([7, "talk.wav", 'Say "one",\nthen', 12, datetime.time(0, 1, 2, 500000), 64, "train"])
    sheet.append([8, "talk.wav", 5, None, 1.5, datetime.timedelta(seconds=3), "test"])
    book.save(tmp_path / "clips.xlsx")
    found = {
        split: pick(rows, "id", "text", "speaker", "offset", "duration", "source")
        for split, rows in read_splits(tmp_path).items()
    }
    assert found == {
        "train": [("7", 'Say "one", then', "12", 62.5, 1.5, "clips.xlsx:4")],
        "test": [("8", "5", None, 1.5, 1.5, "clips.xlsx:5")],
    }
    book.copy_worksheet(sheet)
    book.save(tmp_path / "two.xlsx")
    (tmp_path / "broken.xlsx").write_text("not one")
    for name, cause in (("two", "several sheets: Clips, Clips Copy"), ("broken", "Cannot read the workbook")):
        with pytest.raises(HfspeechError, match=cause):
            read_rows(tmp_path / f"{name}.xlsx")


def test_a_saved_dataset_keeps_its_splits_and_its_audio(tmp_path, out):
    def rows(split):
        own = [{"audio": {"path": row["audio_filepath"]}, "sentence": row["text"]} for row in sample_records(split)[:2]]
        return datasets.Dataset.from_list(own).cast_column("audio", datasets.Audio(decode=False))

    datasets.DatasetDict(train=rows("train"), test=rows("test")).save_to_disk(tmp_path / "saved")
    hfspeech.prepare(tmp_path / "saved", out, workers=1)
    assert column(out, "duration", "test") == [row["duration"] for row in sample_records("test")[:2]]
    assert len(read_rows(tmp_path / "saved" / "train")) == 2


def test_a_column_of_file_names_is_the_audio_if_only_one_is(table):
    rows = read_rows(table("image_file_name,speech_file_name,text", "a.png,talk.wav,one"))
    assert rows[0]["audio_path"].endswith("/talk.wav")
    with pytest.raises(HfspeechError, match="both input_file_name and output_file_name"):
        read_rows(table("input_file_name,output_file_name,text", "a.wav,talk.wav,one"))


@pytest.mark.parametrize("header", [[], ["audio_file|text|speaker_name"]])
def test_lines_that_a_csv_writer_quoted_whole(header, tmp_path):
    texts = ["Well, so it is.", 'He said "no" to it.', "There is no mark here at all."]
    with (tmp_path / "m.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [line] for line in [*header, *(f"{n}.wav|{text}|ann" for n, text in enumerate(texts))]
        )
    assert pick(read_rows(tmp_path / "m.csv"), "id", "text", "speaker") == [
        (str(n), t, "ann") for n, t in enumerate(texts)
    ]


@pytest.mark.parametrize("written", ["séance/café.wav", "séance/café"])
@pytest.mark.parametrize("forms", [("NFC", "NFD", "NFD"), ("NFD", "NFC", "NFC"), ("NFC", "NFC", "NFD")])
def test_a_file_is_found_in_any_unicode_form(forms, written, tmp_path):
    name, folder, file = map(unicodedata.normalize, forms, (written, "séance", "café.wav"))
    path = write_noise(tmp_path / folder / file)
    assert read_rows(write_jsonl(tmp_path / "m", [{"audio": name, "text": "a"}]))[0]["audio_path"] == str(path)


@pytest.mark.parametrize("layout", ["{0}.wav|{1}|EN|{2}|paragraph", "{0}.wav|{1}|{2}|paragraph"])
def test_a_named_format_never_takes_a_label_for_the_transcript(layout, table):
    texts = [row["text"] for row in sample_records()[:3]]
    with pytest.raises(HfspeechError, match="To say which is which, give it a header"):
        read_rows(table(*(layout.format(n, "ann", text) for n, text in enumerate(texts))), format="vits")
    rows = read_rows(table(*(layout.format(n, 1.5 + n, text) for n, text in enumerate(texts))), format="vits")
    assert [row["text"] for row in rows] == texts


RESULTS = {
    "Amazon Transcribe": {"jobName": "a", "results": {"transcripts": [{"transcript": "hi"}], "items": []}},
    "Google Speech-to-Text": {"results": [{"alternatives": [{"transcript": "hi"}]}]},
    "Deepgram": {"metadata": {"duration": 1}, "results": {"channels": [{"alternatives": []}]}},
    "Azure Speech": {"source": "a", "recognizedPhrases": []},
    "AssemblyAI": {"id": "a", "audio_url": "a", "text": "hi", "words": []},
    "chat-style": {"audio": "a.wav", "messages": [{"role": "assistant", "content": "hi"}]},
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", RESULTS)
def test_json_of_another_kind_is_named(name, indent, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(RESULTS[name], indent=indent))
    for given in (tmp_path / "a.json", tmp_path):
        with pytest.raises(HfspeechError, match=name):
            read_rows(given)


@pytest.mark.parametrize(("name", "told"), [("a.zip", "Unpack"), ("a.epub", "EPUB"), ("a.eaf", "ELAN"), ("a", "zip")])
@pytest.mark.parametrize("command", ["prepare", "segment"])
def test_a_file_of_another_kind_is_named(command, name, told, tmp_path, out):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("a.txt", "é")
    shown = cli(command, tmp_path / name, "--out", out.with_suffix(".jsonl"))
    assert shown.status == 2
    assert told in shown.stderr


def test_a_url_is_named_and_not_opened():
    with pytest.raises(HfspeechError, match=r"is a URL.*Download it"):
        read_rows("https://example.invalid/a.csv?download=true")
    with pytest.raises(HfspeechError, match=r"Write hf://datasets/me/corpus\."):
        read_rows("https://huggingface.co/datasets/me/corpus/tree/main")


def test_a_nemo_tarred_set_is_named_with_a_way_on_that_works(tmp_path, out):
    with tarfile.open(tmp_path / "audio_0.tar", "w") as tar:
        tar.add(write_noise(tmp_path / "unpacked" / "_data_a.wav"), "_data_a.wav")
    manifest = write_jsonl(
        tmp_path / "tarred_audio_manifest.json", [{"audio_filepath": "_data_a.wav", "text": "a", "shard_id": 0}]
    )
    with pytest.raises(HfspeechError, match=r"NeMo tarred set.*--audio-root"):
        read_rows(tmp_path)
    assert (
        hfspeech.prepare(manifest, out, audio_root=tmp_path / "unpacked", workers=1)["splits"]["train"]["written"] == 1
    )
