"""`evaluate`, against jiwer and a plain loop."""

import json
import re

import datasets
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import SAMPLE, cli, needs, sample_records, write_jsonl

import hfspeech
from hfspeech import HfspeechError
from hfspeech.checking.listen import compare
from hfspeech.errors import HfspeechWarning
from hfspeech.evaluating import hearing
from hfspeech.evaluating.scores import Errors, Scored, score, summed
from hfspeech.models.listener import Hearing
from hfspeech.text import comparing

SENTENCES = st.lists(st.sampled_from(["a", "cat", "sat", "mat", "the"]), max_size=6).map(" ".join)


@given(st.lists(st.tuples(SENTENCES.filter(bool), SENTENCES), min_size=1, max_size=8))
def test_the_rates_are_jiwers(pairs):
    jiwer = needs("jiwer", "scipy")
    figures = summed([score(f"{text.title()}.", heard, "en") for text, heard in pairs], [None] * len(pairs))
    texts, heard = map(list, zip(*pairs, strict=True))
    assert (figures["wer"], figures["cer"]) == pytest.approx((jiwer.wer(texts, heard), jiwer.cer(texts, heard)))
    assert figures["exact_wer"] == pytest.approx(jiwer.wer([f"{text.title()}." for text in texts], heard))


@pytest.mark.parametrize(
    ("text", "heard", "language", "wrong"),
    [
        ("In 1455, [noise] it cost $5.", "IN FOURTEEN FIFTY FIVE IT COST FIVE DOLLARS", "en", 0),
        ("one thousand four hundred fifty-five", "1455", "en", 0),
        ("It was 21.", "It was 22.", "en", 1),
        ("einundzwanzig Tage", "21 Tage", "de", 0),
        ("我 用 iphone", "我用iphone", "zh", 0),
        ("Işık don't", "ışık don’t", "tr", 0),
        ("(412) 268-4142", "412 268-4142", "en", 0),
        ("4122684142", "412 268-4142", "en", 0),
        ("2 6 8 4 6 9 4", "2-6-8-4-6-9-4.", "en", 0),
        ("two six eight four six nine four", "2-6-8-4-6-9-4.", "en", 0),
        ("four oh two, two sixty-eight, forty-one forty-two", "402-268-4142", "en", 0),
        ("$25 or 1,000,000", "25 dollars or 1 million", "en", 0),
        ("사과 5개", "사과 오개", "ko", 0),
        ("(laughs) It grows (or so they say).", "it grows or so they say (Applause)", "en", 0),
        ("268-4694", "2684694", None, 0),
        ("two six eight four six nine four", "2-6-8-4-6-9-5.", "en", 1),
        ("412-268-4142", "4122684143", "en", 1),
    ],
)
def test_both_sides_are_normalised_alike(text, heard, language, wrong):
    needs("jiwer")
    assert score(text, heard, language).errors["wer"].wrong == wrong


LANGUAGES = st.sampled_from([None, "en", "de", "fr", "ru", "tr", "hi", "ko", "zh", "xh"])
MARKS = st.sampled_from([" ", "-", "–", ", ", ". ", " - ", ") ", " (", "/", ": ", "? ", ' "'])


@given(st.lists(st.tuples(st.from_regex("[0-9]{1,5}|cat|the", fullmatch=True), MARKS, MARKS), max_size=6), LANGUAGES)
def test_punctuation_alone_is_never_an_error(words, language):
    needs("jiwer")
    text, heard = ("".join(word[0] + word[side] for word in words) for side in (1, 2))
    assert score(text, heard, language).errors["cer"].wrong == 0


@given(st.lists(st.integers(0, 10**7), min_size=2, max_size=2, unique=True), LANGUAGES)
def test_another_number_is_always_an_error(numbers, language):
    needs("jiwer")
    assert score(*map(str, numbers), language).errors["wer"].wrong


@pytest.mark.parametrize(
    "pair",
    [
        "1.5 15",
        "3.141 3141",
        "1/2 12",
        "-5 5",
        "$1.50 150",
        "5% 5",
        "0226 226",
        ".5 5",
        "1.500 1,500",
        "3.5 3-5",
        "3.5 3/5",
    ],
)
def test_a_mark_that_makes_another_number_is_an_error(pair):
    needs("jiwer")
    assert score(*pair.split(), "en").errors["wer"].wrong


