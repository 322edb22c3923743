"""Damaged copies of sound files: our parsers may refuse them, but only with our own errors.

Set HFSPEECH_FUZZ_ROUNDS for a longer run.
"""

import contextlib
import gzip
import io
import json
import os
import random
import re
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from reading import tar_bytes, write_files
from support import needs, noise, write_noise

import hfspeech
from hfspeech import HfspeechError
from hfspeech.stored.recipe_file import RecipeFile

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")

ROUNDS = int(os.environ.get("HFSPEECH_FUZZ_ROUNDS", "60"))
SCRAPS = [*'\0\n\r\t "\\,;|:[]{}/-.', "\ufeff", "\u2028", "é", "../", "\\ud800", "\\u0000", "9" * 30, "9" * 5000]
VALUES = [
    "null",
    "true",
    "-1",
    "0",
    "1e999",
    "-1e308",
    "NaN",
    "[]",
    "[[]]",
    "[null]",
    "{}",
    '{"a": 1}',
    '""',
    '"a.ark:1"',
]
VALUES += ['{"_type": "Audio"}', '{"\\u0000": 1}', '{"bytes": 1, "path": 2}']
VALUES += ['"a.zip:9:9"', '"~nobody/a"', f'"{"a" * 5000}"', "9" * 30]

RECORDING = {"id": "r", "sampling_rate": 16000, "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
SUPERVISION = {"id": "a", "recording_id": "r", "start": 0, "duration": 0.5, "channel": 0, "text": "one"}
STORED = {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "a.npy", "frame_shift": 0.01}
CUT = {"id": "c", "start": 0, "duration": 1, "channel": 0, "supervisions": [SUPERVISION]}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records * 2)


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def npy_bytes(*shape):
    return saved(lambda file: np.save(file, np.ones(shape, np.float16)))


def parquet_bytes(columns):
    return saved(lambda file: pq.write_table(pa.table(columns), file))


WAV = saved(lambda file: soundfile.write(file, noise(0.03), 16000, format="WAV"))
TAR_SIZE = 3072  # up to the zeros that end it, so that the damage falls on something

# The first file of each is the one that is named.
MANIFESTS = {
    "nemo": {
        "m": lines({"audio_filepath": "a.wav", "offset": 0.1, "duration": 0.5, "channel": 0, "text": "one", "x": [1]})
    },
    "nemo files": {
        "m": lines({"feature_file": "a.npy", "text_filepath": "a.txt"}),
        "a.txt": "one",
        "a.npy": npy_bytes(80, 9),
    },
    "paddlespeech": {
        "m": lines({"utt": "a", "feat": "a.wav", "feat_shape": [1, 80], "token_shape": [1, 2], "text": "a"})
    },
    "espnet": {
        "m": json.dumps({"utts": {"a": {"input": [{"feat": "a.ark:2", "shape": [2, 80]}], "output": [{"text": "a"}]}}}),
        "a.ark": b"a \0BFM " + struct.pack("<bibi", 4, 2, 4, 80) + np.ones(160, "<f4").tobytes(),
    },
    "parakeet": {
        "m": lines({"utt_id": "a", "feats": "a.npy", "phones": ["a"], "tones": ["1"], "durations": [2]}),
        "a.npy": npy_bytes(2, 80),
    },
    "cuts": {"m": lines(CUT | {"recording": RECORDING})},
    "cuts with features": {
        "m": lines(CUT | {"features": STORED | {"start": 0, "num_frames": 50}}),
        "a.npy": npy_bytes(50, 80),
    },
    "supervisions": {"supervisions.jsonl": lines(SUPERVISION), "recordings.jsonl": lines(RECORDING)},
    "speechbrain": {"m": json.dumps({"a": {"wav": {"file": "{root}/a.wav", "start": 1, "stop": 900}, "words": "one"}})},
    "speechbrain csv": {"m": "ID,duration,wav,start,stop,wrd\na,1,$root/a.wav,0,900,one\n"},
    "gzip": {"m.gz": gzip.compress(lines({"key": "a", "wav": "a.wav", "txt": "one"}).encode(), mtime=0)},
    "shards": {"m": "a.tar\n", "a.tar": tar_bytes({"a.txt": "one", "a.wav": WAV})[:TAR_SIZE]},
    "webdataset": {"a.tar": tar_bytes({"a.json": '{"id": "a", "text": "one"}', "a.wav": WAV})[:TAR_SIZE]},
    "parquet": {"m": parquet_bytes({"audio": [{"bytes": WAV, "path": "a.wav"}], "text": ["one"], "split": ["test"]})},
    "csv": {"m": 'id;path;start;end;text\n1;a.wav;0,1;0,9;"one; ""two"""\n2;a.wav;0;1;three\n'},
    "common voice": {"m": 'client_id\tpath\tsentence\nx\ta.wav\t"one\n'},
    "fairseq": {"m": "id\taudio\tn_frames\ttgt_text\na\ta.wav:0:32044\t9\tone\n"},
    "wav2vec": {"m.tsv": ".\na.wav\t16000\n", "m.wrd": "one\n"},
    "ljspeech": {"m": "a|One 1.|One one.\n"},
    "vits": {"m": "DUMMY1/a.wav|3|one\n"},
    "kaldi": {"text": "a one\n", "wav.scp": "r sox a.wav -t wav - |\n", "segments": "a r 0 1 0\n", "utt2spk": "a s\n"},
    "librispeech": {"a.trans.txt": "a ONE\n"},
    "timed": {"a.srt": "1\n00:00:00,100 --> 00:00:00,900\none\n"},
    "sidecar": {"a.lab": "0.0 0.5 one\n0.5 0.9 two\n"},
}  # fmt: skip


