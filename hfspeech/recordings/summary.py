"""What a run kept of its audio and its text."""

from collections import Counter
from dataclasses import dataclass, field

from hfspeech.errors import warn
from hfspeech.manifests.timed.cues import Cue
from hfspeech.recordings.recording import InputRecording, Outcome
from hfspeech.text.normalize import wording

_WARNINGS = 10  # recordings lost whole that are named as it happens


@dataclass
class Totals:
    recordings: int = 0
    rows: int = 0
    seconds_in: float = 0.0
    seconds_kept: float = 0.0
    letters_in: int = 0
    letters_kept: int = 0


@dataclass
class SegmentSummary:
    totals: dict[str, Totals] = field(default_factory=dict)  # by the kind of text that came with the audio
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # each reason's first case
    unlabelled_rows: int = 0
    _failures: int = 0
    _books: set[str] = field(default_factory=set)

    @property
    def rows(self) -> int:
        return sum(totals.rows for totals in self.totals.values())

    def add(self, recording: InputRecording, outcome: Outcome) -> None:
        kind = "unusable" if recording.fault else "timed" if recording.cues else "untimed" if recording.text else "none"
        totals = self.totals.setdefault(kind, Totals())
        totals.recordings += 1
        totals.rows += len(outcome.rows)
        totals.seconds_in += outcome.seconds
        totals.seconds_kept += sum(row["duration"] for row in outcome.rows)
        totals.letters_kept += sum(len(wording(row["text"])) for row in outcome.rows)
        totals.letters_in += sum(len(wording(cue.text)) for _, cue in recording.cues if isinstance(cue, Cue))
        if recording.text not in self._books:
            totals.letters_in += len(wording(recording.text))
        if recording.shares_text:
            self._books.add(recording.text)
        self.unlabelled_rows += sum(not row["text"] for row in outcome.rows)
        for reject in outcome.rejects:
            self.reasons[reject["reason"]] += 1
            self.examples.setdefault(reject["reason"], f"{reject['source']}: {reject['detail']}")
        self._failures += bool(outcome.failure)
        if outcome.failure and self._failures <= _WARNINGS:
            warn(f"Kept nothing of {recording.id}: {outcome.failure.rstrip('.')}.")
