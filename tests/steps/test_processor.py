import json
import shutil

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from support import SAMPLE, contents, load, noise
from transformers import AutoFeatureExtractor, AutoProcessor

import hfspeech
from hfspeech import HfspeechError


@pytest.mark.slow
@pytest.mark.parametrize(
    ("manifest", "options"),
    [
        ("librispeech/test-other", {"unit": "spm", "normalize": "lower"}),
        ("fsdd/train.jsonl", {"level": "rms:-25"}),
        ("fsdd/test.jsonl", {"features": "mfcc", "sampling_rate": 8000, "cmvn": "utterance"}),
    ],
)
def test_the_processor_gives_every_stored_row_from_its_source(corpora, manifest, options, out):
    hfspeech.prepare(corpora / manifest, out, **options)
    processor = AutoProcessor.from_pretrained(out)
    for source, stored in zip(hfspeech.read_manifest(corpora / manifest), load(out), strict=True):
        samples, rate = soundfile.read(source["audio_path"])
        found = processor(audio=samples, sampling_rate=rate, text=source["text"])
        assert found["labels"] == stored["labels"]
        assert_allclose(found["input_features"][0], stored["input_features"], atol=1e-5, rtol=0)


def test_saving_the_processor_writes_what_prepare_wrote(sample_corpus, tmp_path):
    processor = hfspeech.load_processor(sample_corpus)
    processor.save_pretrained(tmp_path)
    saved = contents(tmp_path)
    assert set(saved) == {"processor_config.json", "tokenizer_config.json", "tokenizer.json", "vocab.txt", "cmvn.json"}
    assert saved == {name: contents(sample_corpus)[name] for name in saved}
    assert AutoFeatureExtractor.from_pretrained(tmp_path).cmvn == processor.tokenizer.cmvn
    assert processor.tokenizer.group_tokens is False


def test_a_batch_of_tensors_pads_labels_with_minus_100(sample_corpus):
    batch = hfspeech.load_processor(sample_corpus)(
        audio=[noise(1), noise(0.5)], sampling_rate=16000, text=["abc", "a"], return_tensors="np"
    )
    assert set(batch) == {"input_features", "attention_mask", "labels"}
    assert (batch["labels"] == -100).tolist() == [[False] * 3, [False, True, True]]


def edit(path, change):
    config = json.loads(path.read_text())
    change(config)
    path.write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: hfspeech.Cmvn(np.zeros(80), np.ones(80)).save(folder / "cmvn.json"), "cmvn.json"),
        (lambda folder: hfspeech.Cmvn(np.zeros(40), np.ones(40)).save(folder / "cmvn.json"), "40 columns"),
        (lambda folder: hfspeech.SpeechFeatureExtractor(sampling_rate=8000).save_pretrained(folder), "sampling_rate"),
        (
            lambda folder: edit(
                folder / "processor_config.json", lambda c: c["feature_extractor"].update(num_mel_bins=40)
            ),
            "num_mel_bins",
        ),
        (
            lambda folder: edit(
                folder / "processor_config.json", lambda c: c["feature_extractor"].update(format_version=2)
            ),
            "version 2",
        ),
        (lambda folder: (folder / "processor_config.json").unlink(), "no hfspeech processor"),
    ],
)
def test_parts_that_disagree_are_refused_by_name(sample_corpus, out, damage, message):
    damage(shutil.copytree(sample_corpus, out))
    with pytest.raises(HfspeechError, match=message):
        hfspeech.load_processor(out)


def test_the_card_says_when_tokenizer_json_is_left_out(tmp_path, out):
    whole = hfspeech.SpmTokenizer.train(hfspeech.read_manifest(SAMPLE / "train.jsonl"))
    hfspeech.SpmTokenizer([token for token in whole.vocab_list if token != "z"], whole._model_bytes).save_pretrained(
        tmp_path / "t"
    )
    hfspeech.prepare(SAMPLE, out, vocab=tmp_path / "t/vocab.txt", spm_model=tmp_path / "t/spm.model")
    assert not (out / "tokenizer.json").exists()
    assert "`tokenizer.json` is left out" in (out / "README.md").read_text()