def test_a_long_text_is_searched_only_around_its_numbers(monkeypatch):
    needs("jiwer")
    searched, search = [], comparing._closest
    monkeypatch.setattr(
        comparing, "_closest", lambda *texts: searched.append(sum(len(ways[0]) for ways in texts[0])) or search(*texts)
    )
    words = [one + other for one in "bcdfghjklm" for other in "aeiounpqrs"]
    text, heard = (
        " ".join([*words[:30], one, *words[30:70], other, *words[70:], "and so on " * 40])
        for one, other in (("268-4694", "cat"), ("two six eight four six nine four", "dog"))
    )
    assert score(text, heard, "en").errors["wer"].wrong == 1
    assert searched and max(searched) < len(text) / 2


@pytest.mark.parametrize("heard", ["ONE FIVE TWO ONE THREE", "ONE FIVE TWO ONE FOUR"])
def test_listening_counts_the_same_errors(heard):
    needs("jiwer")
    rate = compare("152-13", Hearing(heard, None, None), "en").error_rate
    assert rate == score("152-13", heard, "en").errors["cer"].rate < 0.3


@pytest.mark.parametrize(("heard", "most"), [("a dog", 1), ("a dog ran off far", 2)])
def test_the_interval_of_few_rows_passes_100_percent_only_as_far_as_a_row_does(heard, most):
    needs("jiwer", "scipy")
    rows = [score("a cat", each, "en") for each in ("a cat", heard)]
    assert summed(rows, [None, None])["wer_interval"] == [0, most]


