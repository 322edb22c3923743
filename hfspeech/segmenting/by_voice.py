"""Keeping a recording's voices apart: finding its turns, and making its pieces fit them."""

import functools
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hfspeech.audio.decode import AudioReader
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.files import expanded
from hfspeech.models import pauses
from hfspeech.progress import unseen
from hfspeech.segmenting import edges
from hfspeech.segmenting.listed_turns import is_of_one_file, listed_turns
from hfspeech.segmenting.long_audio import AudioLocation, BlockReader, InputRecording, OnProgress
from hfspeech.segmenting.pieces import Omission, Piece, PiecesAndOmissions
from hfspeech.segmenting.segment_options import ENGLISH_ALIGNER, SegmentOptions
from hfspeech.voices.diarise import Diarisation, Voice, diarise
from hfspeech.voices.networks import RATE, Embedder, Segmentation
from hfspeech.voices.roster import SAME_PERSON
from hfspeech.voices.turns import Turn, find_turns

_MOST_OF_ANOTHER = 0.25  # seconds of other voices in a sentence or a cue
_SHORTEST_WORD = 0.1  # seconds of speech
_SHORTEST_REFERENCE = 2.0  # seconds of speech
_MOST_OF_A_REFERENCE = 0.8  # the share of its speech that must be one voice's

_OVERLAP = "several_voices", "several people speak at once, or it is unclear where the voice changes"
_UNLISTED = "other_speaker", "the RTTM file gives this speech to nobody"
_UNTOLD = "it is too short to tell whose voice it is"


class ByVoice(NamedTuple):
    pieces: list[Piece]
    omissions: list[Omission]
    voices: dict[str, Voice]  # that the pieces' speakers stand for, where those are still to be named
    is_whole: bool  # a clip that was not cut


