"""A command that finds a corpus in its folder: is there anything to do, and what would a new build lose?"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.columns import ROW, ROW_INPUT
from hfspeech.corrections import by_id
from hfspeech.errors import HfspeechError, warn
from hfspeech.features.front_end import FrontEnd
from hfspeech.files import read_bytes, write_text
from hfspeech.manifests.fields import FORMER_ID
from hfspeech.options import OPTIONS, Values
from hfspeech.plan.correcting import saved_corrections
from hfspeech.plan.planner import Plan
from hfspeech.plan.splitting import has_carved_rows
from hfspeech.plan.spool import REASON, is_kept, planned_rows
from hfspeech.pool import CRASHED, Pool
from hfspeech.preparing.workspace import Workspace, mark_staged
from hfspeech.progress import count
from hfspeech.recipe.request import Request
from hfspeech.recipe.resolver import Recipe
from hfspeech.splits import Role
from hfspeech.stages.batch import Batch, run_stages
from hfspeech.stages.order import stages_for
from hfspeech.stages.segments import CLIP, originals, with_keys
from hfspeech.stored import card
from hfspeech.stored.corpus import CORRECTIONS, RECIPE, Shard, StoredCorpus, Summary
from hfspeech.version import __version__

# Their cause may pass with no change to the file: a folder that was away, an extra not yet installed, short memory.
_MAY_PASS = {"missing_audio", "unreadable_audio", "truncated_audio", "decoder_crash"}
FOR_THE_CARD = ("license", "language")  # a single language counts as that of the rows
REMEDY = "Pass --overwrite to replace it or --append to add to it, or choose another --out."

_PLANNED = pa.schema({**dict.fromkeys(("id", FORMER_ID, REASON), pa.string()), CLIP: pa.int64()})


def fingerprint(recipe: Recipe, plan: Plan) -> str:
    """A hash of all that the rows depend on, apart from the audio files."""
    settings = {
        name: value for name, value in recipe.settings.items() if name not in (*FOR_THE_CARD, "exclude", "corrections")
    }
    return hash_of([settings, recipe.rows.language, recipe.rows.limit, plan.digest], recipe.files)


def hash_of(values: Sequence[object], files: Sequence[Path] = ()) -> str:
    digest = xxhash.xxh3_128(json.dumps(values).encode())
    for path in files:
        if path.suffix == ".safetensors":  # a codec's weights are past the limit for a file that is read whole
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(xxhash.xxh3_128_digest(read_bytes(path)))
    return digest.hexdigest()


def run_key(recipe: Recipe, plan: Plan, vocabulary: bytes) -> str:
    """The work of a run that was stopped is reused only by one with the same key."""
    parts: list[object] = [
        __version__,
        fingerprint(recipe, plan),
        plan.stamps,
        plan.outcome,
        plan.exclusions.text,
        recipe.drop,
    ]
    parts += [recipe.settings, recipe.file.text, plan.corpus.summary.get("build")]
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode() + vocabulary)


def already_built(corpus: StoredCorpus, recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Summary | None:
    """The summary of the corpus in the folder, if it is this command's and complete. None if it has rows to regain."""
    out, previous = corpus.folder, corpus.summary
    if previous["fingerprint"] != fingerprint(recipe, plan):
        if previous["version"] != __version__:
            raise HfspeechError(f"{out} holds a corpus that hfspeech {previous['version']} built. {REMEDY}")
        raise HfspeechError(f"{out} holds a corpus from other inputs or settings. {REMEDY}")
    try:
        StoredCorpus.open(out)
    except HfspeechError:  # a file was lost
        if previous.get("appended"):
            raise HfspeechError(
                f"{out} lacks files, and building it again would lose the rows appended since. Pass --overwrite with "
                "all its inputs."
            ) from None
        return None
    if previous["stamps"] != plan.stamps:
        has_rejects = any(split["rejected"] for split in previous["splits"].values())
        if not (has_rejects and has_stored_audio(corpus, plan)):
            raise HfspeechError(f"{out} holds a corpus from other inputs or settings: some audio has changed. {REMEDY}")
        warn("Some audio files are not as they were, so the rows that were rejected are tried again.")
        return None
    if _has_rows_to_regain(corpus, recipe.front_end, plan, pool):
        return None
    workspace.discard_runs()
    return with_new_card(corpus, recipe.settings, workspace)