@pytest.mark.slow
@pytest.mark.parametrize("rows_each", [1, 10])
def test_the_interval_holds_the_true_rate_about_95_times_in_100(rows_each):
    needs("scipy")
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        rates = np.repeat(random.uniform(0.02, 0.18, 20), rows_each)  # each speaker has their own
        rows = [
            Scored("a", "a", dict.fromkeys(("wer", "cer", "exact_wer", "exact_cer"), Errors(n, 30)))
            for n in random.binomial(30, rates)
        ]
        low, high = summed(rows, [str(n // rows_each) for n in range(len(rows))])["wer_interval"]
        held += low <= 0.1 <= high
    assert 0.92 <= held / 400 <= 0.98


@pytest.fixture
def model(tmp_path, monkeypatch):
    """It says what `replies` has for the clip's file, once."""
    needs("torch", "jiwer", "scipy")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text('{"model_type": "whisper"}')
    replies = {}
    files = {soundfile.info(path).frames: str(path) for path in (SAMPLE / "audio").iterdir()}

    def transcripts(_, clips, language):
        return [replies.pop(files[len(clip.samples)]) for clip in clips]

    monkeypatch.setattr(hearing.Hearing, "_transcripts", transcripts)
    return tmp_path / "model", replies


@pytest.mark.slow
def test_groups_unscored_rows_the_report_and_a_second_look(model, tmp_path):
    folder, replies = model
    clips = [row["audio_filepath"] for row in sample_records()]
    english = [
        {"audio": clips[n], "text": text, "speaker": "ab"[n % 2]}
        for n, text in enumerate(["One two.", "<b>Three</b> & four five six", "Seven"])
    ]
    english += [{"audio": "lost.wav", "text": "Lost"}, {"audio": clips[4], "text": "[noise]"}]
    inputs = [
        f"test={write_jsonl(tmp_path / 'en.jsonl', english)}",
        f"test={write_jsonl(tmp_path / 'zh.jsonl', [{'audio': clips[5], 'text': '我们走吧。', 'language': 'zh'}])}",
    ]
    replies |= {clips[0]: "one two", clips[1]: "three four fine", clips[2]: None, clips[5]: "我门 走吧"}
    command = "evaluate", *inputs, "--model", folder, "--language", "en"
    first = cli(*command, "--json", "--report", tmp_path / "report.html")
    result = json.loads(first.stdout)
    by = result["splits"]["test"]["by"]
    assert {name: own["wer"] for name, own in by["speaker"].items()} == {"a": 1 / 3, "b": 3 / 5}
    assert (by["language"]["zh"]["lead"], by["language"]["zh"]["cer"], len(by["input"])) == ("cer", 1 / 4, 2)
    assert result["rows"][1]["differences"] == [["five six", "fine"]]
    assert [row["reason"] for row in result["unscored"]] == ["missing_audio", "empty_text"]
    assert "did not come to an end on 1 row" in first.stderr

    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<audio") == 3
    assert "<b>" not in page
    assert page.index(">Seven<") < page.index("four ")
    assert "language zh 1 - - 25.0%" in " ".join(cli(*command).stdout.split())  # with no reply left

    (folder / "model.safetensors").write_text("other weights")
    replies |= dict.fromkeys(clips, "x")
    assert json.loads(cli(*command, "--json").stdout)["rows"][0]["heard"] == "x"


@pytest.mark.slow
def test_of_a_corpus_only_the_held_out_splits_are_scored(model, sample_corpus, out):
    folder, replies = model
    hfspeech.prepare(SAMPLE, out, features="none")
    replies |= {row["audio_filepath"]: row["text"] for row in sample_records("test")}
    result = hfspeech.evaluate(out, folder)
    assert {name: (split["rows"], split["exact_wer"]) for name, split in result["splits"].items()} == {"test": (4, 0)}
    assert result["splits"]["test"]["wer_interval"][1] > 0
    with pytest.raises(HfspeechError, match="holds no audio"):
        hfspeech.evaluate(sample_corpus, folder)


@pytest.mark.slow
def test_a_real_model_scores_as_in_a_plain_loop(hub_model):
    jiwer = needs("jiwer", "torch", "scipy")
    from transformers import pipeline

    name, rows = hub_model("facebook/wav2vec2-base-960h"), sample_records("test")
    recognise = pipeline("automatic-speech-recognition", name)
    heard = [recognise(soundfile.read(row["audio_filepath"], dtype="float32")[0])["text"] for row in rows]
    result = hfspeech.evaluate(SAMPLE / "test.jsonl", name)
    assert [row["heard"] for row in result["rows"]] == heard
    (figures,) = result["splits"].values()
    assert figures["wer"] == pytest.approx(
        jiwer.wer([row["text"].upper().strip(".?").replace(",", "") for row in rows], heard)
    )


@pytest.mark.slow
def test_rows_that_share_batches_are_heard_as_alone_and_stay_in_order(hub_model, tmp_path, monkeypatch):
    needs("jiwer", "torch", "scipy")
    from transformers import pipeline

    monkeypatch.setattr("hfspeech.evaluating.evaluate._SECONDS_AT_ONCE", 11)
    name, rows = hub_model("openai/whisper-tiny"), sample_records()[:7]
    languages = ["en", "en", "yue", "en", "en", "de", "en"]
    manifest = write_jsonl(
        tmp_path / "test.jsonl", [row | {"language": code} for row, code in zip(rows, languages, strict=True)]
    )
    with pytest.warns(HfspeechWarning, match="Not scored: 1 row with unknown_token"):
        result = hfspeech.evaluate(manifest, name)
    recognise = pipeline("automatic-speech-recognition", name)
    alone = [
        recognise(soundfile.read(row["audio_filepath"])[0], generate_kwargs={"language": code, "num_beams": 1})["text"]
        for row, code in zip(rows, languages, strict=True)
        if code != "yue"
    ]
    assert [row["heard"] for row in result["rows"]] == [text.strip() for text in alone]
    assert not result["int8"]


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_only_int8_rounds_the_model(int8, hub_model, monkeypatch):
    needs("torch")
    monkeypatch.setattr("hfspeech.models.eight_bits.is_faster", lambda _: True)
    with hearing.Hearing(hub_model("openai/whisper-tiny"), "cpu", None, int8=int8) as heard:
        assert any("forward" in vars(layer) for layer in heard._loaded[1].modules()) == int8


@pytest.mark.slow
def test_int8_is_told_and_remembered_apart_or_else_ignored_aloud(model, tmp_path, monkeypatch):
    (folder, replies), row = model, sample_records()[0]
    command = "evaluate", write_jsonl(tmp_path / "test.jsonl", [row]), "--model", folder
    monkeypatch.setattr("hfspeech.models.eight_bits.is_faster", lambda _: True)
    replies[row["audio_filepath"]] = "rounded"
    assert re.search("ran in 8 bits.*heard: rounded", cli(*command, "--int8").stdout, re.DOTALL)
    replies[row["audio_filepath"]] = "its own"
    assert "heard: its own" in cli(*command).stdout
    monkeypatch.setattr("hfspeech.models.eight_bits.is_faster", lambda _: False)
    ignored = cli(*command, "--int8")
    assert "--int8 is ignored" in ignored.stderr
    assert "heard: its own" in ignored.stdout
    assert "8 bits" not in ignored.stdout


@pytest.mark.slow
def test_transcribe_says_when_it_has_nothing_to_do():
    rows = datasets.Dataset.from_dict({"audio_path": ["a.wav"], "text": ["Said."]})
    with pytest.warns(HfspeechWarning, match="none is transcribed.*evaluate"):
        hfspeech.transcribe(rows, "a/model")
