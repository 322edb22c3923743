"""One recording to its rows and rejects: by its timed text, by aligning its untimed text, or at its pauses."""

import functools
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hfspeech.audio.decode import AudioReader
from hfspeech.errors import RowError
from hfspeech.languages import language_code
from hfspeech.manifests import fields
from hfspeech.manifests.timed.cues import Cue, TimedPhrase
from hfspeech.manifests.times import time_name
from hfspeech.models.catalogue import has_adapters
from hfspeech.models.recogniser import Recogniser
from hfspeech.segmenting.aligner import SpelledText, align_clip, align_sentences, doubted, spell
from hfspeech.segmenting.aligner_models import load_aligner
from hfspeech.segmenting.by_voice import VoiceFinder
from hfspeech.segmenting.emissions import Alphabet, Emissions
from hfspeech.segmenting.language_fit import LEAST_FIT, REMEDY, language_fit
from hfspeech.segmenting.long_audio import BlockReader, InputRecording, ManifestRow, OnProgress, Outcome, RejectLine
from hfspeech.segmenting.pieces import (
    Omission,
    Piece,
    PiecesAndOmissions,
    Word,
    cue_pieces,
    cue_words,
    pack,
    spoken_cues,
)
from hfspeech.segmenting.segment_options import ENGLISH_ALIGNER, SegmentOptions
from hfspeech.segmenting.speaker_labels import script_words, without_labels
from hfspeech.segmenting.spoken_numbers import spoken_text
from hfspeech.voices.diarise import Voice

_CHARACTERS_PER_SECOND = 60  # a short recording with more text than this is an excerpt, not a clip
_TRANSCRIBED_AT_ONCE = 8
_LOADED_ALIGNERS = 2  # a manifest may hold many languages

_LONGEST_QUOTE = 2000  # characters of a reject's text; it may be the rest of a book

CHARACTERS = "@characters"  # in a chapter's reject: which part of the book the chapter lacks

# Fields that give a whole recording's words, length or file, and so are false of a row that is cut from it.
_OF_THE_WHOLE = {
    *("spoken_text", "segments", "words", "phones", "tones", "durations", "num_samples", "num_frames"),
    *(name for column in ("id", "text", "audio_path", "duration") for name in fields.USUAL_NAMES[column].split()),
}


class _Heard(NamedTuple):
    spelled: SpelledText
    emissions: Emissions
    alphabet: Alphabet


