"""`prepare --append`: more rows for a finished corpus, under its own recipe, tokenizer and statistics."""

import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech.audit import findings
from hfspeech.audit.kinds import is_fault
from hfspeech.audit.review import review
from hfspeech.audit.verdict import Situation
from hfspeech.corpus import card, contents, guards
from hfspeech.corpus.build import scan_and_drop
from hfspeech.corpus.existing import Corpus, open_corpus, read_light_rows
from hfspeech.corpus.folder import Summary, Workspace, is_staged, mark_staged
from hfspeech.corpus.rerun import fingerprint
from hfspeech.corpus.statistics import Statistics, take_statistics
from hfspeech.corpus.writer import write_shards, writing_at_once
from hfspeech.errors import HfspeechError, warn
from hfspeech.features.codec_files import without_local_path
from hfspeech.files import read_json
from hfspeech.languages import language_code
from hfspeech.models.saving import OUR_SECTION
from hfspeech.plan.planner import Plan, make_plan
from hfspeech.pool import Pool
from hfspeech.recipe.resolver import Recipe, Request
from hfspeech.scan.extending import extend_vocabulary
from hfspeech.scan.job import make_job
from hfspeech.scan.result import Scan
from hfspeech.scan.shard import sentence_hash
from hfspeech.splits import is_held_out, training_splits
from hfspeech.text.encoding import Tokenizer
from hfspeech.text.normalize import wording
from hfspeech.text.whisper import is_whisper

_SEEMS_KNOWN = (
    "The corpus has rows with these ids, transcripts and lengths, so it stays as it is. If these are other recordings, "
    "give the input a `name` in a recipe."
)


def append(request: Request, workspace: Workspace, pool: Pool) -> Summary:
    corpus = open_corpus(workspace.out)
    request = request.appending_to(corpus.folder)
    plan = make_plan(_fitted(request.resolve(), corpus).rows, workspace.plan, pool, corpus.existing)
    if not plan.shards:
        return _unchanged(corpus, workspace, "The corpus has taken these inputs already, so it stays as it is.")
    recipe = _fitted(request.resolve(plan.holdings), corpus)
    _warn_of_unstored_languages(plan, corpus)
    if recipe.front_end.width != corpus.width:
        raise HfspeechError(
            f"The new features have {recipe.front_end.width} columns, and the corpus's {corpus.width}. Compute them "
            "with the corpus's settings."
        )
    if is_whisper(recipe.tokenizer):
        _forget_language(recipe.tokenizer, plan, corpus)
    if recipe.extends_vocabulary:
        recipe = replace(recipe, tokenizer=extend_vocabulary(recipe.tokenizer, plan))
    key = fingerprint(recipe, plan) + corpus.summary["build"] + str(recipe.extends_vocabulary)
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest(key.encode()))
    if not is_staged(run):
        with workspace.discarding_on_error():
            job = writing_at_once(make_job(recipe, plan, run, stores=True), recipe)
            if (columns := [column.name for column in job.columns]) != corpus.summary["columns"]:
                raise HfspeechError(f"The new rows would have the columns {columns}, which are not the corpus's.")
        scan = scan_and_drop(job, recipe, plan, workspace, pool)
        faults = {reason for reasons in scan.reasons.values() for reason in reasons if is_fault(reason)}
        if plan.is_known and not len(scan.table) and faults == {"duplicate_id"}:
            return _unchanged(corpus, workspace, _SEEMS_KNOWN)
        with workspace.discarding_on_error():
            guards.check_appended(scan)
        statistics = take_statistics(scan, recipe.cmvn, pool)
        shards = write_shards(scan, statistics, recipe.dtype, pool)
        mark_staged(run, _write_contents(run / "corpus", corpus, recipe, scan, statistics, shards))
    return workspace.publish(run)


def _unchanged(corpus: Corpus, workspace: Workspace, why: str) -> Summary:
    warn(why)
    workspace.discard_runs()
    return corpus.summary


def _warn_of_unstored_languages(plan: Plan, corpus: Corpus) -> None:
    if plan.has_language and not corpus.existing.has_language:
        known = {None, *map(language_code, corpus.saved["language"])}
        if others := ", ".join(sorted(map(str, plan.languages() - known))):
            warn(f"The corpus has no `language` column, so it will not record that new rows are in {others}.")


def _forget_language(tokenizer: Tokenizer, plan: Plan, corpus: Corpus) -> None:
    """A saved Whisper tokenizer names the language of the old rows, which says nothing of the new."""
    saved = language_code(read_json(corpus.folder / "tokenizer_config.json").get("language"))
    if saved and plan.languages() - {saved, None}:
        warn(f"The corpus's tokenizer names {saved!r}, which is now one of several. Give its processor language=.")
    tokenizer.language = None


def _fitted(recipe: Recipe, corpus: Corpus) -> Recipe:
    """The recipe, with exactly the corpus's columns and all that they have learned."""
    return replace(
        recipe,
        rows=replace(recipe.rows, names_corpus=corpus.existing.names_corpus, uses_language=True),
        stores_language=corpus.existing.has_language,
        added=[replace(stage, learned=corpus.learned[stage.column.name] | stage.learned) for stage in recipe.added],
    )


