"""Pieces as the lines of a manifest, and what is left out as the lines of its rejects."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hfspeech.languages import language_code
from hfspeech.manifests.timed.cues import Cue, TimedPhrase
from hfspeech.recordings.options import SegmentOptions
from hfspeech.recordings.pieces import Omission, Piece
from hfspeech.recordings.recording import InputRecording, ManifestRow, RejectLine

_LONGEST_QUOTE = 2000  # characters of a reject's text; it may be the rest of a book


def bounds_of(pieces: Sequence[Piece]) -> tuple[float, float]:
    return pieces[0].start, max(piece.end for piece in pieces)


def text_of(pieces: Sequence[Piece]) -> str:
    return "".join(piece.text for piece in pieces).strip()


def outside_bounds(pieces: Sequence[Piece], options: SegmentOptions) -> Omission | None:
    start, end = bounds_of(pieces)
    duration = round(end - start, 6)
    if duration > options.max_duration:
        detail = f"{duration:g} s is over --max-duration {options.max_duration:g}; with --aligner a long cue is cut"
        return Omission("too_long", detail, text_of(pieces), start, end)
    if duration < options.min_duration or duration <= 0:
        detail = f"{duration:g} s is under --min-duration {options.min_duration:g}"
        return Omission("too_short", detail, text_of(pieces), start, end)
    return None


def as_row(name: str, pieces: Sequence[Piece], recording: InputRecording, options: SegmentOptions) -> ManifestRow:
    start, end = bounds_of(pieces)
    confidences = [piece.confidence for piece in pieces if piece.confidence is not None]
    # Whisper's timestamps cannot overlap, though cues may.
    ends = [*(min(piece.end, following.start) for piece, following in itertools.pairwise(pieces)), end]
    sentences = [TimedPhrase(piece.text.strip(), piece.start, stop) for piece, stop in zip(pieces, ends, strict=True)]
    cue = next((cue for _, cue in recording.cues if isinstance(cue, Cue)), None)
    known = {
        "channel": recording.audio.channel,
        "speaker": pieces[0].speaker,
        "language": language_code(options.language) or (cue.language if cue else None),
        "transcribed_by": cue.transcribed_by if cue else None,
        "confidence": min(confidences, default=None),
        "segments": _relative((span for span in sentences if span.text), start, end) or None,
        "words": _relative((word for piece in pieces for word in piece.words), start, end) or None,
    }
    row = {"id": name, **_placement(recording, start, end), "text": text_of(pieces), **recording.labels}
    return row | {key: value for key, value in known.items() if value is not None}


def with_fields(row: ManifestRow, fields: Mapping[str, Any]) -> ManifestRow:
    """A clip keeps its manifest's other fields. Its own segments say more than our one for the whole."""
    return row | {key: value for key, value in fields.items() if key not in row or key == "segments"}


def as_reject(omission: Omission, recording: InputRecording) -> RejectLine:
    source = recording.source if omission.line is None else f"{recording.source}:{omission.line}"
    reject: RejectLine = {"id": recording.id, "source": source, "reason": omission.reason, "detail": omission.detail}
    if omission.start is not None and omission.end is not None:
        reject |= _placement(recording, omission.start, omission.end)
    if text := omission.text.strip():
        half = _LONGEST_QUOTE // 2
        reject["text"] = text if len(text) <= _LONGEST_QUOTE else f"{text[:half]} […] {text[-half:]}"
    return reject


def _placement(recording: InputRecording, start: float, end: float) -> dict[str, float]:
    return {"offset": round((recording.audio.offset or 0.0) + start, 6), "duration": round(end - start, 6)}


def _relative(spans: Iterable[TimedPhrase], start: float, end: float) -> list[dict[str, str | float]]:
    def within(time: float) -> float:
        return min(round(max(time - start, 0.0), 3), round(end - start, 6))

    return [
        {"text": span.text, "start": within(span.start), "end": within(max(span.start, span.end))} for span in spans
    ]
