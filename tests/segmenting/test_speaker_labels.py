"""A script's labels, through the whole of `segment`, with an aligner that hears what it is told to."""

from types import SimpleNamespace

import pytest
from made_up_speech import ALPHABET, say
from support import write_noise

import hfspeech
from hfspeech.segmenting import segmenter

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")

LINES = ["The kettle sang all night.", "it was a fine morning.", "He said: go home now.", "Nobody came to the door."]


@pytest.fixture
def segment(tmp_path, monkeypatch):
    def run(text, *chapters, **options):
        heard = [
            say("." + " .".join(line.lower().replace(":", "").strip(".") for line in own) + " .") for own in chapters
        ]
        for number, (_, seconds) in enumerate(heard):
            write_noise(tmp_path / f"{number}.wav", seconds)
        (tmp_path / ("book.txt" if chapters[1:] else "0.txt")).write_text(text)
        model = SimpleNamespace(alphabet=ALPHABET, emissions=lambda *_: heard.pop(0)[0])
        monkeypatch.setattr(segmenter, "load_aligner", lambda *_: model)
        rejects = []
        rows = hfspeech.segment(tmp_path, language="en", on_reject=rejects.append, **options)
        return [(row["speaker"], row["text"]) for row in rows], [reject.get("text") for reject in rejects]

    return run


@pytest.mark.parametrize("layout", ["{}: {}\n\n", "{}: {}\n", "{}:\n{}\n\n", "{} (smiling): {}\n\n", "[{}]: {}\n"])
@pytest.mark.parametrize("names", [["Ann", "Bo Lee", "Ann", "CAT"], ["Speaker 1", "Speaker 2"] * 2])
def test_labels_leave_the_text_and_name_the_speakers(layout, names, segment):
    turns = list(zip(names, LINES, strict=True))
    assert segment("".join(layout.format(*turn) for turn in turns), LINES) == (turns, [])


def test_unspoken_headings_leave_the_text_and_name_nobody(segment):
    text = "".join(f"Genesis {number}: {line}\n\n" for number, line in enumerate(LINES, 1))
    rows, _ = segment(text, LINES, max_duration=8)
    assert ({speaker for speaker, _ in rows}, " ".join(text for _, text in rows)) == ({None}, " ".join(LINES))


def test_one_speakers_paragraphs_share_a_row(segment):
    text = "".join(f"{name}: {line}\n\n" for name, line in zip(["Ann", "Ann", "Bo", "Bo"], LINES, strict=True))
    assert segment(text, LINES) == ([("Ann", " ".join(LINES[:2])), ("Bo", " ".join(LINES[2:]))], [])


def test_a_clip_in_one_voice_loses_its_labels_too(segment):
    assert segment("\n".join(f"Ann: {line}" for line in LINES), LINES) == ([(None, " ".join(LINES))], [])


@pytest.mark.parametrize("openings", [["Socrates: ", "Meno: "] * 2, ["Prologue: ", "", "", ""]])
def test_what_is_read_aloud_before_a_colon_stays(openings, segment):
    lines = [opening + line for opening, line in zip(openings, LINES, strict=True)]
    rows, rejects = segment("\n\n".join(lines), lines, max_duration=8)
    assert {speaker for speaker, _ in rows} == {None}
    assert (" ".join(text for _, text in rows), rejects) == (" ".join(lines), [])


def test_a_number_in_what_is_read_aloud_is_still_a_number(segment):
    text = f"Psalm 1: {LINES[0]}\n\nPsalm 2: {LINES[3]}"
    rows, rejects = segment(text, [f"psalm one {LINES[0]}", f"psalm two {LINES[3]}"], max_duration=4)
    assert (rows, rejects) == ([(None, line) for line in text.split("\n\n")], [])


def test_a_heading_that_is_read_aloud_stays_among_labels_that_are_not(segment):
    text = f"Prologue: {LINES[0]}\n\nAnn: {LINES[1]}\n\nBo: {LINES[2]}\n\nAnn: {LINES[3]}"
    rows, _ = segment(text, [f"Prologue: {LINES[0]}", *LINES[1:]])
    assert rows == [(None, f"Prologue: {LINES[0]}"), *zip(["Ann", "Bo", "Ann"], LINES[1:], strict=True)]


def test_chapters_of_one_script_agree_on_what_nobody_spoke(segment):
    text = "".join(f"{name}: {line}\n\n" for name, line in zip(["Ann", "Bo"] * 2, LINES, strict=True))
    rows, rejects = segment(text, LINES[:2], LINES[3:])
    assert rows == [("Ann", LINES[0]), ("Bo", LINES[1]), ("Bo", LINES[3])]
    assert rejects == [f"Ann: {LINES[2]}"]
