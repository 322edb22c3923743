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
from hfspeech.recordings.options import ENGLISH_ALIGNER, Options
from hfspeech.recordings.pieces import Cutting, Omission, Piece, pack
from hfspeech.recordings.placing import Script, spell
from hfspeech.recordings.recording import Outcome, Recording
from hfspeech.recordings.sentences import align_clip, align_sentences
from hfspeech.recordings.sound import Heard, Sound

_CHARACTERS_PER_SECOND = 60  # a short recording with more text than this is an excerpt, not a clip
_TRANSCRIBED_AT_ONCE = 8
_LOADED_ALIGNERS = 2  # a manifest may hold many languages


class Segmenter:
    """Threads may share it. Each model is loaded when a recording first needs it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._loading = threading.Lock()
        self._acoustic_model = functools.lru_cache(_LOADED_ALIGNERS)(
            lambda name, language: AcousticModel(name, language, options.device)
        )
        self._recogniser = functools.cache(lambda name: Recogniser(name, options.device))
        self._detector = functools.cache(pauses.SpeechDetector)

    def __call__(self, recording: Recording, heard: Heard) -> Outcome:
        seconds = 0.0
        try:
            if recording.fault:
                raise recording.fault
            with AudioReader() as reader:
                sound = Sound(recording.audio, reader)
                seconds = sound.seconds
                return self._segment(recording, sound, heard)
        except RowError as fault:
            reject = rows.as_reject(Omission(fault.reason, fault.detail), recording)
            return Outcome([], [reject], seconds, failure=fault.detail)

    def _segment(self, recording: Recording, sound: Sound, heard: Heard) -> Outcome:
        options = replace(
            self._options, language=self._options.language or language_code(recording.labels.get("language"))
        )
        is_clip = not (recording.cues or recording.shares_text) and round(sound.seconds, 6) <= options.max_duration
        is_clip = is_clip and len(recording.text) <= _CHARACTERS_PER_SECOND * max(sound.seconds, 1)
        recogniser = None if recording.cues or recording.text else options.transcribe
        if recording.cues:
            pieces, omissions = self._by_cues(recording, sound, options, heard)
        elif recording.text and is_clip:
            pieces, omissions = self._as_clip(recording.text, sound, options, heard)
        elif recording.text:
            script, emissions = self._listen(split_words(recording.text), sound, options, heard)
            pieces, omissions = align_sentences(script, emissions, sound.seconds, options)
        else:
            # Beside transcribing, finding pauses takes no time worth showing.
            pieces, omissions = self._by_pauses(sound, is_clip, (lambda _: heard(0)) if recogniser else heard), []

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
            results = list(self._transcribed(packed, sound, recogniser, options.language, heard))
            packed = [[result] for result in results if isinstance(result, Piece)]
            omissions += [result for result in results if isinstance(result, Omission)]
            recording = replace(recording, labels={**recording.labels, "transcribed_by": recogniser})

        names = [recording.id] if is_clip else (f"{recording.id}-{number:04d}" for number in itertools.count(1))
        kept = [rows.as_row(name, row, recording, options) for name, row in zip(names, packed, strict=False)]
        if is_clip:
            kept = [rows.with_fields(row, recording.other_fields) for row in kept]
        return Outcome(kept, [rows.as_reject(omission, recording) for omission in omissions], sound.seconds)

    def _by_cues(self, recording: Recording, sound: Sound, options: Options, heard: Heard) -> Cutting:
        cues, unspoken = captions.spoken_cues(recording.cues)
        if options.aligner and cues:
            script, emissions = self._listen(captions.cue_words(cues), sound, options, heard)
            pieces, omissions = align_sentences(script, emissions, sound.seconds, options)
        else:
            pieces, omissions = captions.cue_pieces(cues, sound.seconds, options)
        return pieces, unspoken + omissions

    def _as_clip(self, text: str, sound: Sound, options: Options, heard: Heard) -> Cutting:
        script, emissions = self._listen(split_words(text), sound, options, heard)
        words, confidence = align_clip(script, emissions, sound.seconds)
        if confidence >= options.min_confidence:
            return [Piece(text, 0.0, sound.seconds, words=words, confidence=confidence)], []
        detail = f"the text does not match the speech: the confidence is {confidence}, under {options.min_confidence:g}"
        return [], [Omission("low_confidence", detail, text, 0.0, sound.seconds)]

    def _listen(self, words: list[Word], sound: Sound, options: Options, heard: Heard) -> tuple[Script, Emissions]:
        if not words:
            raise RowError("empty_text", "the text has no words")
        with self._loading:
            model = self._acoustic_model(options.aligner_name(), options.language)
        script = spell(words, model.alphabet)  # first, as it may refuse the text
        return script, model.emissions(sound, heard)

    def _by_pauses(self, sound: Sound, is_clip: bool, heard: Heard) -> list[Piece]:
        with self._loading:
            detector = self._detector()
        starts = sound.starts(pauses.BLOCK_SECONDS, heard)
        blocks = (sound.read(start, start + pauses.BLOCK_SECONDS, pauses.RATE) for start in starts)
        units = pauses.speech_units(detector.probabilities(blocks), sound.seconds, self._options.max_duration)
        if not units:
            raise RowError("silent", "no speech was found")
        return [Piece("", 0.0, sound.seconds)] if is_clip else [Piece("", *unit) for unit in units]

    def _transcribed(
        self, packed: Sequence[Sequence[Piece]], sound: Sound, model: str, language: str | None, heard: Heard
    ) -> Iterator[Piece | Omission]:
        with self._loading:
            recogniser = self._recogniser(model)
        for first in range(0, len(packed), _TRANSCRIBED_AT_ONCE):
            spans = [rows.bounds_of(row) for row in packed[first : first + _TRANSCRIBED_AT_ONCE]]
            texts = recogniser.transcribe([sound.clip(start, end) for start, end in spans], language)
            for (start, end), text in zip(spans, texts, strict=True):
                yield (
                    Piece(text, start, end)
                    if isinstance(text, str)
                    else Omission(text.reason, text.detail, "", start, end)
                )
            heard(spans[-1][1] / sound.seconds)
