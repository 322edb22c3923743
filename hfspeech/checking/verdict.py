"""Every kind of finding with its remedy, and the answer to "can I train on this?" in words."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from hfspeech.checking import phrases
from hfspeech.errors import HfspeechError, HfspeechWarning
from hfspeech.splits import Role, learned_from, roles_in, with_role

SplitFigures = Mapping[str, Mapping[str, Any]]  # as `findings.summarize` gives them

HEAVY_LOSS = 0.05
MAX_UNKNOWN_RATE = 0.05
SAME_ARGUMENTS = "..."  # in a command that a corpus keeps, which must hold no local path

# If one of these is true of nearly every row, the audio is not the speech that the text says.
_SPOILING = ("silent", "duplicate_audio", "speaking_rate", "transcript_mismatch")
_FLAG_THAT_MENDS = {
    "missing_audio": "--audio-root DIR",
    "empty_text": "--column text=NAME",
    "duplicate_id": "--column id=",
    "bad_alignment": "--alignments DIR",
    "no_speaker": "--column speaker=NAME",
}

NOT_STATED = "(not stated)"
_ROUNDING_HOURS = 1e-6


class HeavyLossWarning(HfspeechWarning):
    """The commands leave this one out, since their verdict ends with it."""


class Found(NamedTuple):
    """One kind of finding about the rows that were kept."""

    kind: str
    rows: int
    droppable: int  # how many of them `--drop` would take
    corpus_wide: bool


@dataclass(frozen=True)
class Situation:
    """What was judged, and the commands that the advice builds on."""

    of: Literal["manifests", "new corpus", "stored corpus"]
    prepare: str | None = None
    check: str | None = None
    dropped: Sequence[str] = ()  # the kinds that `prepare` drops already

    @classmethod
    def after_prepare(cls, dropped: Sequence[str]) -> "Situation":
        return cls("new corpus", f"hfspeech prepare {SAME_ARGUMENTS} --overwrite", dropped=dropped)

    @classmethod
    def after_append(cls) -> "Situation":
        """No command repeats the runs that made it."""
        return cls("new corpus")


class Verdict(TypedDict):
    ready: bool
    headline: str
    loss: str
    advice: str
    command: str | None
    totals: str
    heavy_loss: str | None
    unchecked: NotRequired[str | None]  # version 0.1.0 did not say


class _Advice(NamedTuple):
    text: str
    command: str | None


def judge(splits: SplitFigures, found: Sequence[Found], situation: Situation, unchecked: Sequence[str] = ()) -> Verdict:
    reasons = _reasons(splits.values())
    faults, leaks = _faults(reasons), Counter(audio_leak=reasons["audio_leak"])
    obstacle = _obstacle(splits, faults, found, situation)
    advice = obstacle or _next_step(faults, found, situation)
    headline = "Not ready to train on" if obstacle else "Ready to train on"
    if not obstacle and not with_role(roles_in(splits), Role.TRAINING):
        headline = "Ready to score on, with nothing to train on"
        advice = advice if faults or advice.command else _Advice("Load it, and score a model.", None)
    if (lost := faults + leaks) and not obstacle:
        headline += f", without {phrases.count(lost.total(), 'row')}"
    return Verdict(
        ready=not obstacle,
        headline=headline,
        loss=_loss(splits, faults.total(), leaks.total(), reasons.total() - lost.total(), situation),
        advice=advice.text,
        command=advice.command,
        totals=_totals(lost if situation.of == "new corpus" else reasons, found),
        heavy_loss=heavy_loss(splits),
        unchecked=" ".join(unchecked) or None,
    )


def heavy_loss(splits: SplitFigures) -> str | None:
    """What to say if faults cost any split over 5% of the rows that were wanted."""
    losses = []
    for name, split in splits.items():
        reasons = _reasons([split])
        faults = _faults(reasons)
        wanted = split["written"] + reasons.total() - sum(reasons[kind] for kind in ("excluded", *NOTES))
        if faults.total() > HEAVY_LOSS * wanted:
            losses.append(
                f"{phrases.share(faults.total() / wanted)} of the split {name!r} "
                f"({faults.total():,} of {phrases.count(wanted, 'row')}, mostly {faults.most_common(1)[0][0]})"
            )
    if len(losses) > 4:
        losses[3:] = [f"over {HEAVY_LOSS:.0%} of {len(losses) - 3} more splits"]
    return f"Faults cost {' and '.join(losses)}." if losses else None


def verdict_of(summary: Mapping[str, Any]) -> Verdict:
    """A corpus of an earlier release has none, but its figures give one."""
    return summary.get("verdict") or judge(summary["splits"], [], Situation("new corpus"))


def warn_of_heavy_loss(summary: Mapping[str, Any]) -> None:
    """For `prepare`'s callers in Python, who see no verdict."""
    if message := verdict_of(summary)["heavy_loss"]:
        warnings.warn(f"{message} rejects.jsonl lists them.", HeavyLossWarning, stacklevel=3)