class VoiceFinder:
    """Threads may share it. Each model is loaded when a recording first needs it."""

    def __init__(self, options: SegmentOptions) -> None:
        self._options, self._loading = options, threading.Lock()
        self._detector = functools.cache(pauses.SpeechDetector)
        self._segmentation = functools.cache(lambda: Segmentation(options.device))
        self.embedder = functools.cache(lambda: Embedder(options.speaker_model, options.device))
        self._can_embed = functools.cache(self._tries_embedder)
        self._reference = self._reference_voice(options.like) if options.like else None

    def cut(self, recording: InputRecording, blocks: BlockReader, is_clip: bool, on_progress: OnProgress) -> ByVoice:
        """Audio that has no text, at its pauses and its turns. A clip in one voice stays whole."""
        options, seconds = self._options, blocks.seconds
        is_blind = options.mixed_voices and not options.speakers
        speech = self._speech(blocks, on_progress if is_blind else lambda _: on_progress(0))
        pieces, _ = _cut_at_turns(speech, [Turn(0, seconds)], options.max_duration)
        if not pieces:
            raise RowError("silent", "no speech was found")
        pieces = [Piece("", 0.0, seconds)] if is_clip else pieces
        if is_blind:
            return ByVoice(pieces, [], {}, is_clip)
        turns, voices = self._voices(recording, blocks, speech, on_progress)
        if options.mixed_voices or (
            is_clip and sum(pauses.seconds_spoken(speech, *turn[:2]) > 0 for turn in turns) == 1
        ):
            return self._chosen(
                _sort_by_turns(pieces, speech, turns, keeps_mixed=options.mixed_voices), voices, is_clip
            )
        turns = edges.with_whole_words(turns, speech, functools.partial(blocks.read, rate=RATE))
        return self._chosen(_cut_at_turns(speech, turns, options.max_duration), voices)

    def sort(
        self,
        recording: InputRecording,
        blocks: BlockReader,
        pieces: Sequence[Piece],
        is_clip: bool,
        on_progress: OnProgress,
    ) -> ByVoice:
        """Sentences or cues, which cannot be cut."""
        speech = self._speech(blocks, lambda _: on_progress(0))
        is_on_trust = recording.cues and not self._options.aligner
        if is_on_trust and edges.are_mistimed(pieces, speech):
            remedy = f"To find their times afresh, pass --aligner MODEL; for English, {ENGLISH_ALIGNER}"
            raise RowError("bad_segment", f"the cues are early or late, and would cut words. {remedy}")
        turns, voices = self._voices(recording, blocks, speech, on_progress)
        if is_on_trust:
            pieces = list(edges.widened(pieces, speech, turns, self._options.max_duration))
        elif not is_clip:
            pieces = [edges.trimmed(piece, speech, turns) for piece in pieces]
        return self._chosen(_sort_by_turns(pieces, speech, turns, keeps_mixed=self._options.mixed_voices), voices)

    def _speech(self, blocks: BlockReader, on_progress: OnProgress) -> np.ndarray:
        with self._loading:
            detector = self._detector()
        return blocks.speech(detector, on_progress)

    def _voices(
        self, recording: InputRecording, blocks: BlockReader, speech: np.ndarray, on_progress: OnProgress
    ) -> Diarisation:
        """Without --speakers or --like, the models' turns have no names."""
        options, turns = self._options, listed_turns(recording, blocks)
        if options.like or (options.speakers and not turns):
            return self._diarised(blocks, speech, turns, on_progress)
        numbered = {turn.voice for turn in turns if turn.voice and is_of_one_file(turn.voice)}
        if options.speakers and numbered and self._can_embed():  # to know them again in other recordings
            turns, voices = self._diarised(blocks, speech, turns, on_progress)
            return Diarisation(turns, {name: voice for name, voice in voices.items() if name in numbered})
        if not options.speakers:  # numbers would pass for different people in each recording, and a stated name stays
            nameless = {turn.voice for turn in turns} if "speaker" in recording.labels else numbered
            turns = [turn._replace(voice=None) if turn.voice in nameless else turn for turn in turns]
        return Diarisation(turns or self._turns(blocks, speech, on_progress), {})

    def _tries_embedder(self) -> bool:
        try:
            with self._loading:
                return bool(self.embedder())
        except HfspeechError as error:
            if self._options.speaker_model:
                raise
            warn(f"The numbered speakers of RTTM files are not matched between recordings. {error}")
            return False

    def _turns(self, blocks: BlockReader, speech: np.ndarray, on_progress: OnProgress) -> list[Turn]:
        with self._loading:
            model = self._segmentation()
        return find_turns(model, functools.partial(blocks.read, rate=RATE), blocks.seconds, speech, on_progress)

    def _diarised(
        self, blocks: BlockReader, speech: np.ndarray, turns: list[Turn], on_progress: OnProgress
    ) -> Diarisation:
        with self._loading:
            embedder = self.embedder()
        turns = turns or self._turns(blocks, speech, lambda share: on_progress(share / 2))
        read = functools.partial(blocks.read, rate=RATE)
        return diarise(embedder, read, turns, speech, lambda share: on_progress((1 + share) / 2))

    def _reference_voice(self, clip: str) -> Voice:
        try:
            with AudioReader() as reader:
                blocks = BlockReader(AudioLocation(str(expanded(clip).absolute())), reader)
                voices = self._diarised(blocks, self._speech(blocks, unseen), [], unseen).voices.values()
        except RowError as fault:
            raise HfspeechError(f"Cannot read --like {clip}: {fault}. Give an audio file.") from None
        main = max(voices, key=lambda voice: voice.seconds, default=None)
        if main is None or main.seconds < _SHORTEST_REFERENCE:
            raise HfspeechError(
                f"--like {clip} has under {_SHORTEST_REFERENCE:g} s of speech. Give a clip of about 8 s."
            )
        if main.seconds < _MOST_OF_A_REFERENCE * sum(voice.seconds for voice in voices):
            raise HfspeechError(f"--like {clip} holds several voices. Give a clip of the one person alone.")
        return main

    def _chosen(self, found: PiecesAndOmissions, voices: dict[str, Voice], is_whole: bool = False) -> ByVoice:
        """With --like, only the pieces in that voice, which take the clip's name."""
        pieces, mixed = found
        if self._reference is None:
            return ByVoice(pieces, mixed, voices, is_whole)
        likeness = {name: float(voice.vector @ self._reference.vector) for name, voice in voices.items()}
        kept, others, is_next, name = [], [], True, Path(str(self._options.like)).stem
        for piece in pieces:
            own = likeness.get(piece.speaker or "")
            if is_alike := own is not None and own >= SAME_PERSON:
                kept.append(replace(piece, speaker=name, follows_on=piece.follows_on and is_next))
            else:
                detail = _UNTOLD if own is None else f"its likeness to the clip is {own:.2f}, under {SAME_PERSON}"
                others.append(Omission("other_speaker", detail, piece.text, piece.start, piece.end))
            is_next = is_alike
        return ByVoice(kept, mixed + others, {}, is_whole)


