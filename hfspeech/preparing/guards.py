"""The reasons for which a run stops rather than write a corpus that would train badly, or would not fit."""

import functools
import shutil
from collections import Counter
from itertools import islice

import pyarrow.compute as pc

from hfspeech.checking import findings, phrases
from hfspeech.checking.kinds import DROPPABLE, REMEDIES, is_fault
from hfspeech.checking.verdict import MAX_UNKNOWN_RATE
from hfspeech.columns import LABELS, ROW_LANGUAGE
from hfspeech.errors import HfspeechError, RunError, warn
from hfspeech.features.cmvn import Cmvn, check_width
from hfspeech.models.answers import AnswerLabeller, special_ids
from hfspeech.models.catalogue import labeller_of
from hfspeech.models.ctc import CtcEncoder
from hfspeech.models.proofs import Labelled, prove
from hfspeech.models.recognition import RecognitionFamily
from hfspeech.models.whisper import TIMESTAMP
from hfspeech.plan.planner import Plan
from hfspeech.preparing.workspace import Workspace
from hfspeech.progress import tell
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.job import Job
from hfspeech.scan.learning import is_extendable
from hfspeech.scan.scanning import Scan
from hfspeech.stages.batch import Batch, TokenCounts
from hfspeech.stages.labelling import Label
from hfspeech.text.base import SpeechTokenizer
from hfspeech.text.encoding import Tokenizer
from hfspeech.text.tokenizer_classes import ToLearn
from hfspeech.text.units import UnitTokenizer

_HOPELESS_UNKNOWN_RATE, _EARLY_TOKENS = 0.5, 20_000
_PROVED_ROWS = 8
_PEAK_OVER_FINAL = 1.3
_FLAC_BYTES_A_SAMPLE = 1.3
_MATCH_THE_TEXT = (
    "Match the text to the vocabulary with --normalize (such as lower, upper or punctuation), check --unit, or leave "
    "out --vocab and --tokenizer to learn a vocabulary from this text."
)
_BREAKS = "A vocabulary cannot hold tabs or line breaks: add whitespace to --normalize, to turn them into spaces."


def check_disk(job: Job, plan: Plan, workspace: Workspace) -> None:
    out = workspace.out
    front_end = job.front_end
    bytes_a_second = 0.0
    if front_end.has_features:
        bytes_a_second += front_end.sampling_rate / front_end.hop_length * front_end.width * 4
    if any(column.sampling_rate for column in job.columns):
        bytes_a_second += front_end.sampling_rate * _FLAC_BYTES_A_SAMPLE
    needed = plan.seconds * bytes_a_second * (_PEAK_OVER_FINAL if job.writer is None else 1)
    needed -= sum(path.stat().st_size for path in job.folder.rglob("*"))  # done by an earlier run
    if needed > (free := shutil.disk_usage(out).free):
        if not any(job.folder.glob("*.tally")):
            workspace.discard_runs()
        raise HfspeechError(
            f"About {plan.seconds / 3600:.1f} hours need up to {needed / 1e9:.2f} GB more of disk space, but {out} has "
            f"{free / 1e9:.2f} GB free. Free some, or choose another --out."
        )


def check_given(recipe: Recipe, plan: Plan) -> None:
    """Statistics of another width, or a vocabulary for another case or language, need not wait for the decoding."""
    if isinstance(recipe.cmvn, Cmvn):
        check_width(recipe.cmvn, recipe.front_end.width)
    if recipe.tokenizer is None or isinstance(recipe.tokenizer, ToLearn) or recipe.extends_vocabulary:
        return
    counts = TokenCounts()
    if recipe.rows.appends and not recipe.rows.for_synthesis and isinstance(recipe.tokenizer, UnitTokenizer):
        for table in plan.training_rows():  # the scan rejects such rows, and does not count their tokens
            counts.add(Label(recipe.tokenizer, rules=recipe.rows.text_rules)(Batch(table)).tokens)
        if counts.unknown_rate > MAX_UNKNOWN_RATE:
            raise _too_many_unknown("the new training rows", counts, _to_give_ids(recipe.tokenizer, plan))
        return
    for table in islice(plan.training_rows(), 3):
        counts.add(Label(recipe.tokenizer, rules=recipe.rows.text_rules)(Batch(table.slice(0, 200))).tokens)
    if counts.total >= _EARLY_TOKENS and counts.unknown_rate > _HOPELESS_UNKNOWN_RATE:
        raise _too_many_unknown("the first training rows", counts, _MATCH_THE_TEXT)


