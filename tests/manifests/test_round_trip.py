"""`prepare(read_manifest(x).map(f))` gives the rows of `prepare(x)`, whatever the format of `x`."""

import datasets
import numpy as np
import pytest
from reading import pick, read_rows, read_splits, write_files
from support import load, needs, write_jsonl, write_noise
from test_fuzz import MANIFESTS

import hfspeech
from hfspeech import read_manifest
from hfspeech.manifests import fields, registry
from hfspeech.manifests.discover import find_splits
from hfspeech.manifests.reading import read_chunks, read_options
from hfspeech.manifests.sources import open_source
from hfspeech.stages.segments import with_durations

GRID = """File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n1\n"IntervalTier"\n"phones"\n0\n1\n2
0\n0.5\n"HH"\n0.5\n1\n"AY"\n"""
INPUTS = MANIFESTS | {
    "textgrid": {"a.TextGrid": GRID},
    "commands": {"text": "a one\nb two\n", "wav.scp": "a sph2pipe -c 2 a.wav |\nb sox a.wav -t wav - speed 2 |\n"},
    "clashes": {"m": "id,path,file,text,source,length,labels,start\na,a.wav,b.wav,one,radio,3,x,0.5\n"},
}


def resolved_rows(source):
    """With what `read_manifest` adds from the audio's headers, and without the nulls of absent columns."""
    options = read_options(None, None, None, None)
    [sources] = find_splits(source, options, divide=False).values()
    return [
        {name: value for name, value in row.items() if value is not None and name not in UNSTORED}
        | {"fault": faults.get(position) and faults[position].reason}
        for table, faults in read_chunks(sources, options, unique=True)
        for position, row in enumerate(with_durations(table).to_pylist())
    ]


UNSTORED = (fields.WRITTEN_PATH, fields.FORMER_ID, "start_sample", "stop_sample")


def test_every_format_is_among_the_inputs(tmp_path):
    options = read_options(None, None, None, None)
    paths = [write_files(tmp_path / name, files) for name, files in INPUTS.items()]
    assert {open_source(path, options).format for path in paths} == set(registry.NAMES)


@pytest.mark.parametrize("name", INPUTS)
def test_rows_that_are_read_again_are_the_same(name, tmp_path):
    if "a.ark" in INPUTS[name]:
        needs("kaldi_native_io")
    write_noise(tmp_path / "a.wav")
    path = write_files(tmp_path, INPUTS[name])
    expected = [row | {"text": row["text"].upper()} for row in resolved_rows(path)]
    mapped = read_manifest(path).map(lambda text: {"text": text.upper()}, input_columns="text")
    assert resolved_rows(mapped) == expected
    assert resolved_rows(mapped.to_iterable_dataset()) == expected


def test_stored_features_phones_and_kept_columns_reach_the_corpus(tmp_path):
    records = []
    for n in range(3):
        np.save(tmp_path / f"{n}.npy", np.random.default_rng(n).normal(size=(5, 4)))
        aligned = {"phones": ["a", "b"], "tones": ["1", "2"], "durations": [2, 3]}
        records.append({"utt_id": f"u{n}", "feats": f"{n}.npy", "source": "radio", **aligned})
    path = write_jsonl(tmp_path / "m.jsonl", records)
    for name, source in {"direct": path, "mapped": read_manifest(path).map(lambda row: row)}.items():
        hfspeech.prepare(source, tmp_path / name, unit="phone", keep_columns=["source"], workers=1)
    shards = [(tmp_path / name / "data/train/00000.parquet").read_bytes() for name in ("direct", "mapped")]
    assert shards[0] == shards[1]
    assert load(tmp_path / "mapped").select_columns(["duration_labels", "manifest_source"])[0] == {
        "duration_labels": [2, 3],
        "manifest_source": "radio",
    }


def test_a_split_column_and_a_field_left_unfilled_survive(tmp_path):
    path = write_files(tmp_path, {"m.csv": "path,text,spk,split\na.wav,one,x,train\nb.wav,two,y,test\n"})
    splits = read_splits(read_manifest(path, columns={"speaker": ""}))
    assert {name: pick(rows, "text", "speaker") for name, rows in splits.items()} == {
        "train": [("one", None)],
        "test": [("two", None)],
    }


def test_timed_words_and_their_provenance_are_carried_intact(tmp_path):
    spans = [{"text": "one", "start": 0.0, "end": 0.5}, {"text": "two", "start": 0.5, "end": 0.9}]
    carried = {"words": spans, "segments": spans[:1], "confidence": 0.75, "transcribed_by": "openai/whisper-tiny"}
    record = {"audio_filepath": "a.wav", "offset": 1.0, "duration": 1.0} | carried
    records = [record | {"text": "one two"}, record | {"text": None, "words": [], "offset": 2.0}]
    path = write_jsonl(tmp_path / "m", records)
    for source in (path, read_manifest(path), datasets.Dataset.from_list(records)):
        rows = read_rows(source)
        assert pick(rows, *carried) == pick(records, *carried)
        assert pick(rows, "text", "fault") == [("one two", None), ("", None)]
