"""Of the rows that were left out, only their counts reach the Hub. Nor does a local path."""

import json
import re
import shutil

import pyarrow as pa
import pytest
import yaml
from support import ROOT, contents, made_records, write_jsonl

import hfspeech
from hfspeech import tables
from hfspeech.stored.corpus import StoredCorpus

NAME = "me/corpus"
SELECTED = ROOT / "tests/stored/selected-0.1.0"
SECRETS = ("withdrawn", "unheard", "rambling", "unwilling", "doubtful", "piped", "example.org", "alice")


@pytest.fixture
def selected(tmp_path, out):
    """A corpus that lost a row in each way. All that is theirs holds one of `SECRETS`."""
    home = tmp_path / "home" / "alice" / "calls"
    records = made_records(home, 12, email="carol@example.com")
    for record, name in zip(records, SECRETS[:6], strict=False):
        record |= {"id": f"{name}-id", "text": f"{name} words"}
    records[1]["audio_filepath"] = str(home / "unheard.wav")
    records[2]["text"] *= 20
    records[3]["email"], records[4]["email"] = "ann@example.org", "bob@example.org"
    records[5]["audio_filepath"] = f"sox {home}/piped.wav -t wav - |"
    records[7]["audio_filepath"] = records[6]["audio_filepath"]  # a finding about rows that stay
    (home / "exclude.txt").write_text("withdrawn-id\n")
    inputs = [{"path": str(write_jsonl(home / "train.jsonl", records)), "where": "email != ann@example.org"}]
    options = {"where": "email != bob@example.org", "exclude": home / "exclude.txt", "max_output_len": 40}
    summary = hfspeech.prepare(out=out, inputs=inputs, num_mel_bins=4, workers=1, **options)
    assert summary["splits"]["train"]["rejected"] == 6
    return out


def sent(hub, words):
    return [word for word in words if any(word.encode() in data for data in hub.received)]


def test_nothing_of_rows_that_were_left_out_is_sent_but_their_counts(hub, push, selected, tmp_path):
    before = contents(selected)
    push(selected)
    assert sent(hub, [*SECRETS, str(tmp_path), str(ROOT)]) == []
    assert contents(selected) == before
    files = hub.files("dataset", NAME)
    assert set(before) - set(files) == {"rejects.jsonl", "exclude.txt"}
    assert b"`not_selected` | 2 |" in files["README.md"]
    assert b"unheard words" in before["report.html"]
    assert b'<tr data-kind="duplicate_audio">' in files["report.html"]
    assert re.search(rb'<span id="shown">(\d+)', files["report.html"])[1] == b"%d" % files["report.html"].count(
        b"<tr data-kind"
    )


def test_a_downloaded_copy_is_a_whole_corpus_that_says_what_was_withheld(hub, push, selected, tmp_path):
    push(selected)
    copy = hub.download(NAME, tmp_path / "copy")
    assert set(StoredCorpus.open(copy).summary["files"]) == set(contents(copy))
    assert StoredCorpus.open(copy).rejects == []
    push(copy, "me/other")
    for name in (NAME, "me/other"):
        assert yaml.safe_load(hub.files("dataset", name)["recipe.yaml"])["withheld"] == ["where", "exclude"]
    assert b'name = "me/other"' in hub.files("dataset", "me/other")["README.md"]
    assert "report.html" in hub.files("dataset", "me/other")
    hub.uploaded.clear()
    push(copy)
    assert hub.uploaded == []


def test_a_recipe_is_sent_as_it_is_but_for_paths_that_were_added_to_it(hub, push, sample_corpus, out):
    push(sample_corpus)
    assert hub.files("dataset", NAME)["recipe.yaml"] == (sample_corpus / "recipe.yaml").read_bytes()
    with (shutil.copytree(sample_corpus, out) / "recipe.yaml").open("a") as recipe:
        recipe.write("inputs:\n- path: /home/alice/train.jsonl\n  name: calls\n# not ann@example.org\n")
    push(out)
    assert sent(hub, [*SECRETS, "calls"]) == ["calls"]


def test_only_the_sides_of_stored_rows_are_sent_and_only_to_the_dataset_repo(hub, push, sample_corpus, out, tmp_path):
    summary = StoredCorpus.open(shutil.copytree(sample_corpus, out)).summary
    sides = pa.table({"group": ["kept", "withdrawn"], "stored": [True, False]}, metadata={"by": "speaker"})
    tables.save(out / "sides.arrow", sides)
    (out / "summary.json").write_text(json.dumps(summary | {"files": sorted({*summary["files"], "sides.arrow"})}))
    push(out)
    assert tables.load(hub.download(NAME, tmp_path / "copy") / "sides.arrow").equals(sides[:1], check_metadata=True)
    assert sent(hub, SECRETS) == []
    assert "sides.arrow" not in hub.files("model", NAME)


def test_a_corpus_of_the_last_release_is_sent_without_its_conditions_and_report(hub, push, out, tmp_path):
    with (shutil.copytree(SELECTED, out) / "README.md").open("a") as card:
        card.write("\nCite us.\n")
    with pytest.warns(UserWarning, match="report.html is not pushed"):
        push(out)
    assert sent(hub, ["example.org", *(reject["id"] for reject in StoredCorpus.open(out).rejects)]) == []
    assert b"Cite us." in hub.files("dataset", NAME)["README.md"]
    assert "report.html" not in StoredCorpus.open(hub.download(NAME, tmp_path / "copy")).summary["files"]


def test_what_the_last_release_published_of_left_out_rows_is_taken_down(hub, push):
    row = next(line for line in (SELECTED / "README.md").read_text().splitlines() if line.startswith("| where"))
    written = f"My model.\n{row}\n".encode()
    for kind, files in (("dataset", contents(SELECTED)), ("model", {"README.md": written})):
        hub.repos[kind, NAME] = {"id": NAME, "files": files, "private": True}
    with pytest.warns(UserWarning, match="super_squash_history"):
        push(SELECTED)
    files = hub.files("dataset", NAME)
    assert files.keys().isdisjoint({"rejects.jsonl", "exclude.txt", "report.html"})
    assert [name for name, data in files.items() if b"example.org" in data] == []
    assert hub.files("model", NAME)["README.md"] == b"My model.\n"


@pytest.mark.parametrize("kind", ["dataset", "model"])
def test_a_public_repo_takes_a_push_only_with_public(hub, push, sample_corpus, kind):
    hub.repos[kind, NAME] = {"id": NAME, "files": {}, "private": False}
    with pytest.raises(hfspeech.HfspeechError, match=f"{kind} repo me/corpus is public.*--public"):
        push(sample_corpus, force=True)
    assert hub.uploaded == []
    assert list(hub.repos) == [(kind, NAME)]
    push(sample_corpus, public=True)
    assert "processor_config.json" in hub.files(kind, NAME)