def _to_give_ids(tokenizer: Tokenizer, plan: Plan) -> str:
    if is_extendable(tokenizer):
        return "To give them ids, run the command again with --extend-vocab. Or correct the transcripts."
    return (
        f"This vocabulary cannot be extended. Correct the transcripts, or build it again {plan.corpus.how_to_rebuild}."
    )


def prove_labels(recipe: Recipe, job: Job, plan: Plan) -> None:
    """On the first rows that the model will be given. If none is fit for it, the scan will say why."""
    family, tokenizer = recipe.family, job.tokenizer
    labeller = labeller_of(tokenizer)
    gives_phones = labeller.column != LABELS.name or getattr(tokenizer, "do_phonemize", False)
    if not isinstance(family, RecognitionFamily) or tokenizer is None or gives_phones:
        return
    if isinstance(tokenizer, SpeechTokenizer) and not isinstance(family, CtcEncoder):  # only in a corpus of 0.1.0
        return
    family = family.using(tokenizer)
    language_fault = functools.cache(family.language_fault)
    sound: list[Labelled] = []
    changed: list[Labelled] = []
    for table in islice(plan.rows(), 3):
        rows = table.select(["text", ROW_LANGUAGE]).slice(0, 200)  # without `segments`, which give timestamps
        texts = pc.replace_substring_regex(rows["text"].combine_chunks(), TIMESTAMP.pattern, "")
        encoded = labeller.encode(texts, rows)
        for place, row in enumerate(map(Labelled, texts.to_pylist(), encoded.ids.to_pylist(), rows[1].to_pylist())):
            if row.text.strip() and place not in encoded.faults and not language_fault(row.language):
                if place not in encoded.unknown:
                    sound.append(row)
                elif isinstance(labeller, AnswerLabeller) and special_ids(tokenizer).isdisjoint(row.labels[:-1]):
                    changed.append(row)  # by a tokenizer that has all its tokens
    if rows := (sound or changed)[:_PROVED_ROWS]:
        shown = prove(family, rows)
        tell(
            f"The labels are proved on {phrases.count(len(rows), 'row')}. Of the first, the loss counts what is in ⟦ ⟧:"
        )
        tell(f"  {shown}")


def check_columns(job: Job, plan: Plan) -> None:
    names = [column.name for column in job.columns]
    if plan.corpus and plan.new_shards and names != plan.corpus.summary["columns"]:
        raise HfspeechError(f"The new rows would have the columns {names}, which are not the corpus's.")


def warn_of_outcome(scan: Scan, recipe: Recipe) -> None:
    for split in (split for split in scan.splits if not len(scan.table[scan.in_split(split)])):
        warn(f"No row of the split {split!r} is usable, so it is left out. rejects.jsonl says why.")
    # The verdict counts the leaks of the whole corpus, among which the new ones would not show.
    for group in findings.leaks(scan) if scan.plan.corpus else ():
        if len(new := group.positions[scan.is_new[group.positions]]):
            what, example = "speaker" if group.kind == "speaker_leak" else "sentence", scan.table["id"][new[0]]
            warn(f"{len(new):,} of the new training rows, such as {example}, share a {what} with a held-out split.")
    if recipe.rows.appends:
        _warn_of_rows_to_regain(scan)
    if recipe.settings["unit"] == "word" and scan.loses_stored_rows:
        warn("The vocabulary keeps the words of the rows taken out. To be rid of them, build with --overwrite.")
    if recipe.keeps_plain_text and not (recipe.front_end.has_features or recipe.settings["codec"]):
        _warn_of_other_rates(scan, recipe)


def _warn_of_rows_to_regain(scan: Scan) -> None:
    """An append loses rows that a first build would have kept."""
    corpus, lost = scan.plan.corpus, Counter(reject["reason"] for _, reject in scan.rejects())
    if lost["unknown_token"] and isinstance(scan.job.tokenizer, UnitTokenizer):
        warn(
            f"Left out for tokens that the vocabulary lacks: {phrases.count(lost['unknown_token'], 'new row')}. "
            f"{_to_give_ids(scan.job.tokenizer, scan.plan)}"
        )
    if lost["held_out_group"] and corpus.carved:
        warn(
            f"Left out as held_out_group: {phrases.count(lost['held_out_group'], 'new row')}. To score on such rows, "
            f"list them alone and append that as {' or '.join(f'{split}=FILE' for split in corpus.carved)}, or build "
            f"the corpus again {corpus.how_to_rebuild}."
        )