def _reasons(splits: Iterable[Mapping[str, Any]]) -> Counter[str]:
    return sum((Counter(split["reasons"]) for split in splits), Counter())


def _faults(reasons: Counter[str]) -> Counter[str]:
    return Counter({reason: rows for reason, rows in reasons.items() if is_fault(reason)})


def _obstacle(
    splits: SplitFigures, faults: Counter[str], found: Sequence[Found], situation: Situation
) -> _Advice | None:
    """The first thing that stands in the way of training."""
    again = situation.check or situation.prepare
    if heavy_loss(splits):
        return _mend(*faults.most_common(1)[0], again)
    roles = roles_in(splits)
    if (neither := with_role(roles, Role.NEITHER)) and not with_role(roles, Role.TRAINING):
        return _Advice(f"No split is for training. To train on {neither[0]!r}, give its manifest as train=FILE.", None)
    training = [splits[name] for name in learned_from(roles)]
    if not any(split["written"] for split in training):
        reasons = _reasons(training)
        return _mend(*reasons.most_common(1)[0], again) if reasons else _Advice("There is no training row.", None)
    if (unknown := max(split["unknown_rate"] for split in training)) > MAX_UNKNOWN_RATE:
        text = f"{phrases.share(unknown)} of the training tokens are not in the vocabulary. Match the text to it."
        return _Advice(text, again and f"{again} --normalize RULE,...")
    for finding in found:
        if finding.kind == "audio_leak":
            text = (
                f"audio_leak, in {phrases.count(finding.rows, 'row')}. Build the corpus again, which leaves them out."
            )
            return _Advice(text, situation.prepare)
        if finding.corpus_wide and finding.kind in _SPOILING:
            text = f"Nearly every row has {finding.kind}. See that the right audio, channel and text are read."
            return _Advice(text, again and f"{again} --column FIELD=NAME")
    return None


def _next_step(faults: Counter[str], found: Sequence[Found], situation: Situation) -> _Advice:
    builds = situation.of == "manifests"
    if faults and builds:
        text = f"{_about(*faults.most_common(1)[0])} Or build the corpus without them."
        return _Advice(text, situation.prepare)
    if faults:
        return _Advice(_about(*faults.most_common(1)[0]), situation.prepare)
    if warnings := [finding for finding in found if finding.droppable and not finding.corpus_wide]:
        return _drop(max(warnings, key=lambda finding: finding.droppable), situation)
    return _Advice("Build the corpus.", situation.prepare) if builds else _Advice("Load it, and train.", None)


def _about(kind: str, rows: int) -> str:
    return f"{kind}, in {phrases.count(rows, 'row')}. {REMEDIES[kind]}"