def _cut_at_turns(speech: np.ndarray, turns: Sequence[Turn], max_duration: float) -> PiecesAndOmissions:
    """Stretches of speech, none of which reaches across a turn or shares a row with another turn's."""
    pieces, overlaps = [], []
    for turn in turns:
        units = pauses.units_between(speech, turn.start, turn.end, max_duration)
        if not turn.is_mixed:
            pieces += [Piece("", *unit, follows_on=place > 0, speaker=turn.voice) for place, unit in enumerate(units)]
        elif units:
            overlaps.append(Omission(*(_UNLISTED if turn.is_unlisted else _OVERLAP), "", units[0][0], units[-1][1]))
    return pieces, overlaps


def _sort_by_turns(
    pieces: Sequence[Piece], speech: np.ndarray, turns: Sequence[Turn], *, keeps_mixed: bool
) -> PiecesAndOmissions:
    """For pieces that cannot be cut, such as sentences. Each takes the voice that speaks most of it."""
    kept, mixed, is_next = list[Piece](), [], True
    for piece in pieces:
        seconds: dict[str | None, float] = defaultdict(float)
        overlapping = 0.0
        for turn in edges.turns_between(turns, piece.start, piece.end):
            spoken = pauses.seconds_spoken(speech, max(piece.start, turn.start), min(piece.end, turn.end))
            seconds[turn.voice] += 0 if turn.is_mixed else spoken
            overlapping += spoken if turn.is_mixed else 0
        voice, own = max(seconds.items(), key=lambda item: item[1], default=(None, 0))
        others = sum(seconds.values()) - own + overlapping
        if others <= _MOST_OF_ANOTHER or keeps_mixed:
            name = voice if others <= _MOST_OF_ANOTHER else None
            if kept and name and _is_interrupted(name, kept[-1].end, piece.start, speech, turns):
                is_next = False
            kept.append(replace(piece, speaker=name, follows_on=piece.follows_on and is_next))
        else:
            detail = f"{others:.1f} s of it are in another voice, or in several"
            mixed.append(Omission("several_voices", detail, piece.text, piece.start, piece.end))
        is_next = others <= _MOST_OF_ANOTHER or keeps_mixed
    return kept, mixed


def _is_interrupted(voice: str, start: float, end: float, speech: np.ndarray, turns: Sequence[Turn]) -> bool:
    """Whether someone else may speak in this gap between two pieces, or in the edges that they are allowed."""
    first, last = max(0, start - _MOST_OF_ANOTHER), end + _MOST_OF_ANOTHER
    others = sum(
        pauses.seconds_spoken(speech, max(first, turn.start), min(last, turn.end))
        for turn in edges.turns_between(turns, first, last)
        if turn.is_mixed or turn.voice != voice
    )
    # The turns can miss a lone word. Whoever says it, neither piece has it.
    after, before = pauses.first_pause(speech, start, end), pauses.first_pause(speech, end, start)
    apart = 0 if after is None or before is None else pauses.seconds_spoken(speech, after, before)
    return max(others, apart) > _SHORTEST_WORD