def _warn_of_other_rates(scan: Scan, recipe: Recipe) -> None:
    """Whoever names no rate expects the audio to keep its own."""
    rate, of_new_rows = recipe.front_end.sampling_rate, scan.table["rate"].filter(scan.is_new).drop_null()
    others = of_new_rows.filter(pc.not_equal(of_new_rows, rate))
    if len(others) and "sampling_rate" not in recipe.file.chosen:
        rates = ", ".join(map(str, sorted(others.unique().to_pylist())))
        warn(
            f"A corpus has one sampling rate, so {phrases.count(len(others), 'row')} at {rates} Hz had to be resampled "
            f"to {rate} Hz. To choose another rate, build it with --sampling-rate."
        )


def check_scan(scan: Scan) -> None:
    appends = bool(scan.plan.corpus)
    _check_channels(scan)
    _check_unknown(
        scan, "Pass --extend-vocab to give them ids, or correct the transcripts." if appends else _MATCH_THE_TEXT
    )
    if not len(scan.table) or not (appends or scan.of_shards(lambda shard: shard.split in scan.learned_from).any()):
        raise _none_usable(scan, scan.splits if appends else scan.learned_from, "training")
    if appends and not scan.is_new.any() and scan.plan.new_shards and not scan.plan.superseded:
        new_reasons = {reject["reason"] for _, reject in scan.rejects()}
        if all(map(is_fault, new_reasons)):
            raise _none_usable(scan, scan.splits, "new")


def _check_channels(scan: Scan) -> None:
    (group,), is_new = findings.different_channels(scan), scan.is_new
    if len(new := group.positions[is_new[group.positions]]) and findings.fills_an_input(scan, group, is_new):
        raise HfspeechError(
            f"different_channels: in {len(new):,} of {phrases.count(is_new.sum(), 'row')}, such as "
            f"{scan.name_of(new[0])}, the channels take turns, as two people on a call do. Say whom the transcripts "
            "are of: pass --channel left, right or mix (for both), or give each row a `channel` column."
        )


def _check_unknown(scan: Scan, remedy: str) -> None:
    for split in scan.learned_from:
        if scan.counts[split].unknown_rate > MAX_UNKNOWN_RATE:
            raise _too_many_unknown(f"the split {split!r}", scan.counts[split], remedy)
    if any(_has_breaks(counts) for counts in scan.counts.values()):
        warn(f"Some tokens are unknown. {_BREAKS}")


def _none_usable(scan: Scan, splits: list[str], which: str) -> RunError:
    reasons = Counter(reject["reason"] for shard, reject in scan.rejects() if shard.split in splits)
    reason, count = reasons.most_common(1)[0]
    example = next(reject for shard, reject in scan.rejects() if shard.split in splits and reject["reason"] == reason)
    remedy = f"Take {reason} out of --drop." if reason in DROPPABLE else REMEDIES[reason]
    if reason == "unknown_token" and scan.plan.corpus and isinstance(scan.job.tokenizer, UnitTokenizer):
        remedy = _to_give_ids(scan.job.tokenizer, scan.plan)
    return RunError(
        f"No {which} row is usable. The commonest cause is {reason}, in {count} of "
        f"{phrases.count(reasons.total(), 'row')}, such as {example['source']}: {example['detail']}. {remedy}"
    )


def _has_breaks(counts: TokenCounts) -> bool:
    return any(token in counts.unknown for token in "\t\r\n")


def _too_many_unknown(where: str, counts: TokenCounts, remedy: str) -> RunError:
    commonest = ", ".join(f"{token[:30]!r} ({count})" for token, count in counts.unknown.most_common(10))
    message = (
        f"{counts.unknown_rate:.1%} of the tokens in {where} are unknown; the limit is {MAX_UNKNOWN_RATE:.0%}. "
        f"The commonest: {commonest}. {remedy}"
    )
    return RunError(f"{message} {_BREAKS}" if _has_breaks(counts) else message)