def damage(content, generator):
    data = content if isinstance(content, bytes) else content.encode()
    for _ in range(generator.choice([1, 1, 2, 4])):
        at, how = generator.randrange(len(data) + 1), generator.randrange(7)
        values = list(re.finditer(rb'"[^"]*"(?!:)|\[[^][]*\]|\{[^{}]*\}|(?<![\w"])[\d.]+', data))
        if how < 3 and values:
            value = generator.choice(values)
            data = data[: value.start()] + generator.choice(VALUES).encode() + data[value.end() :]
        elif how == 3:
            data = data[:at] + data[at + generator.choice([1, 5, len(data)]) :]
        elif how == 4:
            data = data[:at] + generator.randbytes(1) + data[at + 1 :]
        else:
            data = data[:at] + generator.choice(SCRAPS).encode() + data[at:]
    return data


def fuzz(folder, files, read):
    generator = random.Random(0)
    for _ in range(ROUNDS):
        damaged = generator.choice(list(files))
        write_files(folder, files | {damaged: damage(files[damaged], generator)})
        try:
            with contextlib.suppress(HfspeechError):
                read(folder / next(iter(files)))
        except Exception as error:
            error.add_note(f"{damaged}: {(folder / damaged).read_bytes()!r:.600}")
            raise


@pytest.mark.slow
@pytest.mark.parametrize("name", MANIFESTS)
def test_manifests(name, tmp_path):
    write_noise(tmp_path / "a.wav")
    is_stored = {"a.npy", "a.ark"} & MANIFESTS[name].keys()
    extractor = hfspeech.SpeechFeatureExtractor(**{"feature_type": "stored", "feature_size": 80} if is_stored else {})

    def read(path):
        lost = []
        rows = hfspeech.read_manifest(path, on_reject=lost.append)
        rows = hfspeech.add_features(rows, extractor, on_reject=lost.append)
        json.dumps(lost, ensure_ascii=False).encode()
        return rows, lost

    if "a.ark" in MANIFESTS[name]:
        needs("kaldi_native_io")
    rows, lost = read(write_files(tmp_path, MANIFESTS[name]))
    assert lost == []
    assert len(rows)
    assert all(rows["text"])
    fuzz(tmp_path, MANIFESTS[name], read)


VOICE = {
    "espeak": {"voice": "de"},
    "phoneme_map": {"b": ["a"]},
    "phoneme_id_map": {c: [n] for n, c in enumerate("_^$ a")},
}


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        (hfspeech.CharTokenizer, "vocab.txt", "<blank> 0\n<unk> 1\n  2\na 3\n"),
        (hfspeech.WordTokenizer, "vocab.txt", "<unk>\na\n<eos>\n"),
        (hfspeech.PhoneTokenizer, "vocab.txt", "sil\na\n"),
        (hfspeech.EspeakTokenizer, "tokens.txt", "_ 0\n^ 1\n$ 2\n  3\na 4\n"),
        (hfspeech.EspeakTokenizer, "voice.onnx.json", json.dumps(VOICE)),
    ],
)
def test_vocabularies(kind, name, content, tmp_path):
    fuzz(tmp_path, {name: content}, lambda path: kind(path).save_pretrained(tmp_path / "saved"))


@pytest.mark.parametrize("filetype", ["json", "kaldi", "kaldi_binary", "npz", "espnet", "mvn", "npy"])
def test_statistics(filetype, tmp_path):
    hfspeech.Cmvn([1.5, 2], [0.5, 3]).save(tmp_path / "sound", filetype)
    files = {"statistics": (tmp_path / "sound").read_bytes()}
    fuzz(tmp_path, files, lambda path: hfspeech.load_cmvn(path).save(tmp_path / "saved"))


def test_recipes(tmp_path):
    recipe = {"format_version": 1, "unit": "spm", "vocab": "v.txt", "cmvn": "c.json", "tokenizer": "t", "tones": "no"}
    recipe |= {
        "split": {"dev": 0.1},
        "columns": {"text": "a"},
        "normalize": ["lower", {"pattern": "a+", "replace": ""}],
    }
    fuzz(tmp_path, {"recipe.yaml": json.dumps(recipe)}, RecipeFile.read)
