"""`--add`, through its simplest column."""

import datasets
import pytest
from support import cli, column, load, made_records, reasons, write_jsonl

import hfspeech
from hfspeech import HfspeechError

SPEAKERS = ["zoe", "ann", "zoe", None, "bob"]


@pytest.fixture
def manifests(tmp_path):
    train = made_records(tmp_path, 5, speaker=SPEAKERS.__getitem__)
    test = made_records(tmp_path, 2, first=5, speaker=lambda number: ["eve", "ann"][number - 5])
    return {"test": write_jsonl(tmp_path / "b", test), "train": write_jsonl(tmp_path / "a", train)}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")
def test_speaker_id_is_stored_collated_in_the_processor_and_on_the_card(manifests, out):
    hfspeech.prepare(manifests, out, add="speaker_id")
    assert (column(out, "speaker_id"), column(out, "speaker_id", "test")) == ([0, 1, 0, 2], [3, 1])
    assert load(out).features["speaker_id"] == datasets.Value("int32")
    assert reasons(out) == {"utt3": "no_speaker"}
    processor = hfspeech.load_processor(out)
    assert hfspeech.Collator(processor, return_tensors="np")(list(load(out)))["speaker_id"].tolist() == [0, 1, 0, 2]
    processor.save_pretrained(out.parent / "saved")
    assert hfspeech.load_processor(out.parent / "saved")(speaker=["bob", "eve"])["speaker_id"].tolist() == [2, 3]
    with pytest.raises(HfspeechError, match="'nobody' is not among"):
        processor(speaker="nobody")
    assert "<code>speaker_id</code> | The speaker's number" in (out / "README.md").read_text()


def test_the_step_gives_the_same_numbers(manifests):
    splits = datasets.DatasetDict({name: hfspeech.read_manifest(path) for name, path in manifests.items()})
    extractor, lost = hfspeech.SpeechFeatureExtractor(), []
    splits = hfspeech.add_columns(splits, "speaker_id", extractor, on_reject=lost.append)
    assert (list(splits["train"]["speaker_id"]), list(splits["test"]["speaker_id"])) == ([0, 1, 0, 2], [3, 1])
    assert [reject["id"] for reject in lost] == ["utt3"]
    assert extractor.added == {"speaker_id": {"speakers": ["zoe", "ann", "bob", "eve"]}}


@pytest.mark.slow
def test_a_users_column_of_that_name_gives_way_only_when_ours_is_asked_for(tmp_path, out):
    manifest = write_jsonl(tmp_path / "m", made_records(tmp_path, 2, speaker="ann", speaker_id="A-17"))
    hfspeech.prepare(manifest, out, keep_columns="speaker_id")
    assert "speaker_id" not in hfspeech.Collator(hfspeech.load_processor(out), return_tensors="np")(list(load(out)))
    hfspeech.prepare(manifest, out, keep_columns="speaker_id", add="speaker_id", overwrite=True)
    assert (column(out, "speaker_id"), column(out, "manifest_speaker_id")) == ([0, 0], ["A-17", "A-17"])


def test_an_unknown_column_is_refused_with_the_known_ones(manifests, out):
    shown = cli("prepare", manifests["train"], "--out", out, "--add", "mood")
    assert (shown.status, "speaker_id" in shown.stderr) == (2, True)