def _write_contents(
    folder: Path, corpus: Corpus, recipe: Recipe, scan: Scan, statistics: Statistics, shards: dict[str, str]
) -> Summary:
    """Write the files that change: the summary, rejects and card cover the whole, and the report the new rows."""
    old, rows = corpus.summary, dict(corpus.rows)
    for name in shards:
        split, new = Path(name).parent.name, read_light_rows(folder / name)
        rows[split] = pa.concat_tables([rows[split], new]) if split in rows else new
    contents.clear(folder)
    if len(scan.job.tokenizer or ()) != old["vocab_size"] or recipe.extends_vocabulary:
        contents.save_tokenizer(folder, scan, statistics)
    if (added := without_local_path(statistics.added)) != corpus.learned:
        config = read_json(corpus.folder / "processor_config.json")
        config.get(OUR_SECTION, config)["feature_extractor"]["added"] = added
        contents.write_processor_config(folder, config)
    if (corpus.folder / "rejects.jsonl").exists():
        shutil.copyfile(corpus.folder / "rejects.jsonl", folder / "rejects.jsonl")
    contents.append_rejects(folder, scan)
    reviewed = review(scan, Situation("new corpus"), _leaks(scan, rows, corpus))
    scope = f"covers only the {len(scan.table):,} rows that were appended last."
    contents.draw_report(folder, recipe, reviewed, None, f"This report {scope}", rows)

    splits = dict(old["splits"])
    for split, new_figures in reviewed.splits.items():
        splits[split] = _combined(splits.get(split), new_figures, corpus.rows.get(split), rows.get(split))
    small = {name for name in old["files"] if "/" not in name} | {path.name for path in folder.glob("*.*")}
    if (folder / "tokenizer_config.json").exists() and not (folder / "tokenizer.json").exists():
        small.discard("tokenizer.json")  # it would lack the new tokens
    summary = old | {
        "splits": splits,
        "verdict": reviewed.verdict,
        "scope": f"This verdict {scope}",
        "vocab_size": len(scan.job.tokenizer or ()),
        "inputs": [*old.get("inputs", ()), *scan.plan.inputs],
        "appended": old.get("appended", 0) + len(scan.table),
        "build": xxhash.xxh3_128_hexdigest(json.dumps([old["build"], shards]).encode()),
        "files": [*sorted(small), *(name for name in old["files"] if "/" in name), *shards],
    }
    card.write_summary_and_card(folder, summary, corpus.saved, corpus.folder)
    return summary


def _combined(old: Summary | None, new: Summary, old_rows: pa.Table | None, all_rows: pa.Table | None) -> Summary:
    """One split's figures, for its old and new rows together."""
    if old is None or all_rows is None:
        return new if old is None else old | _sums(old, new)
    tokens, old_tokens = (np.nansum(rows["tokens"].to_numpy()) if rows else 0 for rows in (all_rows, old_rows))
    unknown = old["unknown_rate"] * old_tokens + new["unknown_rate"] * (tokens - old_tokens)
    speakers = pc.count_distinct(all_rows["speaker"]).as_py()
    return old | _sums(old, new) | {"speakers": speakers, "unknown_rate": float(unknown / max(tokens, 1))}


def _sums(old: Summary, new: Summary) -> Summary:
    sums: dict[str, Any] = {key: old[key] + new[key] for key in ("read", "added", "written", "rejected", "hours")}
    counted = [key for key, value in new.items() if isinstance(value, dict)]
    return sums | {key: dict(Counter(old.get(key, {})) + Counter(new[key])) for key in counted}


def _leaks(scan: Scan, rows: dict[str, pa.Table], corpus: Corpus) -> list[findings.Group]:
    """New training rows that share a speaker or a sentence with a held-out split, old or new. Warns of them too."""
    training = training_splits([*corpus.summary["splits"], *scan.splits])
    held_out = [table for split, table in rows.items() if split not in training or is_held_out(split)]
    if not held_out or is_held_out(training[0]):
        return []
    others = pa.concat_tables(held_out)
    sentences = [sentence_hash(words) for text in others["text"].to_pylist() if (words := wording(text or ""))]
    groups = []
    for kind, what, column, values in (
        ("speaker_leak", "speaker", "speaker", others["speaker"].combine_chunks()),
        ("text_leak", "sentence", "text_hash", pa.array(sentences, pa.int64())),
    ):
        positions = np.flatnonzero(scan.training & pc.is_in(scan.table[column], values, skip_nulls=True).to_numpy())
        if len(positions):
            example = scan.table["id"][positions[0]].as_py()
            warn(f"{len(positions):,} new training rows, such as {example!r}, share a {what} with a held-out split.")
            detail = f"the same {what} as a row of a held-out split"
            groups.append(findings.Group(kind, positions, lambda _, detail=detail: detail))  # type: ignore[misc]
    return groups
