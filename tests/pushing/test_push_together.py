"""Pushes from several copies, pushes that are cut off, and a Hub that is busy."""

import shutil
import time
import warnings
from email.utils import formatdate

import pytest
from support import column, contents, made_records, write_jsonl

import hfspeech
from hfspeech.errors import HfspeechError, RunError
from hfspeech.stored.corpus import StoredCorpus

NAME = "me/corpus"
COMMIT = "datasets/.*/commit/"


@pytest.fixture
def add(tmp_path):
    """`add(corpus, n)` prepares or appends the rows utt`n` and utt`n + 1`."""

    def run(corpus, first):
        records = made_records(tmp_path / "audio", 2, first=first, text="a clip")
        manifest = write_jsonl(tmp_path / f"{first}.jsonl", records)
        options = {"append": True} if corpus.exists() else {"num_mel_bins": 4}
        hfspeech.prepare(manifest, corpus, workers=1, **options)
        return corpus

    return run


@pytest.fixture
def mine(add, push, out):
    push(add(out, 0))
    return out


def edit(corpus, old, new):
    card = corpus / "README.md"
    card.write_text(card.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("copy", ["older", "diverged", "unrelated"])
def test_rows_that_someone_else_appended_are_not_removed_and_the_remedy_works(hub, push, add, mine, tmp_path, copy):
    push(add(hub.download(NAME, tmp_path / "theirs"), 2))
    if copy == "diverged":
        add(mine, 4)
    elif copy == "unrelated":
        mine = add(tmp_path / "unrelated", 4)
    hub.uploaded.clear()
    with pytest.raises(HfspeechError, match=r"hf download me/corpus .*append.*--force"):
        push(mine)
    assert hub.uploaded == []
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The history")
        push(add(hub.download(NAME, tmp_path / "new"), 4))
    assert sorted(column(hub.download(NAME, tmp_path / "all"), "id")) == [f"utt{number}" for number in range(6)]
    with pytest.warns(UserWarning) as said:
        push(mine, force=True)
    assert sum("super_squash_history" in str(warning.message) for warning in said) == 1
    assert column(hub.download(NAME, tmp_path / "forced"), "id") == column(mine, "id")


@pytest.mark.slow
def test_a_copy_of_a_corpus_that_was_replaced_does_not_bring_its_rows_back(push, add, mine, tmp_path):
    push(add(tmp_path / "unrelated", 4))
    with pytest.raises(HfspeechError, match="has changed since this copy"):
        push(add(mine, 2))
    push(add(tmp_path / "unrelated", 6))


@pytest.mark.slow
def test_rows_that_were_taken_out_again_do_not_come_back_from_a_copy_that_has_them(push, add, mine, tmp_path):
    first = StoredCorpus.open(mine).summary["build"]
    push(add(mine, 2))
    grown = shutil.copytree(mine, tmp_path / "grown")
    shutil.rmtree(mine)
    assert StoredCorpus.open(add(mine, 0)).summary["build"] == first
    push(mine, force=True)
    with pytest.raises(HfspeechError, match="has changed since this copy"):
        push(grown)


@pytest.mark.slow
def test_a_push_that_is_overtaken_by_another_stops(hub, push, add, mine, tmp_path):
    files = hub.files("dataset", NAME)
    before = dict(files)
    push(add(hub.download(NAME, tmp_path / "theirs"), 2))
    theirs = dict(files)
    files.clear()
    files.update(before)
    hub.faults.append((COMMIT, lambda: files.update(theirs)))
    with pytest.raises(HfspeechError, match="Someone changed the dataset repo"):
        push(add(mine, 4))
    assert files == theirs


@pytest.mark.slow
def test_a_commit_whose_answer_was_lost_is_not_taken_for_someone_elses(hub, push, add, mine, tmp_path):
    push(add(mine, 2))
    hub.faults.append((COMMIT, "lose"))
    push(add(tmp_path / "smaller", 4), force=True)
    assert hub.faults == []
    assert column(hub.download(NAME, tmp_path / "copy"), "id") == ["utt4", "utt5"]


def cut_off(hub, push, corpus, monkeypatch, *, commits):
    monkeypatch.setattr("hfspeech.pushing.push._SHARDS_A_COMMIT", 1)
    hub.faults += [(COMMIT, lambda: None)] * commits + [(COMMIT, 400)]
    with pytest.raises(RunError):
        push(corpus)


@pytest.mark.slow
@pytest.mark.parametrize("next_push", ["the same", "the earlier"])
def test_the_next_push_clears_what_an_interrupted_one_left(hub, push, add, mine, tmp_path, monkeypatch, next_push):
    files, grown = hub.files("dataset", NAME), shutil.copytree(mine, tmp_path / "grown")
    before = set(files)
    for first in (2, 4, 6):
        add(grown, first)
    cut_off(hub, push, grown, monkeypatch, commits=2)
    assert len(set(files) - before) == 3  # two files, and the journal
    theirs = {"data/train/notes.txt": b"theirs"}
    if next_push == "the earlier":  # even under a name that the interrupted push had yet to send
        theirs["data/train/00003.parquet"] = b"theirs"
    files.update(theirs)
    corpus = grown if next_push == "the same" else mine
    push(corpus)
    assert set(files) == {*contents(corpus), *theirs} - {"rejects.jsonl"}
    assert theirs.items() <= files.items()


@pytest.mark.slow
def test_a_copy_with_shards_of_two_corpora_is_not_taken_for_a_corpus(hub, push, add, mine, tmp_path, monkeypatch):
    other = add(add(tmp_path / "other", 2), 4)
    cut_off(hub, push, other, monkeypatch, commits=1)
    with pytest.raises(HfspeechError, match="downloaded during a push"):
        StoredCorpus.open(hub.download(NAME, tmp_path / "mixed"))
    push(other)
    assert (
        StoredCorpus.open(hub.download(NAME, tmp_path / "whole")).summary["build"]
        == StoredCorpus.open(other).summary["build"]
    )


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (lambda: {"Retry_After": 300}, 300),
        (lambda: {"Retry_After": formatdate(time.time() + 200, usegmt=True)}, 200),
        (lambda: {"RateLimit": '"resolvers";r=9;t=280, "api";r=0;t=240'}, 240),
    ],
)
def test_a_429_is_waited_out_for_as_long_as_the_hub_says(
    hub, push, sample_corpus, monkeypatch, capsys, headers, seconds
):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    hub.faults.append((COMMIT, 429, {"error": "rate limit"}, headers()))
    push(sample_corpus)
    assert waits == [pytest.approx(seconds, abs=15)]
    assert f"Waiting {waits[0]:.0f} s" in capsys.readouterr().err
    assert "summary.json" in hub.files("dataset", NAME)