class Segmenter:
    """Threads may share it. Each model is loaded when a recording first needs it."""

    def __init__(self, options: SegmentOptions) -> None:
        self._options = options
        self._loading = threading.Lock()
        self._acoustic_model = functools.lru_cache(_LOADED_ALIGNERS)(
            lambda name, language: load_aligner(name, language, options.device)
        )
        self._has_adapters = functools.cache(has_adapters)
        self._recogniser = functools.cache(lambda name: Recogniser(name, options.device))
        self.voice_finder = VoiceFinder(options)

    def __call__(self, recording: InputRecording, on_progress: OnProgress) -> Outcome:
        stated = self._options.language or language_code(recording.labels.get("language"))
        cue = _first_cue(recording)
        options = replace(self._options, language=stated or (cue.language if cue else None))
        seconds = 0.0
        try:
            if recording.fault:
                raise recording.fault
            with AudioReader(reads_gaps=True) as reader:
                blocks = BlockReader(recording.audio, reader, options.language)
                seconds = blocks.seconds
                outcome = self._segment(recording, blocks, options, on_progress)
                return replace(outcome, track_choices=reader.track_choices)
        except RowError as fault:
            fit = 0.0 if fault.reason == "not_spoken" and not options.language else None
            return _lost(recording, fault, seconds, fit)

    def _segment(
        self, recording: InputRecording, blocks: BlockReader, options: SegmentOptions, on_progress: OnProgress
    ) -> Outcome:
        is_clip = not (recording.cues or recording.shares_text) and round(blocks.seconds, 6) <= options.max_duration
        is_clip = is_clip and len(recording.text) <= _CHARACTERS_PER_SECOND * max(blocks.seconds, 1)
        recogniser = None if recording.cues or recording.text else options.transcribe
        cues, omissions = spoken_cues(recording.cues)
        heard, voices = None, dict[str, Voice]()
        if recording.cues and not (cues and options.aligner):
            pieces, left_out = cue_pieces(cues, blocks.seconds, options)
        elif cues or recording.text:
            words = cue_words(cues) if cues else script_words(recording.text)
            heard = self._run_aligner(words, blocks, options, on_progress)
            spoken = heard.spelled.words
            is_clip = is_clip and len({word.speaker for word in spoken} - {None}) < 2
            if is_clip:
                has_lost_labels = any(word.label_length for word in spoken)
                text = "".join(word.text for word in spoken) if has_lost_labels else recording.text
                pieces, left_out = _as_clip(text, heard, blocks.seconds, options)
            else:
                pieces, left_out = align_sentences(heard.spelled, heard.emissions, blocks.seconds, options)
        else:
            # Beside transcribing, finding pauses and voices takes no time worth showing.
            shown = (lambda _: on_progress(0)) if recogniser else on_progress
            pieces, left_out, voices, is_clip = self.voice_finder.cut(recording, blocks, is_clip, shown)
        omissions += left_out

        fit = language_fit([*pieces, *omissions]) if heard and not options.language else None
        if fit is not None and fit < LEAST_FIT and not is_clip:  # a clip is too short to tell, and gets no language
            detail = f"the confidence is {fit:.2f} throughout, so it may be in another language. {REMEDY}"
            return _lost(recording, RowError("low_confidence", detail), blocks.seconds, fit)
        if fit is not None and fit >= LEAST_FIT and options.aligner_name() == ENGLISH_ALIGNER:
            options = replace(options, language="en")

        if options.speakers or options.like:
            if recording.cues or recording.text:
                shown = (lambda _: on_progress(1)) if heard else on_progress
                pieces, left_out, voices, _ = self.voice_finder.sort(recording, blocks, pieces, is_clip, shown)
                omissions += left_out
            if any(piece.speaker for piece in pieces):  # a clip that is too short to tell keeps its label
                labels = {key: value for key, value in recording.labels.items() if key != "speaker"}
                recording = replace(recording, labels=labels)

        packed = []
        for row in pack(pieces, options):
            if omission := outside_bounds(row, options):
                omissions.append(omission)
            else:
                packed.append(row)
        if recogniser:
            results = list(self._transcribed(packed, blocks, recogniser, options.language, on_progress))
            packed = [[result] for result in results if isinstance(result, Piece)]
            omissions += [result for result in results if isinstance(result, Omission)]
            recording = replace(recording, labels={**recording.labels, "transcribed_by": recogniser})

        names = [recording.id] * len(packed) if is_clip else row_ids(recording, packed, pieces)
        others = {
            key: value
            for key, value in recording.other_fields.items()
            if not _is_time(key, value) and (is_clip or fields.canonical(key) not in _OF_THE_WHOLE)
        }
        kept = [
            with_fields(as_row(name, row, recording, options, heard), others)
            for name, row in zip(names, packed, strict=True)
        ]
        rejects = [as_reject(omission, recording) for omission in omissions]
        unnamed = {name: [seconds, *vector.tolist()] for name, (vector, seconds) in voices.items()}
        return Outcome(kept, rejects, blocks.seconds, language_fit=fit, voices=unnamed)

    def _run_aligner(
        self, words: list[Word], blocks: BlockReader, options: SegmentOptions, on_progress: OnProgress
    ) -> _Heard:
        if not words:
            raise RowError("empty_text", "the text has no words")
        with self._loading:
            language = options.language if options.aligner and self._has_adapters(options.aligner) else None
            model = self._acoustic_model(options.aligner_name(), language)
        spelled = spell(words, model.alphabet)  # first, as it may refuse the text
        book = "".join(word.text for word in words)
        emissions = model.emissions(blocks, on_progress, book, options.language)
        return _Heard(without_labels(spelled, emissions, model.alphabet, blocks.seconds), emissions, model.alphabet)

    def _transcribed(
        self,
        packed: Sequence[Sequence[Piece]],
        blocks: BlockReader,
        model: str,
        language: str | None,
        on_progress: OnProgress,
    ) -> Iterator[Piece | Omission]:
        with self._loading:
            recogniser = self._recogniser(model)
        for first in range(0, len(packed), _TRANSCRIBED_AT_ONCE):
            spans = [bounds_of(row) for row in packed[first : first + _TRANSCRIBED_AT_ONCE]]
            texts = recogniser.transcribe([blocks.clip(start, end) for start, end in spans], language)
            for row, (start, end), text in zip(packed[first:], spans, texts, strict=False):
                if isinstance(text, str):
                    yield Piece(text, start, end, speaker=row[0].speaker)
                else:
                    yield Omission(text.reason, text.detail, "", start, end)
            on_progress(spans[-1][1] / blocks.seconds)


