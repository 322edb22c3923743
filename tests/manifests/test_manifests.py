"""What all formats share: paths, ids, types, and files as people save them."""

import json
import re

import pytest
from support import write_jsonl, write_noise

from hfspeech import HfspeechError, read_manifest

EXPECTED = {
    "id": ["0001", "2020-01-01", "c"],
    "text": ["nan", 'She said "hi", twice', "café; null"],
    "duration": [1.5, 2.25, 1.125],
}
CLEAN = {
    "m.jsonl": "".join(
        json.dumps({"id": name, "audio_filepath": f"wavs/{name}.wav", "duration": seconds, "text": text}) + "\n"
        for name, text, seconds in zip(*EXPECTED.values(), strict=True)
    ),
    "m.csv": "id,path,duration,text\n0001,wavs/0001.wav,1.5,nan\n"
    '2020-01-01,wavs/2020-01-01.wav,2.25,"She said ""hi"", twice"\n'
    "c,wavs/c.wav,1.125,café; null\n",
    "m.tsv": "id\tpath\tduration\ttext\n0001\twavs/0001.wav\t1.5\tnan\n"
    '2020-01-01\twavs/2020-01-01.wav\t2.25\tShe said "hi", twice\n'
    "c\twavs/c.wav\t1.125\tcafé; null\n",
    "m.txt": '0001|nan\n2020-01-01|She said "hi", twice\nc|café; null\n',
    "text": '0001 nan\n2020-01-01 She said "hi", twice\nc café; null\n',
}
ANY_FILE = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "backslashes": lambda text: text.replace("wavs/", "wavs\\\\" if text[0] == "{" else "wavs\\"),
}
TABLES = {
    "title": lambda text: "My corpus, exported 2024\n\n" + text,
    "header case": lambda text: re.sub(
        r"^.*", lambda line: re.sub(r"\w+", lambda name: f" {name[0].upper()} ", line[0]), text
    ),
    "empty rows": lambda text: text + ("\t\t\t\n" if "\t" in text else ",,,\n") * 2,
    "empty columns": lambda text: text.replace("\n", "\t\t\n" if "\t" in text else ",,\n"),
    "repeated header": lambda text: text + text.partition("\n")[0],
}
SPECIAL = [
    ("m.jsonl", re.sub(r'"duration": ([\d.]+)', r'"Duration": "\1"', CLEAN["m.jsonl"])),
    ("m.csv", 'sep=;\nid;path;duration;text\n0001;wavs/0001.wav;1,5;nan\n'
     '2020-01-01;wavs/2020-01-01.wav;2,25;She said "hi", twice\n'
     'c;wavs/c.wav;1,125;"café; null"\n'),
    ("m.tsv", CLEAN["m.tsv"].replace('She said "hi", twice', '"She said ""hi"", twice"')),
    ("m.txt", "My corpus\n" + CLEAN["m.txt"]),
]  # fmt: skip
CASES = [
    pytest.param(name, change(text), id=f"{name}, {how}")
    for name, text in CLEAN.items()
    for how, change in ANY_FILE.items()
]
CASES += [
    pytest.param(name, change(CLEAN[name]), id=f"{name}, {how}")
    for name in ("m.csv", "m.tsv")
    for how, change in TABLES.items()
]


@pytest.fixture
def folder(tmp_path):
    for name, seconds in zip(EXPECTED["id"], EXPECTED["duration"], strict=True):
        write_noise(tmp_path / f"wavs/{name}.wav", seconds)
    (tmp_path / "wav.scp").write_text("".join(f"{name}\twavs/{name}.wav\r\n" for name in EXPECTED["id"]))
    return tmp_path


