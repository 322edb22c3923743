"""Dataset and model cards, from the templates in model_cards/."""

import functools
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import yaml

from hfspeech.columns import STANDARD
from hfspeech.corpus.folder import Summary
from hfspeech.corpus.licences import check_licence
from hfspeech.errors import HfspeechError
from hfspeech.files import write_json, write_text
from hfspeech.languages import language_code
from hfspeech.recipe.choices import Values
from hfspeech.recipe.files import read_saved_options
from hfspeech.recipe.options import OPTIONS

LOCAL_NAME = 'name = "."  # run this in the corpus\'s folder'
MARK = "Prepared with hfspeech"

_HERE = Path(__file__).parent
_TEMPLATES = [_HERE / "templates", _HERE.parents[1] / "model_cards" / "templates"]  # in a wheel, and in a checkout
_SIZES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B", "1B<n<10B")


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
    return {
        "summary": summary,
        "settings": settings,
        "chosen": {name: value for name, value in settings.items() if value not in (OPTIONS[name].default, None)},
        "ids": "labels" if "labels" in summary["columns"] else "phone_ids",
    }


def write_summary_and_card(folder: Path, summary: Summary, settings: Values) -> None:
    write_json(folder / "summary.json", summary)
    write_text(folder / "README.md", _dataset_card(summary, settings))


def _hours_by(summary: Summary, what: str) -> Counter[str]:
    return sum((Counter(split.get(f"hours_by_{what}", {})) for split in summary["splits"].values()), Counter())


def _dataset_card(summary: Summary, settings: Values) -> str:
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
