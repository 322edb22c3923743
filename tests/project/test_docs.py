"""Each page's `sh` and `python` blocks are run in order, in a folder that holds the corpora which they name."""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hub import PRELUDE, client_environment
from support import RARE_COLLECTIONS, ROOT, SAMPLE, code_blocks, column, needs
from transformers import AutoTokenizer

import hfspeech
from hfspeech.checking.kinds import REMEDIES
from hfspeech.cli import app
from hfspeech.manifests import registry
from hfspeech.manifests.fields import USUAL_NAMES
from hfspeech.stored import card
from hfspeech.stored.corpus import StoredCorpus

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.fixture
def follow(tmp_path):
    for name in ("sample", "scripts"):
        (tmp_path / name).symlink_to(ROOT / name)

    def run(page, prelude="", env=None):
        env = os.environ | (env or {}) | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        shell, code = ("".join(code_blocks(page, language)) for language in ("sh", "python"))
        assert shell or code
        for command in (["bash", "-euc", shell], [sys.executable, "-c", RARE_COLLECTIONS + prelude + code]):
            done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]

    return run


@pytest.mark.slow
def test_the_readme(follow, sample_corpus, tmp_path):
    shutil.copytree(sample_corpus, tmp_path / "corpus")  # .ci/run tries the command that makes it
    follow(ROOT / "README.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["prepare.md", "text.md", "splits.md", "formats.md", "check.md", "python.md", "export.md"]
)
def test_pages_that_need_no_extra(page, follow):
    follow(DOCS / page)


@pytest.mark.slow
def test_the_hub_page(follow, hub, tmp_path):
    follow(DOCS / "hub.md", PRELUDE, client_environment(hub, tmp_path / "home"))


@pytest.mark.slow
@pytest.mark.parametrize("page", ["synthesis.md", "toolkits.md"])
def test_the_synthesis_pages(page, follow, corpora, tmp_path):
    needs("piper_phonemize", "pypinyin")
    (tmp_path / "mandarin").symlink_to(corpora / "mandarin")
    (tmp_path / "LJSpeech-1.1").symlink_to(corpora / "ljspeech")
    (tmp_path / "aligned").mkdir()
    for name in ("mary.wav", "mary.TextGrid"):
        (tmp_path / "aligned" / name).symlink_to(corpora / "textgrid" / name)
    follow(DOCS / page)


@pytest.mark.slow
def test_the_synthesis_features_page(follow):
    needs("parselmouth")
    follow(DOCS / "synthesis-features.md")


@pytest.mark.slow
def test_the_mixing_page(follow, corpora, hub_model, tmp_path):
    hub_model("openai/whisper-tiny")
    for name in ("librispeech", "common_voice", "mandarin"):
        (tmp_path / name).symlink_to(corpora / name)
    follow(DOCS / "mixing.md")
    tokenizer = AutoTokenizer.from_pretrained("openai/whisper-tiny")
    rows = zip(*(column(tmp_path / "mixed", name) for name in ("corpus", "language", "labels")), strict=True)
    assert {(corpus, language, tokenizer.convert_ids_to_tokens(labels[1])) for corpus, language, labels in rows} == {
        ("librispeech", "en", "<|en|>"),
        ("common_voice", "en", "<|en|>"),
        ("mandarin", "zh", "<|zh|>"),
    }


def test_the_reference_pages_are_what_the_source_gives():
    for name, text in runpy.run_path(str(ROOT / "scripts/make_reference.py"))["pages"]().items():
        assert (DOCS / name).read_text("utf-8") == text, "Run scripts/make_reference.py."


def test_the_reference_pages_show_positional_arguments_and_list_a_functions_own():
    options, reference = ((DOCS / name).read_text("utf-8") for name in ("options.md", "reference.md"))
    assert "`hfspeech push [OPTIONS] DIR OWNER/NAME`" in options
    assert "\n- `repo_id`: `OWNER/NAME`.\n- `public`: " in reference
    assert not re.findall(r"^(?:Args|Returns|Example):$", reference, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(set(hfspeech.__all__) - {"segment", "transcribe", "evaluate"})
)  # those need models
def test_the_docstrings_examples_are_true(name, tmp_path, monkeypatch):
    if name == "EspeakTokenizer":
        needs("piper_phonemize")
    (tmp_path / "sample").symlink_to(SAMPLE)
    monkeypatch.chdir(tmp_path)
    public = {name: getattr(hfspeech, name) for name in hfspeech.__all__}
    text = public[name].__doc__ if callable(public[name]) else ""
    example = doctest.DocTestParser().get_doctest(text, public, name, None, None)
    assert example.examples or not text or name in ("HfspeechError", "export", "push")
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.slow
def test_the_training_page(follow):
    needs("torch", "accelerate", "jiwer")
    follow(DOCS / "training.md")


@pytest.mark.slow
def test_the_fine_tuning_page(follow, hub_model):
    needs("torch", "accelerate")
    for name in ("openai/whisper-tiny", "facebook/wav2vec2-base-960h"):
        hub_model(name)
    follow(DOCS / "fine-tuning.md")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readmes_table_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").partition("\n## Docs\n")[2]
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in table] == []


def test_every_flag_kind_format_and_column_name_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\n", " ")
    commands = app.commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts if flag[0] == "-"}
    kinds = {kind for kind in REMEDIES if not kind.startswith(("min_", "max_"))}
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)] == []
    assert [name for name in {*kinds, *registry.NAMES} if f"`{name}`" not in text] == []
    assert [names for names in USUAL_NAMES.values() if f"| {names.replace(' ', ', ')} |" not in text] == []


def test_the_example_cards_are_what_the_templates_give(out):
    hfspeech.prepare(SAMPLE, out, normalize="lower,punctuation", max_duration=2.5, language="en", license="apache-2.0")
    metadata = {"library_name": "transformers", "pipeline_tag": "automatic-speech-recognition", "tags": ["hfspeech"]}
    cards = {
        "dataset": (out / "README.md").read_text("utf-8"),
        "processor": card.processor_card(StoredCorpus.open(out).summary, StoredCorpus.open(out).settings, "me/corpus"),
        "ctc": card.render("ctc", metadata, sampling_rate=8000, parameters=590_738, steps=1200, split="test", wer=0.03),
    }
    for name, text in cards.items():
        example = (ROOT / "model_cards" / "examples" / f"{name}.md").read_text("utf-8")
        assert re.sub(r"build \w+", "", example) == re.sub(r"build \w+", "", text)  # the hash depends on the CPU


def test_a_local_cards_code_runs_in_its_folder(sample_corpus, monkeypatch, capsys):
    monkeypatch.chdir(sample_corpus)
    exec(code_blocks("README.md")[0], {})
    assert "The kettle" in capsys.readouterr().out
