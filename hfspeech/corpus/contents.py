"""Everything in a corpus folder besides its shards."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import xxhash

from hfspeech.audit import findings, report
from hfspeech.corpus import card
from hfspeech.corpus.folder import GENERATOR, Summary
from hfspeech.features.cmvn import Cmvn
from hfspeech.files import write_json, write_text
from hfspeech.scan import Scan
from hfspeech.settings import Settings, dump_recipe
from hfspeech.text.base import SpeechTokenizer
from hfspeech.text.units import UnitTokenizer
from hfspeech.version import FORMAT_VERSION, __version__


def stage(
    folder: Path,
    scan: Scan,
    settings: Settings,
    cmvn: Cmvn | None,
    sums: dict[str, dict[str, Cmvn]],
    shards: dict[str, str],
    fingerprint: str,
) -> Summary:
    for leftover in folder.iterdir():  # of an attempt that was killed
        if leftover.is_file():
            leftover.unlink()
    _save_processor(folder, scan, settings, cmvn)
    if settings.cmvn == "speaker":
        by_split = {split: {name: part._to_dict() for name, part in parts.items()} for split, parts in sums.items()}
        write_text(folder / "speaker_cmvn.json", json.dumps(by_split, ensure_ascii=False))
    write_text(folder / "recipe.yaml", dump_recipe(settings))
    if settings.exclude:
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
        "columns": pq.read_schema(folder / next(iter(shards))).names,
        "vocab_size": len(scan.job.tokenizer),
        "fingerprint": fingerprint,  # of the inputs and settings
        "build": xxhash.xxh3_128_hexdigest(json.dumps(shards).encode()),  # of the data
        "files": [*sorted([*files, "README.md", "summary.json"]), *shards],
    }
    write_json(folder / "summary.json", summary)
    write_text(folder / "README.md", card.dataset_card(summary, settings))
    return summary


def _save_processor(folder: Path, scan: Scan, settings: Settings, cmvn: Cmvn | None) -> None:
    """What SpeechProcessor.save_pretrained writes, without importing it: with torch installed that takes 4 s."""
    tokenizer = scan.job.tokenizer
    if isinstance(tokenizer, SpeechTokenizer):
        tokenizer.cmvn, tokenizer.group_tokens = cmvn, False
    elif cmvn is not None:
        cmvn.save(folder / "cmvn.json")
    if isinstance(tokenizer, UnitTokenizer):
        tokenizer.portable &= scan.portable
    tokenizer._set_processor_class("SpeechProcessor")
    tokenizer.save_pretrained(folder)
    extractor = scan.job.featurizer.extractor._with_cmvn(cmvn or (None if settings.cmvn == "none" else settings.cmvn))
    config = {
        "feature_extractor": extractor.to_dict(),
        "processor_class": "SpeechProcessor",
        "text_rules": settings.normalize,
    }
    write_text(folder / "processor_config.json", json.dumps(config, indent=2, sort_keys=True) + "\n")
