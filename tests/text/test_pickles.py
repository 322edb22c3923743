"""What each release pickled, as a `map` cache or a training checkpoint does, opens and gives the same ids."""

import json
import pickle

import numpy as np
import pytest
from support import ROOT, needs, noise

import hfspeech

STORED = ROOT / "tests" / "stored"
pytestmark = pytest.mark.parametrize("folder", sorted((STORED / "pickles").iterdir()), ids=lambda path: path.name)


@pytest.mark.parametrize("unit", ["char", "word", "spm", "phone", "espeak"])
def test_a_pickled_tokenizer_keeps_its_ids(folder, unit):
    if unit == "espeak":
        needs("piper_phonemize")
    text, ids = json.loads((folder / "ids.json").read_text())[unit]
    assert pickle.loads((folder / f"{unit}.pickle").read_bytes())(text)["input_ids"] == ids


@pytest.mark.slow
def test_a_pickled_processor_gives_what_its_corpus_does(folder):
    pickled, saved = (
        pickle.loads((folder / "processor.pickle").read_bytes()),
        hfspeech.load_processor(STORED / "1/corpus"),
    )
    ours, theirs = (processor(audio=noise(1, 8000), sampling_rate=8000, text="Red") for processor in (pickled, saved))
    assert ours["labels"] == theirs["labels"]
    np.testing.assert_array_equal(ours["input_features"], theirs["input_features"])
