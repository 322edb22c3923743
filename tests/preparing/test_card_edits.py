"""What a person writes in a corpus's card outlasts every way of writing the card again."""

import json
import shutil
import warnings
from pathlib import Path
from unittest import mock

import pytest
import yaml
from support import ROOT, SAMPLE, made_records, write_jsonl

import hfspeech
from hfspeech.errors import RunError
from hfspeech.stored import card, card_edits
from hfspeech.stored.corpus import StoredCorpus

STORED = ROOT / "tests" / "stored"
OPTIONS = {"num_mel_bins": 4, "workers": 1}


@pytest.fixture
def manifests(tmp_path):
    return [write_jsonl(tmp_path / f"{first}.jsonl", made_records(tmp_path, 3, first=first)) for first in (0, 3)]


def read(corpus):
    return (corpus / "README.md").read_text("utf-8")


def header(text):
    return yaml.safe_load(text.split("---\n")[1])


def edited(text):
    text = text.replace("# Speech corpus", "# Kitchen talk\n\nRecorded in Kraków.")
    text = text.replace("![Durations of the utterances](durations.png)\n\n", "")
    text = text.replace("tags:\n", "pretty_name: Kitchen  # shown on the Hub\ntags:\n- kitchen\n")
    return text + "\n## Citation\n\n```bibtex\n@misc{kitchen}\n```\n"


def edit(corpus, change=edited):
    (corpus / "README.md").write_text(change(read(corpus)), "utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["append", "license", "overwrite"])
def test_the_new_card_is_the_generated_one_with_the_same_edits(way, manifests, out, tmp_path):
    hfspeech.prepare(manifests[0], out, **OPTIONS)
    plain, before = shutil.copytree(out, tmp_path / "plain"), read(out)
    edit(out)
    for corpus in (out, plain):
        if way == "append":
            hfspeech.prepare(manifests[1], corpus, append=True, workers=1)
        elif way == "license":
            hfspeech.prepare(manifests[0], corpus, license="mit", **OPTIONS)
        else:
            hfspeech.prepare(manifests, corpus, overwrite=True, unit="word", max_duration=0.45, **OPTIONS)
    assert read(plain) != before
    assert read(out) == edited(read(plain))


@pytest.mark.slow
def test_an_unedited_card_is_that_of_a_fresh_corpus_and_the_summary_names_the_earlier_builds(manifests, out, tmp_path):
    first = hfspeech.prepare(manifests[0], out, license="mit", max_duration=0.35, **OPTIONS)
    second = hfspeech.prepare(manifests[1], out, overwrite=True, **OPTIONS)
    third = hfspeech.prepare(manifests[1], out, license="mit", **OPTIONS)
    hfspeech.prepare(manifests[1], tmp_path / "fresh", license="mit", **OPTIONS)
    assert read(out) == read(tmp_path / "fresh")
    assert first["lineage"] == []
    assert second["lineage"] == [first["build"]]
    assert third["lineage"] == [first["build"]]
    assert json.loads((out / "summary.json").read_text()) == third


@pytest.mark.slow
def test_an_edited_licence_holds_until_a_new_one_is_given(manifests, out):
    hfspeech.prepare(manifests[0], out, license="mit", **OPTIONS)
    edit(out, lambda text: text.replace("license: mit", "license: other"))
    hfspeech.prepare(manifests[1], out, overwrite=True, **OPTIONS)
    assert header(read(out))["license"] == "other"
    hfspeech.prepare(manifests[1], out, license="cc0-1.0", **OPTIONS)
    assert header(read(out))["license"] == "cc0-1.0"


@pytest.mark.slow
@pytest.mark.parametrize("stopped_at", ["unfinished", "summary.json"])
def test_an_edit_between_an_interrupted_run_and_its_resumption_is_kept(stopped_at, manifests, out):
    def replace(path, target):
        if path.name == stopped_at:
            raise OSError("No space left on device")
        return real_replace(path, target)

    real_replace = Path.replace
    hfspeech.prepare(manifests[0], out, **OPTIONS)
    edit(out, lambda text: text + "\nWritten before.\n")
    with mock.patch.object(Path, "replace", replace), pytest.raises(RunError):
        hfspeech.prepare(manifests[1], out, append=True, workers=1)
    edit(out, lambda text: text + "\nWritten between.\n")
    with warnings.catch_warnings(action="ignore"):
        hfspeech.prepare(manifests[1], out, append=True, workers=1)
    assert read(out).count("Written before.") == 1
    assert read(out).count("Written between.") == 1
    assert "<code>train</code> | 6 |" in read(out)
    assert "was stopped" not in read(out)


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["1/corpus", "selected-0.1.0"])
def test_a_card_of_an_earlier_release_keeps_its_edits_and_none_of_its_old_figures(stored, out, tmp_path):
    edit(shutil.copytree(STORED / stored, out))
    for corpus in (out, tmp_path / "fresh"):
        hfspeech.prepare(SAMPLE / "test.jsonl", corpus, overwrite=True, max_duration=2.1, **OPTIONS)
    assert header(read(out)) == header(edited(read(tmp_path / "fresh")))
    assert read(out) == edited(read(tmp_path / "fresh"))


