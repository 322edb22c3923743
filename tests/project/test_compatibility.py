"""What each format version stored must open, whole. Never rewrite a folder in stored/: add one for a new version."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from support import ROOT, SAMPLE, load, stored_audio
from transformers import AutoTokenizer

import hfspeech
from hfspeech.version import CORPUS_FORMAT, FEATURIZER_FORMAT

each_corpus = pytest.mark.parametrize("version", range(1, CORPUS_FORMAT + 1))
STORED = ROOT / "tests" / "stored"


@each_corpus
def test_the_processor_still_gives_the_stored_rows(version):
    corpus = STORED / str(version) / "corpus"
    processor, rows = hfspeech.load_processor(corpus), load(corpus)
    assert len(rows) == 2
    assert hfspeech.load_cmvn(corpus / "cmvn.json") == processor.tokenizer.cmvn
    for row in rows:
        waveform, rate = soundfile.read(SAMPLE / "audio" / f"{row['id']}.flac")
        inputs = processor(audio=waveform, sampling_rate=rate, text=row["text"].upper())
        assert inputs["labels"] == row["labels"]
        np.testing.assert_allclose(np.squeeze(inputs["input_features"]), row["input_features"], atol=1e-3)
        assert len(stored_audio(row)[0]) == pytest.approx(row["duration"] * 8000, abs=1)


@each_corpus
def test_the_recipe_repeats_and_the_corpus_exports(version, tmp_path, out):
    corpus = STORED / str(version) / "corpus"
    hfspeech.prepare(
        SAMPLE / "test.jsonl", out, config=corpus / "recipe.yaml", tokenizer=corpus, cmvn=corpus / "cmvn.json"
    )
    for old, new in zip(load(corpus), load(out), strict=True):
        assert (old["id"], old["text"], old["labels"]) == (new["id"], new["text"], new["labels"])
        np.testing.assert_allclose(old["input_features"], new["input_features"], atol=1e-3)
    hfspeech.export(corpus, "nemo", tmp_path / "nemo")
    assert list(hfspeech.read_manifest(tmp_path / "nemo" / "train.jsonl")["text"]) == list(load(corpus)["text"])


@pytest.mark.parametrize("version", range(1, FEATURIZER_FORMAT + 1))
def test_tokenizers_keep_their_ids(version):
    folder = STORED / str(version)
    for name, (tokens, ids) in json.loads((folder / "ids.json").read_text("utf-8")).items():
        tokenizer = AutoTokenizer.from_pretrained(folder / name)
        assert type(tokenizer) is getattr(hfspeech, name)
        assert tokenizer.convert_tokens_to_ids(tokens) == ids


@each_corpus
def test_a_corpus_says_which_version_built_it_and_takes_an_append(version, out):
    summary = json.loads((shutil.copytree(STORED / str(version) / "corpus", out) / "summary.json").read_text())
    (out / "summary.json").write_text(json.dumps(summary | {"version": "0.0.9"}))
    with pytest.raises(hfspeech.HfspeechError, match=r"hfspeech 0\.0\.9 built\. Pass --overwrite"):
        hfspeech.prepare(SAMPLE / "test.jsonl", out)
    grown = hfspeech.prepare(SAMPLE / "train.jsonl", out, append=True)
    assert grown["splits"]["train"]["written"] > 2
    assert (grown["format_version"], grown["settings"]["sampling_rate"]) == (CORPUS_FORMAT, 8000)
