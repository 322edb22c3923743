"""What each format version stored must open, whole. Never rewrite a folder in stored/: add one for a new version."""

import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from support import ROOT, SAMPLE, column, load, made_records, rejects, sample_records, stored_audio, write_jsonl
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


def test_a_corpus_of_version_1_keeps_its_text_rules(tmp_path, out):
    shutil.copytree(STORED / "1" / "corpus", out)
    text = column(out, "text")[0]
    texts = [f"{text} {text}", f"{text} {text}\u200b", f"{text}\u200b"]  # today's rules would take that space out
    records = made_records(tmp_path, 3, text=lambda n: texts[n].upper())
    inputs = {"train": write_jsonl(tmp_path / "a", records[:2]), "test": write_jsonl(tmp_path / "b", records[2:])}
    hfspeech.prepare(inputs, out, append=True, normalize=hfspeech.load_processor(out).text_rules, workers=1)
    assert column(out, "text")[-1] == texts[0]
    assert (rejects(out)[-1]["id"], rejects(out)[-1]["reason"]) == ("utt1", "unknown_token")
    assert column(out, "text", "test")[-1] == texts[2]


@pytest.mark.slow
def test_a_corpus_that_does_not_say_otherwise_keeps_clipping_and_whispers_labels_without_a_space(
    hub_model, tmp_path, out
):
    first, second = (write_jsonl(tmp_path / f"{n}.jsonl", [sample_records()[n]]) for n in range(2))
    hfspeech.prepare(first, out, model=hub_model("openai/whisper-tiny"), language="en", level="rms:-6", workers=1)
    for name, key in (("tokenizer_config.json", "leading_space"), ("processor_config.json", "clips_peaks")):
        text, count = re.subn(rf'\n *"{key}": \w+,', "", (out / name).read_text("utf-8"))  # as 0.1.0 wrote them
        assert count == 1
        (out / name).write_text(text, "utf-8")
    with pytest.warns(UserWarning, match="may clip, and its labels lack the space"):
        hfspeech.prepare(second, out, append=True, workers=1)
    hfspeech.load_processor(out).save_pretrained(tmp_path / "again")

    row, source = load(out)[1], soundfile.read(sample_records()[1]["audio_filepath"])[0]
    assert np.mean(np.abs(stored_audio(row)[0]) > 0.999) > 0.01
    for processor in map(hfspeech.load_processor, (out, tmp_path / "again")):
        inputs = processor(audio=source, sampling_rate=16000, text=row["text"])
        assert processor.tokenizer.decode(row["labels"], skip_special_tokens=True) == row["text"]
        assert inputs["labels"] == row["labels"]
        np.testing.assert_allclose(inputs["input_features"][0], stored_audio(row)[0], atol=1e-4)
