"""The edges of rows among turns and pauses that are made up, so that no model is needed."""

import itertools

import numpy as np
import pytest
from support import noise

from hfspeech.errors import RowError
from hfspeech.manifests.timed.cues import Cue, TimedPhrase
from hfspeech.models.pauses import FRAME_SECONDS
from hfspeech.segmenting.by_voice import VoiceFinder
from hfspeech.segmenting.edges import are_mistimed
from hfspeech.segmenting.long_audio import AudioLocation, InputRecording
from hfspeech.segmenting.pieces import Piece, pack
from hfspeech.segmenting.segment_options import SegmentOptions
from hfspeech.voices import turns as turn_finding
from hfspeech.voices.diarise import Diarisation
from hfspeech.voices.networks import RATE
from hfspeech.voices.turns import Turn

OPTIONS = SegmentOptions(speakers=True)
SECONDS = 60
ANN = [Turn(0, SECONDS, voice="ann")]


def speech_in(spans):
    times = (np.arange(round(SECONDS / FRAME_SECONDS)) + 0.5) * FRAME_SECONDS
    return sum((start <= times) & (times < end) for start, end in spans).astype(float)


class Heard(VoiceFinder):
    """It is its own audio too: noise, which is silent only in `gaps`."""

    seconds = SECONDS

    def __init__(self, spoken, turns, gaps=()):
        super().__init__(OPTIONS)
        self._speech, self._voices = lambda *_: speech_in(spoken), lambda *_: Diarisation(turns, {})
        self.gaps = gaps

    def read(self, start, end, rate):
        samples = noise(end - start, rate)
        times = start + np.arange(len(samples)) / rate
        return samples * ~np.any([(a <= times) & (times < b) for a, b in [(0, 0), *self.gaps]], axis=0)

    def rows(self, pieces, is_timed=True):
        recording = InputRecording("a", "a", AudioLocation(""), cues=((1, Cue("Hi", 0, 1)),) * is_timed)
        found = self.sort(recording, self, pieces, False, lambda _: None).pieces
        return np.array([(row[0].start, row[-1].end) for row in pack(found, OPTIONS)])


def near(spans):
    return pytest.approx(np.array(spans), abs=0.05)


def cues(spans, shift=0):
    return [Piece("Hi. ", start + shift, end + shift) for start, end in spans]


def interrupted(**turn):
    return [Turn(0, 4.1, voice="ann"), Turn(4.1, 4.9, **turn), Turn(4.9, SECONDS, voice="ann")]


@pytest.mark.parametrize("turns", [interrupted(voice="bo"), interrupted(), interrupted(is_mixed=True), ANN])
def test_no_row_reaches_across_a_word_between_two_cues(turns):
    own = [(1, 4), (5, 8), (9, 12)]
    assert Heard([*own, (4.2, 4.8)], turns).rows(cues(own)) == near([(1, 4), (5, 12)])


def test_the_aligners_padding_stops_at_anothers_turn():
    pieces = [Piece("Hi. ", a - 0.35, b + 0.35, words=(TimedPhrase("Hi.", a, b),)) for a, b in ((1, 4), (5, 8))]
    heard = Heard([(1, 4), (4.2, 4.8), (5, 8)], interrupted(voice="bo"))
    assert heard.rows(pieces, is_timed=False) == near([(0.65, 4.1), (4.9, 8.35)])


SENTENCES = [(1, 4), (4.4, 9), (9.3, 11), (11.5, 17), (17.3, 20), (20.4, 26)]


@pytest.mark.parametrize("shift", [0.5, -0.5, 1.2])
def test_cues_that_are_all_late_or_early_are_refused(shift):
    with pytest.raises(RowError, match="--aligner"):
        Heard(SENTENCES, ANN).rows(cues(SENTENCES, shift))


@pytest.mark.parametrize("shift", [0.15, -0.15])
def test_a_cue_that_just_cuts_a_word_reaches_to_the_pause(shift):
    ((start, end),) = Heard(SENTENCES, ANN).rows(cues(SENTENCES, shift))
    assert 0.8 < start <= 1.01
    assert 25.99 <= end < 26.2


@pytest.mark.parametrize("seed", range(10))
def test_luck_alone_does_not_make_right_cues_mistimed(seed):
    random = np.random.default_rng(seed)
    speech = np.repeat(random.random(250) > 0.1, 8).astype(np.float32)  # pauses of a quarter of a second
    times = np.cumsum(random.uniform(2, 4, 14))
    assert not are_mistimed(cues(list(itertools.pairwise(times))), speech)


def test_right_cues_may_change_in_mid_phrase():
    spans = [(start, start + 2) for start in range(1, 25, 2)]
    assert Heard([(1, 11), (11.1, 25)], ANN).rows(cues(spans)) == near([(1, 25)])


@pytest.mark.parametrize(
    ("gaps", "kept"), [([(2.95, 3.05), (6.95, 7.05)], [(0.7, 3), (7, 9.3)]), ([(8.65, 8.75)], [])], ids=["gaps", "none"]
)
def test_no_row_begins_or_ends_in_mid_word_beside_an_overlap(gaps, kept):
    turns = [
        Turn(0, 4, voice="ann"),
        Turn(4, 6, is_mixed=True),
        Turn(6, end := 9.3 if kept else 9.1),
        Turn(end, SECONDS),
    ]
    heard = Heard([(1, 9)], turns, gaps)
    found = heard.cut(InputRecording("a", "a", AudioLocation("")), heard, False, lambda _: None)
    assert np.array([(piece.start, piece.end) for piece in found.pieces]) == near(kept)
    (lost,) = found.omissions
    assert (lost.start, lost.end) == pytest.approx((3, 7) if kept else (1, 9), abs=0.31)


def test_a_change_of_voice_is_not_put_in_the_last_sound_before_a_pause(monkeypatch):
    class Model(turn_finding.Segmentation):
        def __init__(self):
            self.classes = lambda windows: np.zeros((len(windows), 589, 7))

    monkeypatch.setattr(turn_finding, "_partings", lambda _: [(3.9, 3.9), (6, 6)])
    monkeypatch.setattr(turn_finding, "changing_pauses", lambda *_: [])
    turns = turn_finding.find_turns(Model(), lambda *_: np.zeros(RATE), 10, speech_in([(1, 4), (5, 9)]))
    assert [turn.end for turn in turns] == pytest.approx([4, 6, 10], abs=0.04)
