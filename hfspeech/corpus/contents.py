"""Everything in a corpus folder besides its shards."""

import json
from pathlib import Path

import xxhash

from hfspeech.audit import findings, report
from hfspeech.corpus import card
from hfspeech.corpus.folder import GENERATOR, Summary
from hfspeech.corpus.statistics import Statistics
from hfspeech.features.cmvn import Cmvn, cmvn_to_dict
from hfspeech.features.extractor import extractor_for
from hfspeech.files import read_json, write_json, write_text
from hfspeech.recipe.files import recipe_text
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.result import Scan
from hfspeech.text.base import SpeechTokenizer
from hfspeech.text.normalize import for_language
from hfspeech.text.units import UnitTokenizer
from hfspeech.version import FORMAT_VERSION, __version__

_PROCESSOR_CLASS = {"processor_class": "SpeechProcessor"}


def write_contents(
    folder: Path, recipe: Recipe, scan: Scan, statistics: Statistics, shards: dict[str, str], fingerprint: str
) -> Summary:
    """Write the processor, recipe, rejects, report, summary and card beside the shards."""
    for leftover in folder.iterdir():  # of an attempt that was killed
        if leftover.is_file():
            leftover.unlink()
    cmvn = statistics.features if isinstance(statistics.features, Cmvn) else None
    _save_tokenizer(folder, scan, cmvn)
    _save_processor(folder, recipe, statistics)
    write_text(folder / "recipe.yaml", recipe_text(recipe.saved))
    if recipe.rows.exclude:
        write_text(folder / "exclude.txt", "".join(f"{name}\n" for name in scan.plan.excluded))
    with (folder / "rejects.jsonl").open("w", encoding="utf-8", newline="\n") as file:
        for shard, reject in scan.rejects():
            entry = {"split": shard.split, **{key: reject[key] for key in ("id", "source", "reason", "detail")}}
            file.write(json.dumps(entry, ensure_ascii=False) + "\n")
    write_text(folder / "report.html", report.render(scan, findings.find(scan), cmvn, with_audio=False))
    (folder / "durations.png").write_bytes(report.durations_plot(scan))

    files = [path.name for path in folder.iterdir() if path.is_file()]
    summary = {
        "generator": GENERATOR,
        "version": __version__,
        "format_version": FORMAT_VERSION,
        "splits": findings.summarize(scan),
        "columns": [column.name for column in scan.job.columns],
        "vocab_size": len(scan.job.tokenizer or ()),
        "fingerprint": fingerprint,  # of the inputs and settings
        "build": xxhash.xxh3_128_hexdigest(json.dumps(shards).encode()),  # of the data
        "files": [*sorted([*files, "README.md", "summary.json"]), *shards],
    }
    write_json(folder / "summary.json", summary)
    write_text(folder / "README.md", card.dataset_card(summary, recipe.saved, scan.job.columns))
    return summary


def _save_tokenizer(folder: Path, scan: Scan, cmvn: Cmvn | None) -> None:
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
    rules = for_language(recipe.rows.text_rules, recipe.rows.language)
    config = {"feature_extractor": extractor.to_dict(), "text_rules": rules} | _PROCESSOR_CLASS
    if recipe.tokenizer is None:
        config = {"feature_extractor": extractor.to_dict(), "processor_class": "UnlabelledSpeechProcessor"}
    write_text(folder / "processor_config.json", json.dumps(config, indent=2, sort_keys=True) + "\n")
    if statistics.speakers:
        saved = {
            split: {speaker: cmvn_to_dict(cmvn) for speaker, cmvn in speakers.items()}
            for split, speakers in statistics.speakers.items()
        }
        write_text(folder / "speaker_cmvn.json", json.dumps(saved, ensure_ascii=False))