def test_a_wait_of_over_five_minutes_is_left_to_the_user(hub, push, sample_corpus):
    hub.faults.append((COMMIT, 429, {"error": "rate limit"}, {"Retry_After": 3600}))
    with pytest.raises(RunError, match="60 minutes"):
        push(sample_corpus)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# Speech corpus", "# Kitchen talk"),
        ("tags:", "pretty_name: Kitchen\ntags:"),
        ("![Durations of the utterances](durations.png)\n", ""),
    ],
)
def test_an_edit_on_the_hub_stops_a_push_until_it_is_made_here_too(hub, push, add, mine, old, new):
    files = hub.files("dataset", NAME)
    files["README.md"] = files["README.md"].replace(old.encode(), new.encode())
    with pytest.raises(HfspeechError, match=r"undo edits.*(Kitchen|Durations).*Make the same edits"):
        push(add(mine, 2))
    edit(mine, old, new)
    push(mine)
    assert new.encode() in files["README.md"]
    assert b"<code>train</code> | 4 |" in files["README.md"]


@pytest.mark.slow
def test_text_that_one_copy_pushed_is_not_wiped_by_another(hub, push, add, mine, tmp_path):
    theirs = hub.download(NAME, tmp_path / "theirs")
    edit(theirs, "# Speech corpus", "# Kitchen talk")
    push(theirs)
    with pytest.raises(HfspeechError, match="Kitchen talk"):
        push(mine)
    newer = add(hub.download(NAME, tmp_path / "newer"), 2)
    assert NAME not in (newer / "README.md").read_text()
    edit(newer, "# Kitchen talk", "# Table talk")
    push(newer)
    assert b"# Table talk" in hub.files("dataset", NAME)["README.md"]


def test_a_corpus_built_afresh_does_not_undo_someone_elses_exclusion(hub, push, add, mine, tmp_path):
    (tmp_path / "ids").write_text("utt0")
    theirs = hub.download(NAME, tmp_path / "theirs")
    hfspeech.prepare(out=theirs, append=True, exclude=tmp_path / "ids", workers=1)
    push(theirs)
    hfspeech.prepare(tmp_path / "0.jsonl", tmp_path / "fresh", num_mel_bins=5, workers=1)
    with pytest.raises(HfspeechError, match="could come back"):
        push(tmp_path / "fresh")


def test_a_downloaded_copy_asks_for_its_conditions_until_it_has_them_and_counts_each_row_once(hub, push, out, tmp_path):
    manifest, where = write_jsonl(tmp_path / "m", made_records(tmp_path, 3)), {"where": "id != utt1", "workers": 1}
    hfspeech.prepare(manifest, out, num_mel_bins=4, **where)
    push(out)
    copy = hub.download(NAME, tmp_path / "copy")
    with pytest.raises(HfspeechError, match="built with --where"):
        hfspeech.prepare(manifest, copy, overwrite=True, workers=1)
    hfspeech.prepare(manifest, copy, append=True, **where)
    split = hfspeech.prepare(write_jsonl(manifest, made_records(tmp_path, 4)), copy, append=True)["splits"]["train"]
    assert (split["read"], split["written"], split["reasons"]) == (4, 3, {"not_selected": 1})
