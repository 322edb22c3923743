"""Everything in a corpus folder besides its shards."""

import json
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from hfspeech.audit import inputs, phrases, report
from hfspeech.audit.review import Review, review
from hfspeech.audit.verdict import Situation
from hfspeech.corpus import card
from hfspeech.corpus.folder import GENERATOR, Summary, is_own_file
from hfspeech.corpus.rerun import fingerprint
from hfspeech.corpus.statistics import Statistics
from hfspeech.features.cmvn import Cmvn, cmvn_to_dict
from hfspeech.features.codec_files import copy_local_codec
from hfspeech.features.extractor import extractor_for
from hfspeech.files import read_json, write_json, write_text
from hfspeech.models.saving import save_for_model
from hfspeech.recipe.files import recipe_text
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.result import Scan
from hfspeech.text.base import SpeechTokenizer
from hfspeech.text.normalize import for_language
from hfspeech.text.units import UnitTokenizer
from hfspeech.version import FORMAT_VERSION, __version__

_PROCESSOR_CLASS = {"processor_class": "SpeechProcessor"}


def write_report(folder: Path, recipe: Recipe, scan: Scan, statistics: Statistics) -> Review:
    """Write the report and the card's picture. They are the first of the small files, and need no shard."""
    clear(folder)
    reviewed = review(scan, Situation.after_prepare(recipe.drop))
    rows = {split: scan.table[scan.in_split(split)] for split in scan.splits}
    draw_report(folder, recipe, reviewed, statistics.cmvn, phrases.sample(recipe.rows.limit), rows)
    return reviewed


def draw_report(
    folder: Path, recipe: Recipe, reviewed: Review, cmvn: Cmvn | None, scope: str | None, rows: dict[str, pa.Table]
) -> None:
    """`rows` are all that the corpus has in each split, for the picture of their durations."""
    name = inputs.corpus_name(recipe.rows.inputs)
    write_text(folder / "report.html", report.render(reviewed, name, cmvn, with_audio=False, scope=scope))
    durations = {split: table["duration"].to_numpy() for split, table in rows.items()}
    (folder / "durations.png").write_bytes(report.durations_plot(durations))


def write_contents(
    folder: Path, recipe: Recipe, scan: Scan, statistics: Statistics, reviewed: Review, shards: dict[str, str]
) -> Summary:
    """Write the processor, recipe, rejects, summary and card beside the shards."""
    save_tokenizer(folder, scan, statistics)
    _save_processor(folder, recipe, statistics)
    if recipe.model.family:
        save_for_model(folder, recipe.model.family, tokenizer_is_ours=isinstance(scan.job.tokenizer, SpeechTokenizer))
    write_text(folder / "recipe.yaml", recipe_text(recipe.saved))
    if recipe.rows.exclude and is_own_file(Path(recipe.rows.exclude), folder):
        shutil.copyfile(recipe.rows.exclude, folder / "exclude.txt")  # with any lines that the user added to it
    elif recipe.rows.exclude:
        write_text(folder / "exclude.txt", "".join(f"{name}\n" for name in scan.plan.excluded))
    append_rejects(folder, scan)

    files = [path.name for path in folder.iterdir() if path.is_file()]
    summary = {
        "generator": GENERATOR,
        "version": __version__,
        "format_version": FORMAT_VERSION,
        **({"sample": recipe.rows.limit} if recipe.rows.limit else {}),
        "splits": reviewed.splits,
        "verdict": reviewed.verdict,
        "columns": [column.name for column in scan.job.columns],
        "column_notes": {column.name: column.about for column in scan.job.columns},
        "vocab_size": len(scan.job.tokenizer or ()),
        "inputs": scan.plan.inputs,
        "fingerprint": fingerprint(recipe, scan.plan),  # of the inputs and settings
        "build": xxhash.xxh3_128_hexdigest(json.dumps(shards).encode()),  # of the data
        "files": [*sorted([*files, "README.md", "summary.json"]), *shards],
    }
    card.write_summary_and_card(folder, summary, recipe.saved, folder.parents[2])
    return summary


def clear(folder: Path) -> None:
    """Remove the small files that a killed attempt left."""
    for leftover in folder.iterdir():
        if leftover.is_file():
            leftover.unlink()


def append_rejects(folder: Path, scan: Scan) -> None:
    with (folder / "rejects.jsonl").open("a", encoding="utf-8", newline="\n") as file:
        for shard, reject in scan.rejects():
            entry = {"split": shard.split, **{key: reject[key] for key in ("id", "source", "reason", "detail")}}
            file.write(json.dumps(entry, ensure_ascii=False) + "\n")


def write_processor_config(folder: Path, config: dict[str, Any]) -> None:
    write_text(folder / "processor_config.json", json.dumps(config, indent=2, sort_keys=True) + "\n")


def save_tokenizer(folder: Path, scan: Scan, statistics: Statistics) -> None:
    cmvn = statistics.cmvn
    tokenizer = scan.job.tokenizer
    if isinstance(tokenizer, SpeechTokenizer):
        tokenizer.cmvn, tokenizer.group_tokens = cmvn, False
    elif cmvn is not None:
        cmvn.save(folder / "cmvn.json")
    if tokenizer is None:
        return
    if isinstance(tokenizer, UnitTokenizer):
        tokenizer.portable &= scan.portable
    tokenizer.save_pretrained(folder)
    config = read_json(folder / "tokenizer_config.json") | _PROCESSOR_CLASS
    write_json(folder / "tokenizer_config.json", dict(sorted(config.items())))


def _save_processor(folder: Path, recipe: Recipe, statistics: Statistics) -> None:
    """Write what SpeechProcessor.save_pretrained would, without importing it: with torch installed that takes 4 s."""
    extractor = extractor_for(recipe.front_end, statistics.features, statistics.added)
    copy_local_codec(extractor.added, folder)
    rules = for_language(recipe.rows.text_rules, recipe.rows.language)
    config = {"feature_extractor": extractor.to_dict(), "text_rules": rules} | _PROCESSOR_CLASS
    if recipe.tokenizer is None:
        config = {"feature_extractor": extractor.to_dict(), "processor_class": "UnlabelledSpeechProcessor"}
    write_processor_config(folder, config)
    if statistics.speakers:
        with (folder / "speaker_cmvn.json").open("w", encoding="utf-8") as file:
            # Each speaker's numbers become lists only as they are written.
            json.dump(statistics.speakers, file, ensure_ascii=False, default=cmvn_to_dict)