def _mend(kind: str, rows: int, again: str | None) -> _Advice:
    if kind == "too_long":
        return _Advice(_about(kind, rows), "hfspeech segment RECORDINGS --out segments.jsonl")
    return _Advice(_about(kind, rows), again and f"{again} {_FLAG_THAT_MENDS.get(kind, '')}".rstrip())


def _drop(finding: Found, situation: Situation) -> _Advice:
    text = _about(finding.kind, finding.rows)
    if finding.kind == "transcript_mismatch":
        return _Advice(text, situation.check and f"{situation.check} --json > findings.json")
    kinds = ",".join(dict.fromkeys([*situation.dropped, finding.kind]))
    return _Advice(text, situation.prepare and f"{situation.prepare} --drop {kinds}")


def _loss(splits: SplitFigures, to_faults: int, to_leaks: int, on_request: int, situation: Situation) -> str:
    kept = sum(split["written"] for split in splits.values())
    lasting = phrases.length(3600 * sum(split["hours"] for split in splits.values()))
    causes = {"to faults": to_faults, "as leaks": to_leaks, "to the options": on_request}
    parts = [f"{rows:,} {cause}" for cause, rows in causes.items() if rows]
    keeps, loses = ("keeps", "loses") if situation.of != "manifests" else ("would keep", "lose")
    if situation.of == "stored corpus":
        keeps, loses = "holds", "would lose"
    return f"It {keeps} {phrases.count(kept, 'row')} ({lasting}), and {loses} {' and '.join(parts) or 'none'}."


def _totals(rejected: Counter[str], found: Sequence[Found]) -> str:
    levels: Counter[str] = Counter()
    for kind, rows in [*rejected.items(), *((each.kind, each.rows) for each in found if not each.corpus_wide)]:
        levels[severity(kind)] += rows
    totals = f"{phrases.count(levels['error'], 'error')}, {phrases.count(levels['warning'], 'warning')}"
    if remarks := sum(finding.corpus_wide for finding in found):
        return f"{totals}, and {phrases.count(remarks, 'remark')} on the whole corpus."
    return f"{totals}." if levels["error"] or levels["warning"] else "No problems found."


_BOUNDS = [
    f"{side}_{length}" for side in ("min", "max") for length in ("input_len", "output_len", "output_input_ratio")
]

