"""Dataset and model cards, from the templates in model_cards/."""

import contextlib
import functools
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import yaml

from hfspeech.columns import STANDARD
from hfspeech.corpus import card_edits
from hfspeech.corpus.licences import check_licence
from hfspeech.corpus.summary import CARD, SUMMARY, Summary, builds, read_ours
from hfspeech.errors import HfspeechError
from hfspeech.files import read_text, write_json, write_text
from hfspeech.languages import language_code
from hfspeech.options import OPTIONS, Values
from hfspeech.recipe.files import read_saved_options

LOCAL_NAME = 'name = "."  # run this in the corpus\'s folder'
MARK = "Prepared with hfspeech"

_HERE = Path(__file__).parent
_TEMPLATES = [_HERE / "templates", _HERE.parents[1] / "model_cards" / "templates"]  # in a wheel, and in a checkout
_SIZES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B", "1B<n<10B")
WITHHELD = ("where", "exclude")  # the settings that tell which rows were left out
# A saved recipe has no paths, until someone adds them to run it again.
PRIVATE = (*WITHHELD, "path", "audio_root", "alignments")
_REPO_NAME = re.compile(r'^name = "[\w.-]+/[\w.-]+"(?=\ndataset = load_dataset\(name\))', re.MULTILINE)
_SETTING = re.compile(r"^\| (\w+) \| <code>[^<]*</code> \|\n", re.MULTILINE)
_CONDITIONS = re.compile(r"^\| *(where *\| *<code>|inputs *\| *<code>.*&#34;where&#34;).*\n?", re.MULTILINE)
# Lines of today's template, and what version 0.1 had in their place.
_REWORDED = {
    r"^`recipe.yaml` holds the settings.*": "`recipe.yaml` holds every setting, for `hfspeech prepare --config`.",
    r"^Only these counts are .*": "`rejects.jsonl` names each one, and `report.html` shows what else was found.",
}


def check_metadata(settings: Values) -> None:
    """The Hub would refuse these only at the push."""
    if settings["license"]:
        check_licence(settings["license"])
    for language in settings["language"]:
        if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*|multilingual", language):
            raise HfspeechError(f"--language {language!r} is not a code such as en, yue or pt-BR.")