def _as_clip(text: str, heard: _Heard, seconds: float, options: SegmentOptions) -> PiecesAndOmissions:
    words, confidence = align_clip(heard.spelled, heard.emissions, seconds)
    piece = Piece(text, 0.0, seconds, words=words, confidence=confidence)
    if confidence >= options.min_confidence:
        return [piece], []
    detail = f"the text does not match the speech: the confidence is {confidence}, under {options.min_confidence:g}"
    return [], [doubted(piece, detail)]


def _lost(recording: InputRecording, fault: RowError, seconds: float, fit: float | None) -> Outcome:
    return Outcome([], [as_reject(Omission(fault.reason, fault.detail), recording)], seconds, fault.detail, fit)


def _is_time(name: str, value: object) -> bool:
    """Whether the field would be read as one, in place of the row's own `offset` and `duration`."""
    if not time_name(fields.canonical(name)):
        return False
    try:
        fields.seconds(1.0, value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _first_cue(recording: InputRecording) -> Cue | None:
    """It has what its file says of all the cues."""
    return next((cue for _, cue in recording.cues if isinstance(cue, Cue)), None)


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


def row_ids(recording: InputRecording, rows: Sequence[Sequence[Piece]], pieces: Sequence[Piece]) -> Iterator[str]:
    """The recording's, then the row's times in milliseconds, so that other options never give an id to other speech."""
    # Speakers may start together. They are counted among the pieces, which do not change with the packing.
    starts, places = Counter[int](), {}
    for piece in pieces:
        starts[round(1000 * piece.start)] += 1
        places[id(piece)] = starts[round(1000 * piece.start)]
    offset, channel = round(1000 * (recording.audio.offset or 0)), recording.audio.channel if recording.cues else None
    for row in rows:
        start, end = (offset + round(1000 * time) for time in bounds_of(row))
        place = places.get(id(row[0]), 1)
        endings = (f"-c{channel}" if channel else "") + (f"-{place}" if place > 1 else "")
        yield f"{recording.id}-{start:09d}-{end:09d}{endings}"


def as_row(
    name: str, pieces: Sequence[Piece], recording: InputRecording, options: SegmentOptions, heard: _Heard | None
) -> ManifestRow:
    start, end = bounds_of(pieces)
    confidences = [piece.confidence for piece in pieces if piece.confidence is not None]
    # Whisper's timestamps cannot overlap, though cues may.
    ends = [*(min(piece.end, following.start) for piece, following in itertools.pairwise(pieces)), end]
    sentences = [TimedPhrase(piece.text.strip(), piece.start, stop) for piece, stop in zip(pieces, ends, strict=True)]
    cue, text, language = _first_cue(recording), text_of(pieces), language_code(options.language)
    spoken = None
    if heard and language:
        spoken = spoken_text(text, language, heard.alphabet, heard.emissions.costs_between(start, end))
    known = {
        "spoken_text": spoken,
        "channel": recording.audio.channel,
        "speaker": pieces[0].speaker,
        "language": language,
        "transcribed_by": cue.transcribed_by if cue else None,
        "confidence": min(confidences, default=None),
        "segments": _relative((span for span in sentences if span.text), start, end) or None,
        "words": _relative((word for piece in pieces for word in piece.words), start, end) or None,
    }
    row = {"id": name, **_placement(recording, start, end), "text": text, **recording.labels}
    return row | {key: value for key, value in known.items() if value is not None}


def with_fields(row: ManifestRow, others: Mapping[str, Any]) -> ManifestRow:
    """A row keeps its manifest's other fields. A clip's own segments say more than our one for the whole."""
    return row | {key: value for key, value in others.items() if key not in row or key == "segments"}


def as_reject(omission: Omission, recording: InputRecording) -> RejectLine:
    source = recording.source if omission.line is None else f"{recording.source}:{omission.line}"
    reject: RejectLine = {"id": recording.id, "source": source, "reason": omission.reason, "detail": omission.detail}
    if omission.start is not None and omission.end is not None:
        reject |= _placement(recording, omission.start, omission.end)
    if recording.shares_text and omission.characters:
        return reject | {CHARACTERS: omission.characters}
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
