import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, cli, column, contents, load, made_records, reasons, sample_records, write_jsonl

import hfspeech

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")


@pytest.fixture
def old(tmp_path, out):
    train = made_records(tmp_path / "old", 4, speaker="ann", votes=1)
    test = made_records(tmp_path / "old", 1, first=4, speaker="eve", text="a b c", votes=1)
    manifests = {"train": write_jsonl(tmp_path / "a", train), "test": write_jsonl(tmp_path / "t", test)}
    hfspeech.prepare(manifests, out, keep_columns="votes", add="speaker_id", num_mel_bins=8)
    return contents(out)


def new(tmp_path, count=2, first=10, name="new.jsonl", **fields):
    return write_jsonl(tmp_path / name, made_records(tmp_path / "new", count, first=first, seed=1, **fields))


RECIPES = [
    {},
    {"cmvn": "utterance", "unit": "word", "dtype": "float16"},
    {"speed_perturb": "0.9,1.0", "max_duration": 0.45, "normalize": "upper", "level": "rms:-20"},
    {"features": "none"},
]


@pytest.mark.slow
@settings(max_examples=6)
@given(st.integers(3, 6), st.integers(1, 4), st.sampled_from(RECIPES), st.sampled_from(["train", "dev"]))
def test_appending_gives_the_rows_of_both_inputs_prepared_together(tmp_path_factory, first, second, options, split):
    folder = tmp_path_factory.mktemp("both")
    a = write_jsonl(folder / "a", made_records(folder, first, speaker=str))
    b = write_jsonl(folder / "b", [*made_records(folder, second, first=8, speaker="0"), {"audio_filepath": "gone.wav"}])
    grown, together = folder / "grown", folder / "together"
    hfspeech.prepare(a, grown, **options)
    statistics = shutil.copy(grown / "cmvn.json", folder) if (grown / "cmvn.json").exists() else None
    both = {"train": [a, b]} if split == "train" else {"train": a, "dev": b}
    expected = hfspeech.prepare(both, together, config=grown / "recipe.yaml", tokenizer=grown, cmvn=statistics)
    summary = hfspeech.prepare({split: b}, grown, append=True)
    for name, figures in expected["splits"].items():
        assert [column(grown, key, name) for key in summary["columns"]] == [
            column(together, key, name) for key in expected["columns"]
        ]
        assert summary["splits"][name] == figures | {"hours": pytest.approx(figures["hours"])}
    assert reasons(grown) == reasons(together)


@pytest.mark.slow
def test_old_files_keep_their_bytes_and_the_sources_may_be_gone(old, tmp_path, out):
    shutil.rmtree(tmp_path / "old")
    assert len(load(out)) == 4
    shown = cli("prepare", new(tmp_path, speaker="bob"), "--out", out, "--append")
    assert (shown.status, "Warning" in shown.stderr) == (0, False)
    changed = {name for name, data in contents(out).items() if old.get(name) != data}
    rewritten = {"README.md", "summary.json", "report.html", "durations.png", "processor_config.json"}
    assert changed == {"data/train/00001.parquet", "index/train/00001.arrow", *rewritten}
    rows = load(out)
    assert (list(rows["speaker_id"]), list(rows["votes"])) == ([0] * 4 + [2] * 2, [1] * 4 + [None] * 2)
    assert hfspeech.load_processor(out)(speaker="bob")["speaker_id"].tolist() == [2]
    assert "<code>train</code> | 6 |" in (out / "README.md").read_text()
    assert "It keeps 7 rows" in (out / "report.html").read_text()


@pytest.mark.slow
def test_the_same_input_again_does_no_work(old, tmp_path, out):
    manifest = new(tmp_path, speaker="bob")
    cli("prepare", manifest, "--out", out, "--append")
    once = contents(out)
    first_command = [tmp_path / "a", f"test={tmp_path / 't'}", "--config", out / "recipe.yaml"]
    for arguments in ([manifest, "--append"], [tmp_path / "a", "--append"], first_command):
        shown = cli("prepare", *arguments, "--out", out)
        assert (shown.status, "Decoding" in shown.stderr, contents(out)) == (0, False, once)