def _literal(value: Any) -> str:
    """Users' text as Markdown that shows it and does nothing else."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return (
        "<code>"
        + re.sub(r"[^\w ,./=-]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match[0])};", text)
        + "</code>"
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": _literal, "number": "{:,}".format, "python": json.dumps}
    return environment


def render(template: str, metadata: dict[str, Any], **context: Any) -> str:
    header = yaml.safe_dump(
        {key: value for key, value in metadata.items() if value}, sort_keys=False, allow_unicode=True
    )
    return f"---\n{header}---\n\n" + _environment().get_template(f"{template}.md.jinja").render(mark=MARK, **context)


def _common_metadata(summary: Summary, settings: Values) -> dict[str, Any]:
    languages = [*settings["language"], *filter(language_code, _hours_by(summary, "language"))]
    return {
        "license": settings["license"] and settings["license"].lower(),
        "language": list(dict.fromkeys(re.split("[-_]", language)[0].lower() for language in languages)),
        "tags": ["audio", "speech", "hfspeech"],
    }


def _context(summary: Summary, settings: Values) -> dict[str, Any]:
    shown = {name: value for name, value in settings.items() if name in OPTIONS.keys() - {*PRIVATE, "withheld"}}
    if shown.get("inputs"):
        shown["inputs"] = [{key: entry[key] for key in entry if key not in PRIVATE} for entry in shown["inputs"]]
    return {
        "summary": summary,
        "settings": settings,
        "chosen": {name: value for name, value in shown.items() if value not in (OPTIONS[name].default, None)},
        "ids": "labels" if "labels" in summary["columns"] else "phone_ids",
    }


def write_summary_and_card(folder: Path, summary: Summary, settings: Values, previous: Path) -> Summary:
    """Write both into `folder`, for the corpus that will take the place of any in the folder `previous`.

    `summary` gains `lineage` and `card`, and is returned. A person's edits of the old card are carried over only by
    `Workspace.publish`, since they may be made until then.
    """
    old = read_ours(previous / SUMMARY)
    earlier = builds(old) if old else []
    text = dataset_card(summary, settings)
    summary["lineage"] = earlier[:-1] if earlier[-1:] == [summary["build"]] else earlier
    summary["card"] = card_edits.hashes_of(text)
    write_json(folder / SUMMARY, summary)
    write_text(folder / CARD, text)
    return summary


def with_edits(new: str, corpus: Path) -> str:
    """The generated card `new`, with what a person changed in the card of this corpus, if there is one."""
    summary = read_ours(corpus / SUMMARY)
    if summary is None or not (corpus / CARD).is_file():
        return new
    text = as_local(read_text(corpus / CARD))
    return card_edits.merged(text, generated(text, summary, corpus), new) if text.strip() else new


def as_local(text: str) -> str:
    """A card from the Hub loads the repo by its name."""
    return _REPO_NAME.sub(LOCAL_NAME, text.replace("\r\n", "\n"))


def without_conditions(text: str) -> str:
    """Version 0.1 showed `--where` among the settings."""
    return _CONDITIONS.sub("", text)


def generated(text: str, summary: Summary, corpus: Path) -> card_edits.Generated:
    """What we wrote of a corpus's card, which now reads `text`. Version 0.1 did not record it."""
    if "card" in summary:
        return summary["card"]
    settings = {name: option.default for name, option in OPTIONS.items()} | {"features": "fbank"}
    with contextlib.suppress(HfspeechError):  # a corpus that lost its recipe can still be replaced
        settings = read_saved_options(corpus)
    base = dataset_card(summary, settings)
    for pattern, old_line in _REWORDED.items():
        base = re.sub(pattern, old_line, base, flags=re.MULTILINE)
    # Which settings were shown went by the defaults of the time, so the card itself has to say.
    rows = "".join(row[0] for row in _SETTING.finditer(text) if row[1] in OPTIONS)
    head = "| Setting | Value |\n|---|---|\n"
    base = _SETTING.sub("", base).replace(head, head + rows)
    if "column_notes" not in summary and "| Column | Holds |" not in text:  # the first release
        columns = f" The columns are {', '.join(map(_literal, summary['columns']))}."
        base = base.replace(f"{MARK} {summary['version']}.", f"{MARK} {summary['version']}.{columns}")
        base = re.sub(r"^\| Column \| Holds \|\n(\|.*\n)*\n", "", base, flags=re.MULTILINE)
    return card_edits.hashes_of(base)


def _hours_by(summary: Summary, what: str) -> Counter[str]:
    return sum((Counter(split.get(f"hours_by_{what}", {})) for split in summary["splits"].values()), Counter())


def dataset_card(summary: Summary, settings: Values) -> str:
    notes = summary.get("column_notes") or {column.name: column.about for column in STANDARD}
    columns = {name: notes.get(name, "From the manifest.") for name in summary["columns"]}
    hours = {what: _hours_by(summary, what).most_common() for what in ("corpus", "language", "transcriber")}
    splits = [name for name, split in summary["splits"].items() if split["written"]]
    rows = sum(split["written"] for split in summary["splits"].values())
    for_synthesis = "phone_ids" in summary["columns"] or settings["features"] not in ("fbank", "mfcc", "none", "stored")
    config = {
        "config_name": "default",
        # load_dataset keys its cache on this header, and would otherwise serve an earlier build's rows.
        "description": f"build {summary['build']}",
        "data_files": [{"split": name, "path": f"data/{name}/*.parquet"} for name in splits],
    }
    metadata = _common_metadata(summary, settings) | {
        "task_categories": ["text-to-speech" if for_synthesis else "automatic-speech-recognition"],
        "size_categories": [_SIZES[max(0, len(str(rows)) - 3)]],
        "configs": [config],
    }
    return render(
        "dataset",
        metadata,
        columns=columns,
        hours=hours,
        name_line=LOCAL_NAME,
        first_split=splits[0],
        **_context(summary, settings),
    )


def processor_card(summary: Summary, corpus: Path, repo_id: str) -> str:
    settings = read_saved_options(corpus)
    metadata = _common_metadata(summary, settings) | {"library_name": "transformers", "datasets": [repo_id]}
    return render("processor", metadata, repo_id=repo_id, **_context(summary, settings))