def with_new_card(corpus: StoredCorpus, settings: Values, workspace: Workspace) -> Summary:
    wanted = {name: settings[name] for name in FOR_THE_CARD}
    if all(value == corpus.summary["settings"].get(name, OPTIONS[name].default) for name, value in wanted.items()):
        return corpus.summary
    chosen = {name: value for name, value in (corpus.recipe.chosen | wanted).items() if value or name not in wanted}
    text = replace(corpus.recipe, chosen=chosen).text
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest(f"{corpus.summary['build']}{text}".encode()))
    write_text(run / "corpus" / RECIPE, text)
    mark_staged(
        run, card.write_summary_and_card(run / "corpus", dict(corpus.summary), corpus.settings | wanted, corpus)
    )
    return workspace.publish(run)


def may_regain(corpus: StoredCorpus) -> bool:
    return any(_MAY_PASS.intersection(split["reasons"]) for split in corpus.splits.values())


def _has_rows_to_regain(corpus: StoredCorpus, front_end: FrontEnd, plan: Plan, pool: Pool) -> bool:
    """Decode again the rows that were lost to a cause that may pass, and only those."""
    if not may_regain(corpus):
        return False
    lost: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for reject in corpus.rejects:
        if reject["reason"] in _MAY_PASS:
            lost[reject["split"]][reject["source"], reject["id"]] = reject["reason"]
    tasks = []
    for shard in (shard for shard in plan.shards if shard.split in lost):
        reasons = _reasons_by_row(shard, lost[shard.split])
        groups = [[row] for row, reason in reasons.items() if reason == "decoder_crash"]  # each may crash again
        groups.append([row for row, reason in reasons.items() if reason != "decoder_crash"])
        tasks += [(front_end, shard, rows) for rows in groups if rows]
    for _, decoded in pool.results(_decodes_any, tasks):
        if decoded is not CRASHED and decoded:
            warn("Some rows that were rejected can be read now, so they are tried again.")
            return True
    return False


def _reasons_by_row(shard: Shard, lost: dict[tuple[str, str], str]) -> dict[int, str]:
    reasons = {}
    for table in tables.load_batches(shard.path):
        present = table.filter(is_kept(table) & (table["@size"].to_numpy() > 0))
        for row, source, name in zip(*(present[column].to_pylist() for column in (ROW, "source", "id")), strict=True):
            if (source, name) in lost:
                reasons[row] = lost[source, name]
    return reasons


def _decodes_any(front_end: FrontEnd, shard: Shard, rows: list[int]) -> bool:
    stages = stages_for(front_end)
    with AudioReader() as reader:
        chosen = (table.filter(np.isin(table[ROW].to_numpy(), rows)) for table in tables.load_batches(shard.path))
        return any(len(run_stages(stages, Batch(table, reader)).table) for table in chosen)


def check_losses(previous: StoredCorpus, recipe: Recipe, plan: Plan, discard_appended: bool) -> None:
    if previous.summary.get("appended") and not discard_appended:
        _require_appended_rows(previous, plan)
    if dropped := [text for text in previous.settings["where"] if text not in recipe.settings["where"]]:
        warn(f"The corpus was built with --where {dropped[0]!r}, and this one is not. Rows it left out come back.")
    if any("excluded" in split["reasons"] for split in previous.splits.values()):
        excluded = pa.array([each["id"] for each in previous.rejects if each["reason"] == "excluded"], pa.string())
        rows = _planned(plan, with_clips=False)
        back = rows.filter(pc.and_(pc.is_in(rows["id"], excluded), rows[REASON].is_null()))
        if len(back):
            warn(
                f"Rows that --exclude left out come back, as no list has them: {len(back):,}, such as {back['id'][0]}."
            )


def require_corrections(request: Request) -> None:
    """A person's work is given up only on request."""
    saved = request.previous.folder / CORRECTIONS
    if request.previous and saved.exists() and "corrections" not in request.chosen:
        raise HfspeechError(
            f"{request.previous.folder} was built with --corrections, which this command would lose. Give your file "
            f"again, or the corpus's copy with --corrections {saved}, or pass --corrections '' to do without."
        )


def require_split(request: Request, plan: Plan) -> None:
    """Rows that --split held out go into training only on request."""
    previous, sides = request.previous, request.previous.sides
    if "split" in request.chosen or not sides or sides.is_trial:
        return
    training = (shard for shard in plan.shards if shard.role is Role.TRAINING)
    batches = (with_keys(batch) for shard in training for batch in tables.load_batches(shard.path))
    if any(has_carved_rows(batch, sides) for batch in batches):
        shares = ",".join(f"{name}={share}" for name, share in sides.shares.items())
        raise HfspeechError(
            f"{previous.folder} was built with --split {shares}, and this command would train on the rows that were "
            f"held out. Give that again, or --config {previous.folder / RECIPE}, or pass --split '' to do without."
        )