@pytest.mark.slow
def test_other_audio_under_a_known_id_goes_under_the_inputs_name_and_stays_there(old, tmp_path, out):
    clashing = new(tmp_path, 2, first=3, speaker="ann", text="cab")
    for count in (2, 2, 3):  # again, and then grown
        if count == 3:
            write_jsonl(clashing, [*clashing.read_text().splitlines(), *new(tmp_path, 1, name="c", speaker="x").open()])
        assert cli("prepare", clashing, "--out", out, "--append").status == 0
        assert column(out, "id")[4:] == ["new/utt3", "new/utt4", "new/utt10"][:count]
    assert column(out, "speaker")[4] == "new/ann"
    assert reasons(out) == {}
    assert "corpus" not in load(out).column_names


def appended(out, *inputs):
    return hfspeech.prepare(out=out, inputs=list(inputs), append=True)


@pytest.mark.slow
def test_no_old_row_is_stored_again_however_the_inputs_are_named(tmp_path):
    a, b = ({"path": write_jsonl(tmp_path / n, made_records(tmp_path / f"{n}-", 2, seed=ord(n)))} for n in "ab")
    for number, (first, then, ids) in enumerate(
        [
            ([a | {"name": "a"}], [a | {"name": "a"}, b | {"name": "b"}], ["utt0", "utt1", "b/utt0", "b/utt1"]),
            ([a], [a | {"name": "x"}], ["utt0", "utt1"]),
            ([a, b], [a], ["a/utt0", "a/utt1", "b/utt0", "b/utt1"]),
        ]
    ):
        hfspeech.prepare(out=tmp_path / str(number), inputs=first)
        appended(tmp_path / str(number), *then)
        assert column(tmp_path / str(number), "id") == ids
    write_jsonl(a["path"], made_records(tmp_path / "a-", 3, seed=ord("a")))
    appended(tmp_path / "2", a)
    assert column(tmp_path / "2", "id")[4:] == ["a/utt2"]


@pytest.mark.slow
def test_other_recordings_of_the_same_script_are_not_taken_for_the_corpus_own(tmp_path, out):
    hfspeech.prepare(write_jsonl(tmp_path / "a", made_records(tmp_path, 2)), out)
    appended(out, {"path": new(tmp_path, 2, first=0), "name": "b"})
    assert column(out, "id") == ["utt0", "utt1", "b/utt0", "b/utt1"]


def test_stored_features_of_another_width_are_refused(tmp_path, out):
    for width in (4, 8):
        np.save(tmp_path / f"{width}.npy", np.ones((30, width), np.float32))
        write_jsonl(tmp_path / str(width), [{"id": width, "audio": f"{width}.npy", "text": "a"}])
    hfspeech.prepare(tmp_path / "4", out, cmvn="none")
    assert "have 8 columns, and the corpus's 4" in cli("prepare", tmp_path / "8", "--out", out, "--append").stderr


@pytest.mark.slow
def test_whispers_new_rows_never_take_the_old_rows_language(hub_model, tmp_path, out):
    german = {"path": write_jsonl(tmp_path / "a", made_records(tmp_path, 1)), "language": "de"}
    hfspeech.prepare(out=out, inputs=[german], model=hub_model("openai/whisper-tiny"))
    assert "must name each row's language" in cli("prepare", new(tmp_path, 1), "--out", out, "--append").stderr
    assert "one of several" in cli("prepare", new(tmp_path, 1), "--out", out, "--append", "--language", "fr").stderr
    tokenizer = hfspeech.load_processor(out).tokenizer
    assert [tokenizer.convert_ids_to_tokens(labels[1]) for labels in column(out, "labels")] == ["<|de|>", "<|fr|>"]