# Rows that `prepare` leaves out, by reason.
ERRORS = {
    "bad_record": "Correct these lines. If a field is taken for the wrong thing, use --column FIELD=NAME or FIELD=.",
    "duplicate_id": "Give each row its own id, or pass --column id= to have ids made from the paths.",
    "missing_audio": "If the audio lies elsewhere, pass --audio-root DIR; if its column has an unusual name, "
    "--column audio=NAME.",
    "unsupported_audio": "Write this audio to plain files, and list those.",
    "unreadable_audio": "Fetch these files again, or convert them to WAV or FLAC.",
    "truncated_audio": "Fetch these files again: they were cut short.",
    "decoder_crash": "Fetch these files again, or convert them to WAV or FLAC.",
    "bad_segment": "Check that times are in seconds and channels count from 0.",
    "too_short": "Remove these rows, or check their segment times.",
    "too_long": "Cut these recordings into utterances with hfspeech segment.",
    "non_finite": "Make these files again: they hold values that are not numbers.",
    "bad_features": "Make these feature files again, all with the same settings.",
    "empty_text": "If the transcripts' column has an unusual name, pass --column text=NAME. If there are none, "
    "hfspeech segment --transcribe MODEL writes them, and --unit none does without.",
    "bad_text": "Write out in words what cannot be read aloud; or, for espeak, use --cleaner none.",
    "unvoiced": "Listen to these clips: they hold no voiced speech. To keep them, take pitch out of --add.",
    "unknown_token": "Add the tokens to the vocabulary, or leave out --vocab to have one learned.",
    "bad_alignment": "Align these rows again; if the TextGrids lie elsewhere, pass --alignments DIR.",
    "no_speaker": "Pass --column speaker=NAME, or do without --cmvn speaker and --add speaker_id.",
    "excluded": "--exclude takes every row that its file names, for a warning too. To choose by kind, use --drop.",
    "ctc_infeasible": "Subsample less, or use larger units (--unit spm). Their CTC loss would be infinite.",
    **dict.fromkeys(_BOUNDS, "Widen the bound, if these rows should be kept."),
    "max_input_len": "Widen the bound, or cut long recordings into utterances with hfspeech segment.",
    "audio_leak": "This audio is in both a training and a held-out split, so prepare keeps it on one side only.",
}
WARNINGS = {
    "transcript_mismatch": "Listen, and correct them; or save check --json and give it to prepare --exclude.",
    "duration_mismatch": "Check that these are the right files. The decoded length is the one used.",
    "silent": "Check the channel and the segment times, or use prepare --drop silent.",
    "clipped": "Listen to the worst; prepare --drop clipped leaves them out.",
    "flat_topped": "These were clipped and then turned down. Listen to the worst, or use prepare --drop flat_topped.",
    "noisy": "Noise spoils a synthetic voice, but may help a recogniser. Listen, or use prepare --drop noisy.",
    "narrow_band": "These were recorded at a lower rate, or muffled. Find the originals, or use prepare --drop "
    "narrow_band.",
    "long_silence": "Cut the silence out, or use prepare --drop long_silence.",
    "cut_off": "A word may be cut. Widen the segments, or use prepare --drop cut_off.",
    "duplicate_audio": "Use prepare --drop duplicate_audio to keep only the first copy.",
    "speaking_rate": "It may be another clip's text, or only a part. Listen, or use prepare --drop speaking_rate.",
    "rare_character": "Correct the transcripts, or use --normalize, such as nfkc,lower,punctuation.",
    "text_leak": "Expected of commands and digits. Otherwise use prepare --drop text_leak, or --split-by text.",
    "speaker_leak": "Expected if the model is for these speakers. Otherwise make splits with --split-by speaker.",
}
# Nothing is wrong with these rows, so `check` counts them and does not list them.
NOTES = {
    "not_selected": "As --where, --max-hours or --max-per-speaker asked.",
    "held_out_group": "Training on these would spoil a split that --split made.",
}
REMEDIES = ERRORS | WARNINGS | NOTES
DROPPABLE = {*WARNINGS}  # these cost a row only under --drop
LEAKS = ("audio_leak", "text_leak", "speaker_leak")
_NO_FAULTS = {*_BOUNDS, "ctc_infeasible", "excluded", "audio_leak", *NOTES, *DROPPABLE}


def severity(kind: str) -> str:
    if kind in NOTES:
        return "note"
    return "warning" if kind in WARNINGS else "error"


def is_fault(reason: str) -> bool:
    """Whether a row rejected for this reason was lost to a fault, and not left out by an option or as a leak."""
    return reason not in _NO_FAULTS


def check_droppable(kinds: list[str]) -> None:
    for kind in kinds:
        if kind == "transcript_mismatch":
            raise HfspeechError(
                "To drop transcript_mismatch, save `check --listen MODEL --json` and give it to --exclude."
            )
        if kind not in REMEDIES:
            raise HfspeechError(f"--drop does not know {kind!r}. Choose from: {', '.join(sorted(REMEDIES))}.")


def breakdowns(splits: SplitFigures) -> dict[str, dict[str, float]]:
    """For each of those that has several names, the hours under each name over all the splits, most first."""
    total = sum(split["hours"] for split in splits.values())
    found = {}
    for subject in ("corpus", "language", "transcriber"):
        hours: Counter[str] = Counter()
        for split in splits.values():
            hours.update(split.get(f"hours_by_{subject}", {}))
        named: dict[str, float] = dict(hours.most_common())
        if (rest := total - hours.total()) > _ROUNDING_HOURS:
            named[NOT_STATED] = rest
        if len(named) > 1:
            found[subject] = named
    return found