def warn_of_lost_corrections(request: Request, plan: Plan) -> None:
    """Of the corpus that is replaced, and of the one whose recipe is followed. They may have been undone on purpose."""
    folders = [request.previous.folder] if request.previous else []
    folders += [request.config.parent] if request.config and request.recipe.is_a_corpus_own else []
    if not request.chosen.get("corrections"):
        return
    given, lost, back = by_id(plan.corrections.entries), [], []
    for entry in {entry for folder in folders for entry in saved_corrections(folder)}:
        own = list(filter(entry.shares_row, given[entry.id]))
        if entry.drop and not any(other.drop for other in own):
            back.append(entry.id)
        elif not own:
            lost.append(entry.id)
    if lost:
        warn(f"{len(lost):,} of the rows, such as {min(lost)!r}, lose their corrections, which the file now lacks.")
    if back:
        warn(f"Dropped rows come back, as --corrections no longer drops them: {len(back):,}, such as {min(back)!r}.")


def has_stored_audio(previous: StoredCorpus, plan: Plan) -> bool:
    """Whether the plan has every clip that the command stored, so that building again loses nothing."""
    rows = _stored(previous)
    return bool(_is_given(rows, plan)[0][~_was_appended(rows, previous)].all())


def _require_appended_rows(previous: StoredCorpus, plan: Plan) -> None:
    """A row whose audio has changed goes by its id, provided that half of its input's rows have not."""
    try:
        rows = _stored(previous)
    except HfspeechError as error:
        raise HfspeechError(
            f"{error} So it cannot be told whether the rows appended to {previous.folder} are given again. If they "
            "are, or may be lost, pass --discard-appended."
        ) from None
    inputs, (is_given, has_id) = rows[ROW_INPUT].fill_null(-1).to_numpy(), _is_given(rows, plan)
    is_appended = _was_appended(rows, previous)
    for number in np.unique(inputs[is_appended]):
        is_given |= (inputs == number) & has_id & (is_given[inputs == number].mean() >= 0.5)
    if (
        unmarked := previous.summary["appended"] - is_appended.sum()
    ) > 0:  # version 0.1.0 recorded only how many there are
        is_appended |= (inputs < 0) & (((inputs < 0) & ~is_given).sum() >= unmarked / 2)
    if len(lost := rows.filter(is_appended & ~is_given)):
        raise HfspeechError(
            f"--overwrite would lose {count(len(lost), 'row')} that {'were' if len(lost) > 1 else 'was'} appended to "
            f"{previous.folder}, such as {lost['id'][0]}. Give their inputs too, or pass --discard-appended to lose "
            f"them. {previous.without_its_inputs}"
        )


def _stored(corpus: StoredCorpus) -> pa.Table:
    return pa.concat_tables(planned_rows(corpus, shard).select(["id", CLIP, ROW_INPUT]) for shard in corpus.shards)


def _was_appended(rows: pa.Table, corpus: StoredCorpus) -> np.ndarray:
    numbers = [number for number, record in enumerate(corpus.inputs) if record.get("appended")]
    return np.isin(rows[ROW_INPUT].fill_null(-1).to_numpy(), numbers)


def _planned(plan: Plan, *, with_clips: bool) -> pa.Table:
    batches = (batch for shard in plan.shards for batch in tables.load_batches(shard.path))
    return pa.concat_tables(tables.conform(with_keys(batch) if with_clips else batch, _PLANNED) for batch in batches)


def _is_given(rows: pa.Table, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Whether the plan has each row's clip, and its id, less any prefix. A row without a clip goes by its id."""
    planned = _planned(plan, with_clips=True)
    names = pa.chunked_array([*planned["id"].chunks, *planned[FORMER_ID].chunks])
    has_id = pc.is_in(_last_parts(rows["id"]), _last_parts(names).combine_chunks())
    by_clip = pc.is_in(rows[CLIP], planned[CLIP].combine_chunks())
    return pc.if_else(rows[CLIP].is_null(), has_id, by_clip).to_numpy(), has_id.to_numpy()


def _last_parts(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(originals(ids), "^.*/", "")