@pytest.mark.parametrize(("name", "text"), CASES + SPECIAL)
def test_files_as_people_save_them_give_the_same_rows(folder, name, text):
    (folder / name).write_bytes(text.encode())
    rows = read_manifest(folder / name)
    assert rows.select_columns(list(EXPECTED))[:] == EXPECTED
    assert list(rows["audio_path"]) == [str(folder / f"wavs/{name}.wav") for name in EXPECTED["id"]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", CLEAN)
def test_another_encoding_is_named_as_the_cause(folder, name, encoding):
    (folder / name).write_bytes(CLEAN[name].replace("\\u00e9", "é").encode(encoding))
    with pytest.raises(HfspeechError, match=rf"{name}:\d: .*not UTF-8.*as UTF-8"):
        read_manifest(folder / name)


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_stray_quote_does_not_merge_rows(tmp_path, delimiter):
    (tmp_path / "m").write_text(
        'path,sentence\na.mp3,"Hi\nb.mp3,there\nc.mp3,you"\nd.mp3,"Go" now\n'.replace(",", delimiter)
    )
    assert list(read_manifest(tmp_path / "m")["text"]) == ['"Hi', "there", 'you"', '"Go" now']


def test_a_quoted_cell_may_span_lines(tmp_path):
    (tmp_path / "m").write_text('path,text\na.wav,"one,\ntwo"\nb.wav,three\n')
    assert read_manifest(tmp_path / "m").select_columns(["text", "source"])[:] == {
        "text": ["one,\ntwo", "three"],
        "source": ["m:2", "m:4"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,text\na.wav,one, two\n", r"m:2.*3 fields under a header of 2"),
        ('path,text,duration\na.wav,one,"1,234"\n', r"m:2.*'1,234'"),
        ("path,said\na.wav,one\n", "--column text=NAME"),
        ("path,text,Text\na.wav,one,two\n", "twice"),
        ("clip,said\na.wav,one\n", "--column audio=NAME"),
        ('{"wav": "a.wav", "text": ["one"]}\n', r"m:1.*`text`"),
    ],
)
def test_what_is_ambiguous_is_explained(tmp_path, text, message):
    (tmp_path / "m").write_text(text)
    with pytest.raises(HfspeechError, match=message):
        read_manifest(tmp_path / "m")


def test_other_fields_are_carried_under_one_schema_however_late_they_appear(tmp_path):
    first = {
        "id": 12345678901234567890123,
        "wav": "a.wav",
        "txt": 5,
        "snr": 1,
        "tag": 1,
        "meta": {"a": 1},
        "day": "2020-01-01",
    }
    last = first | {"snr": 0.5, "tag": "0002", "meta": {"b": "x"}, "new": [1], "source": "radio"}
    rows = read_manifest(write_jsonl(tmp_path / "m", [first | {"duration": 1}] * 9000 + [last]))
    shown = ["id", "text", "snr", "tag", "meta", "day", "new", "manifest_source"]
    assert [rows[0][name] for name in shown] == [
        str(first["id"]),
        "5",
        1.0,
        "1",
        {"a": 1, "b": None},
        "2020-01-01",
        None,
        None,
    ]
    assert [rows[-1][name] for name in shown[2:]] == [0.5, "0002", {"a": None, "b": "x"}, "2020-01-01", [1], "radio"]


def test_made_up_ids_are_distinct_and_hold_no_absolute_path(tmp_path):
    paths = ["a/1.wav", "b/1.wav", "a/1.flac", "a/1.wav", "/home/ann/1.wav", "/home/bob/1.wav", "C:\\Users\\ann\\1.wav"]
    ids = list(read_manifest(write_jsonl(tmp_path / "m", [{"wav": path, "txt": "x"} for path in paths]))["id"])
    assert ids[:4] == ["a/1", "b/1", "a/1#2", "a/1#3"]
    assert len(set(ids)) == len(paths)
    assert all(re.fullmatch(r"[0-9a-f]{8}/1", name) for name in ids[4:])


@pytest.mark.parametrize("root", ["top/lists", "top", "elsewhere"])
def test_one_root_serves_a_whole_manifest(tmp_path, monkeypatch, root):
    for name in "abc":
        write_noise(tmp_path / root / f"audio/{name}.wav")
    write_noise(tmp_path / "top/lists/audio/a.wav", 2 if root != "top/lists" else 1)  # a nearer file must not win alone
    (tmp_path / "elsewhere").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    rows = read_manifest(
        write_jsonl(tmp_path / "top/lists/m", [{"wav": f"audio/{name}.wav", "txt": "x"} for name in "abc"])
    )
    assert list(rows["audio_path"]) == [str(tmp_path / root / f"audio/{name}.wav") for name in "abc"]
    assert list(rows["duration"]) == [1, 1, 1]


def test_rerooting_keeps_files_of_the_same_name_apart(tmp_path):
    for name in ("1.wav", "ann/1.wav", "bob/1.wav"):
        write_noise(tmp_path / name)
    manifest = write_jsonl(tmp_path / "m", [{"wav": f"/mnt/data/{name}/1.wav", "txt": "x"} for name in ("ann", "bob")])
    assert list(read_manifest(manifest, audio_root=tmp_path)["audio_path"]) == [
        str(tmp_path / name / "1.wav") for name in ("ann", "bob")
    ]


@pytest.mark.parametrize(("value", "shown"), [("#DIV/0!", "'#DIV/0!'"), ("/home/Ann Lee/clips/a.wav", "'a.wav'")])
def test_a_bad_value_is_shown_whole_but_for_its_folder(value, shown, tmp_path):
    manifest = write_jsonl(tmp_path / "m", [{"audio_filepath": "a.wav", "text": "hi", "duration": value}])
    with pytest.raises(HfspeechError, match=f"`duration` is {shown}, not"):
        read_manifest(manifest)
