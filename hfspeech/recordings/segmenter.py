"""One recording to its rows: by its timed text, by aligning its untimed text, or at its pauses."""

import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hfspeech.audio.decode import AudioReader
from hfspeech.errors import RowError
from hfspeech.languages import language_code
from hfspeech.models import pauses
from hfspeech.models.recogniser import Recogniser
from hfspeech.recordings import captions, rows
from hfspeech.recordings.acoustic import AcousticModel
from hfspeech.recordings.book import Word, split_words
from hfspeech.recordings.emissions import Emissions
from hfspeech.recordings.options import ENGLISH_ALIGNER, SegmentOptions
from hfspeech.recordings.pieces import Omission, Piece, PiecesAndOmissions, pack
from hfspeech.recordings.placing import SpelledText, spell
from hfspeech.recordings.recording import InputRecording, Outcome
from hfspeech.recordings.sentences import align_clip, align_sentences
from hfspeech.recordings.sound import BlockReader, OnProgress

_CHARACTERS_PER_SECOND = 60  # a short recording with more text than this is an excerpt, not a clip
_TRANSCRIBED_AT_ONCE = 8
_LOADED_ALIGNERS = 2  # a manifest may hold many languages


class Segmenter:
    """Threads may share it. Each model is loaded when a recording first needs it."""

    def __init__(self, options: SegmentOptions) -> None:
        self._options = options
        self._loading = threading.Lock()
        self._acoustic_model = functools.lru_cache(_LOADED_ALIGNERS)(
            lambda name, language: AcousticModel(name, language, options.device)
        )
        self._recogniser = functools.cache(lambda name: Recogniser(name, options.device))
        self._detector = functools.cache(pauses.SpeechDetector)

    def __call__(self, recording: InputRecording, on_progress: OnProgress) -> Outcome:
        seconds = 0.0
        try:
            if recording.fault:
                raise recording.fault
            with AudioReader() as reader:
                blocks = BlockReader(recording.audio, reader)
                seconds = blocks.seconds
                return self._segment(recording, blocks, on_progress)
        except RowError as fault:
            reject = rows.as_reject(Omission(fault.reason, fault.detail), recording)
            return Outcome([], [reject], seconds, failure=fault.detail)

    def _segment(self, recording: InputRecording, blocks: BlockReader, on_progress: OnProgress) -> Outcome:
        options = replace(
            self._options, language=self._options.language or language_code(recording.labels.get("language"))
        )
        is_clip = not (recording.cues or recording.shares_text) and round(blocks.seconds, 6) <= options.max_duration
        is_clip = is_clip and len(recording.text) <= _CHARACTERS_PER_SECOND * max(blocks.seconds, 1)
        recogniser = None if recording.cues or recording.text else options.transcribe
        if recording.cues:
            pieces, omissions = self._by_cues(recording, blocks, options, on_progress)
        elif recording.text and is_clip:
            pieces, omissions = self._as_clip(recording.text, blocks, options, on_progress)
        elif recording.text:
            spelled, emissions = self._run_aligner(split_words(recording.text), blocks, options, on_progress)
            pieces, omissions = align_sentences(spelled, emissions, blocks.seconds, options)
        else:
            # Beside transcribing, finding pauses takes no time worth showing.
            pieces, omissions = (
                self._by_pauses(blocks, is_clip, (lambda _: on_progress(0)) if recogniser else on_progress),
                [],
            )

        was_aligned = any(piece.confidence is not None for piece in pieces)
        if was_aligned and options.aligner_name() == ENGLISH_ALIGNER:  # so the speech is English, as Whisper must know
            options = replace(options, language=options.language or "en")

        packed = []
        for row in pack(pieces, options):
            if omission := rows.outside_bounds(row, options):
                omissions.append(omission)
            else:
                packed.append(row)
        if recogniser:
            results = list(self._transcribed(packed, blocks, recogniser, options.language, on_progress))
            packed = [[result] for result in results if isinstance(result, Piece)]
            omissions += [result for result in results if isinstance(result, Omission)]
            recording = replace(recording, labels={**recording.labels, "transcribed_by": recogniser})

        names = [recording.id] if is_clip else (f"{recording.id}-{number:04d}" for number in itertools.count(1))
        kept = [rows.as_row(name, row, recording, options) for name, row in zip(names, packed, strict=False)]
        if is_clip:
            kept = [rows.with_fields(row, recording.other_fields) for row in kept]
        return Outcome(kept, [rows.as_reject(omission, recording) for omission in omissions], blocks.seconds)

    def _by_cues(
        self, recording: InputRecording, blocks: BlockReader, options: SegmentOptions, on_progress: OnProgress
    ) -> PiecesAndOmissions:
        cues, unspoken = captions.spoken_cues(recording.cues)
        if options.aligner and cues:
            spelled, emissions = self._run_aligner(captions.cue_words(cues), blocks, options, on_progress)
            pieces, omissions = align_sentences(spelled, emissions, blocks.seconds, options)
        else:
            pieces, omissions = captions.cue_pieces(cues, blocks.seconds, options)
        return pieces, unspoken + omissions

    def _as_clip(
        self, text: str, blocks: BlockReader, options: SegmentOptions, on_progress: OnProgress
    ) -> PiecesAndOmissions:
        spelled, emissions = self._run_aligner(split_words(text), blocks, options, on_progress)
        words, confidence = align_clip(spelled, emissions, blocks.seconds)
        if confidence >= options.min_confidence:
            return [Piece(text, 0.0, blocks.seconds, words=words, confidence=confidence)], []
        detail = f"the text does not match the speech: the confidence is {confidence}, under {options.min_confidence:g}"
        return [], [Omission("low_confidence", detail, text, 0.0, blocks.seconds)]

    def _run_aligner(
        self, words: list[Word], blocks: BlockReader, options: SegmentOptions, on_progress: OnProgress
    ) -> tuple[SpelledText, Emissions]:
        if not words:
            raise RowError("empty_text", "the text has no words")
        with self._loading:
            model = self._acoustic_model(options.aligner_name(), options.language)
        spelled = spell(words, model.alphabet)  # first, as it may refuse the text
        return spelled, model.emissions(blocks, on_progress)

    def _by_pauses(self, blocks: BlockReader, is_clip: bool, on_progress: OnProgress) -> list[Piece]:
        with self._loading:
            detector = self._detector()
        starts = blocks.starts(pauses.BLOCK_SECONDS, on_progress)
        samples = (blocks.read(start, start + pauses.BLOCK_SECONDS, pauses.RATE) for start in starts)
        units = pauses.speech_units(detector.probabilities(samples), blocks.seconds, self._options.max_duration)
        if not units:
            raise RowError("silent", "no speech was found")
        return [Piece("", 0.0, blocks.seconds)] if is_clip else [Piece("", *unit) for unit in units]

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
            spans = [rows.bounds_of(row) for row in packed[first : first + _TRANSCRIBED_AT_ONCE]]
            texts = recogniser.transcribe([blocks.clip(start, end) for start, end in spans], language)
            for (start, end), text in zip(spans, texts, strict=True):
                yield (
                    Piece(text, start, end)
                    if isinstance(text, str)
                    else Omission(text.reason, text.detail, "", start, end)
                )
            on_progress(spans[-1][1] / blocks.seconds)