def test_no_card_shows_a_condition(manifests, out):
    inputs = [{"path": str(manifests[0]), "name": "calls", "where": "text != ann@example.org"}]
    summary = hfspeech.prepare(out=out, inputs=inputs, where="text != bob@example.org", **OPTIONS)
    for text in (read(out), card.processor_card(summary, StoredCorpus.open(out).settings, "me/corpus")):
        assert "calls" in text
        assert "example.org" not in text


OLD = (
    "---\nlanguage:\n- en\nconfigs: 1\n---\n\n# Title\n\n| Split | Rows |\n| train | 3 |\n\n## Settings\n\n| a | 1 |\n"
)
NEW = OLD.replace("3 |", "6 |\n| test | 2 |").replace("configs: 1", "- de\nconfigs: 2") + "| b | 2 |\n"
TABLE = "| Split | Rows |\n| train | 3 |\n"


def merged(text):
    return card_edits.merged(text, card_edits.hashes_of(OLD), NEW)


def body(text):
    return text.split("---\n", 2)[2]


def test_a_part_that_was_removed_stays_out_though_it_has_changed():
    assert body(merged(OLD.partition("\n## Settings")[0])) == body(NEW.partition("\n## Settings")[0])


def test_a_card_that_was_written_anew_gains_only_the_list_of_files():
    assert merged("Mine.\n\nAll mine.\n") == "---\nconfigs: 2\n---\nMine.\n\nAll mine.\n"


def test_a_part_that_was_moved_is_brought_up_to_date_where_it_now_is():
    text = merged(OLD.replace(f"{TABLE}\n", "") + f"\n{TABLE}")
    assert (
        body(text)
        == "\n# Title\n\n## Settings\n\n| a | 1 |\n| b | 2 |\n\n| Split | Rows |\n| train | 6 |\n| test | 2 |\n"
    )


def test_an_edited_line_whose_figures_changed_is_kept_with_the_new_one_and_a_warning():
    with pytest.warns(UserWarning, match="may be out of date"):
        text = merged(OLD.replace("| 3 |", "| 3 | *"))
    assert "| train | 3 | *\n| train | 6 |\n| test | 2 |\n" in text


def test_a_list_that_both_changed_has_the_items_of_both_and_configs_is_always_ours():
    with pytest.warns(UserWarning, match="configs"):
        text = merged(OLD.replace("configs: 1", "- fr\nconfigs: 7"))
    assert header(text) == {"language": ["en", "fr", "de"], "configs": 2}


def test_a_card_saved_on_windows_or_with_its_header_laid_out_anew_has_no_edits():
    assert merged(OLD.replace("\n- en", " [en]").replace("\n", "\r\n")) == NEW


def test_a_header_that_does_not_parse_loses_nothing():
    assert "note: a: b\n" in merged(OLD.replace("configs", "note: a: b\nconfigs"))