@pytest.mark.slow
def test_new_rows_that_share_a_speaker_or_sentence_with_the_test_set_are_reported(old, tmp_path, out):
    shown = cli("prepare", new(tmp_path, 1, speaker="eve", text="a b  c"), "--out", out, "--append")
    assert all(f"share a {what} with a held-out" in shown.stderr for what in ("speaker", "sentence"))


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["char", "word"])
def test_extending_the_vocabulary_keeps_every_old_id(unit, tmp_path, out):
    hfspeech.prepare(write_jsonl(tmp_path / "a", made_records(tmp_path, 3)), out, unit=unit)
    before, manifest = hfspeech.load_processor(out).tokenizer, new(tmp_path, text="clip é z")
    shown = cli("prepare", manifest, "--out", out, "--append")
    assert (shown.status, "--extend-vocab" in shown.stderr) == (1, True)
    shown = cli("prepare", manifest, "--out", out, "--append", "--extend-vocab")
    assert f"resize_token_embeddings({len(before) + 2})" in shown.stderr
    after = hfspeech.load_processor(out).tokenizer
    assert (after.vocab_list, after.cmvn) == ([*before.vocab_list, "z", "é"], before.cmvn)
    assert after.batch_decode(column(out, "labels")) == column(out, "text")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("built_with", "flags", "message"),
    [
        ({"cmvn": "speaker"}, [], "--cmvn speaker"),
        ({}, ["--drop", "silnet"], "does not know 'silnet'"),
        ({"where": "votes > 0"}, ["--where", "consent = yes"], "no field 'consent'"),
        ({}, ["--split", "dev=0.5"], "Leave out --split"),
        ({}, ["--add", "speaker_id"], "Leave out --add"),
        ({}, ["--num-mel-bins", "40"], "Leave out --num-mel-bins"),
        ({}, ["--overwrite"], "Leave one out"),
        ({"unit": "spm"}, ["--extend-vocab"], "SpmTokenizer"),
        ({"keep_columns": "votes"}, [], "cannot hold"),
    ],
)
def test_what_cannot_be_guaranteed_is_refused(built_with, flags, message, tmp_path, out):
    hfspeech.prepare(write_jsonl(tmp_path / "a", made_records(tmp_path, 3, speaker="a", votes=1)), out, **built_with)
    before = contents(out)
    shown = cli("prepare", new(tmp_path, speaker="a", votes="many"), "--out", out, "--append", *flags)
    assert (shown.status, message in shown.stderr, contents(out)) == (2, True, before)


def test_a_released_corpus_grows(tmp_path, out):
    shutil.copytree(ROOT / "tests/stored/1/corpus", out)
    before = contents(out)
    assert cli("prepare", write_jsonl(tmp_path / "t", sample_records("test")), "--out", out, "--append").status == 0
    assert contents(out) == before  # those are the rows that it was built from
    record = next(record for record in sample_records("test") if record["id"] in column(out, "id"))
    hfspeech.prepare({"test": write_jsonl(tmp_path / "m", [record | {"id": "again"}])}, out, append=True)
    twin = column(out, "id").index(record["id"])
    assert column(out, "labels", "test")[0] == column(out, "labels")[twin]
    np.testing.assert_allclose(load(out, "test")[0]["input_features"], load(out)[twin]["input_features"], atol=1e-3)
    assert json.loads((out / "summary.json").read_text())["format_version"] == 2


def test_new_phones_get_the_next_free_ids(tmp_path, out):
    hfspeech.prepare(write_jsonl(tmp_path / "a", made_records(tmp_path, 2, text="n i3")), out, tones=True)
    hfspeech.prepare(new(tmp_path, 1, text="n a1"), out, append=True, extend_vocab=True)
    assert hfspeech.load_processor(out).tokenizer.vocab_list == ["<pad>", "<unk>", "i", "n", "a"]
    assert column(out, "phone_ids") == [[3, 2], [3, 2], [3, 4]]


@pytest.mark.slow
def test_a_language_that_the_corpus_cannot_record_is_warned_of(tmp_path, out):
    hfspeech.prepare(write_jsonl(tmp_path / "a", made_records(tmp_path, 2)), out)
    assert "`language` column" not in cli("prepare", new(tmp_path), "--out", out, "--append").stderr
    french = new(tmp_path, first=20, name="french.jsonl")
    assert "new rows are in fr" in cli("prepare", french, "--out", out, "--append", "--language", "fr").stderr
