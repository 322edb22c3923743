"""Lists with `|` and no header: the fields are told apart by what they hold."""

import itertools
import random

import pytest
from reading import pick, read_rows, write_files

from hfspeech import HfspeechError

WORDS = "the kettle is on and a small boat went past our gate at dawn while we slept".split()  # noqa: SIM905
SPEAKERS = [["0"], ["0", "1", "17"], ["ann", "bob"], ["p225", "p226"], ["Ann Lee", "Bob Ray"], ["派蒙", "安柏"]]


def made_rows(generator):
    speakers, suffix = generator.choice(SPEAKERS), generator.choice([".wav", ""])
    sentence = generator.choice(
        [
            lambda: " ".join(generator.sample(WORDS, generator.randint(4, 9))),
            lambda: " ".join(generator.sample(WORDS, generator.randint(2, 5))).capitalize() + ".",
            lambda: "".join(generator.sample("今天水壶已经烧开了我们去喝茶吧", 8)),
        ]
    )
    rows = [
        {"audio": f"c{n}{suffix}", "text": sentence(), "speaker": speakers[n % len(speakers)]}
        | {"language": "en", "filler": "_", "seconds": f"{generator.randint(1, 9) + 0.25}"}
        for n in range(generator.choice([1, 2, 5, 12]))
    ]
    extras = generator.sample(["speaker", "speaker", "language", "filler", "seconds"], generator.randint(0, 2))
    return rows, ["audio", "text", *dict.fromkeys(extras)]


@pytest.mark.slow
def test_the_same_rows_in_every_field_order_are_read_rightly_or_refused_with_the_remedy(tmp_path):
    write_files(tmp_path, {f"wavs/c{n}.wav": "x" for n in range(12)})
    generator, outcomes = random.Random(0), []
    for rows, names in (made_rows(generator) for _ in range(14)):
        expected = [
            (str(tmp_path / f"wavs/c{n}.wav"), row["text"], row["speaker"] if "speaker" in names else None)
            for n, row in enumerate(rows)
        ]
        for order in itertools.permutations(names):
            text = "".join("|".join(row[name] for name in order) + "\n" for row in rows)
            try:
                found, refusal = read_rows(write_files(tmp_path, {"list": text})), ""
            except HfspeechError as error:
                refusal = str(error)
                found = read_rows(write_files(tmp_path, {"list": "|".join(order) + "\n" + text}))
            assert not refusal or "give it a header" in refusal
            assert pick(found, "audio_path", "text", "speaker") == expected, text
            outcomes.append(not refusal)
    assert sum(outcomes) > 0.8 * len(outcomes)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("c0.wav|the kettle is on|0", [("the kettle is on", "0")]),
        ("c0.wav|the kettle is on|1.0", [("the kettle is on", "1.0")]),
        ("c0.wav|0|the kettle is on|_", [("the kettle is on", "0")]),
        ("c0.wav|yes|0\nc1.wav|no|0", [("yes", "0"), ("no", "0")]),
        ("7_ann.wav|ann|7\n8_bob.wav|bob|8", [("7", "ann"), ("8", "bob")]),
        ("c0.wav|ann|zero\nc1.wav|ann|one", [("zero", "ann"), ("one", "ann")]),
        ("c0.wav|c0.npy|the kettle is on", [("the kettle is on", None)]),
        ("c0|It is 5 now.|ɪt ɪz faɪv naʊ.", [("ɪt ɪz faɪv naʊ.", None)]),
        ("c0|Go now.|\nc1|At 5.|At five.", [("Go now.", None), ("At five.", None)]),
    ],
)
def test_the_transcript_is_the_transcript(lines, expected, tmp_path):
    assert pick(read_rows(write_files(tmp_path, {"list": lines})), "text", "speaker") == expected


def test_the_whole_file_is_the_evidence(tmp_path):
    texts = ["yes"] * 50 + [f"the kettle is on {n}" for n in range(3000)]
    rows = read_rows(write_files(tmp_path, {"list": "".join(f"c{n}.wav|{x}|ann\n" for n, x in enumerate(texts))}))
    assert pick(rows, "text") == texts


def test_words_beside_numbers_could_be_either(tmp_path):
    with pytest.raises(HfspeechError, match="give it a header"):
        read_rows(write_files(tmp_path, {"list": "a.wav|yes|1\nb.wav|no|2\n"}))


@pytest.mark.parametrize("lines", ["a|one two\nb|three\nc|this|or that", "a|ann|one two\nb|ann|three\nc|ann"])
def test_a_line_with_a_field_too_many_or_too_few_is_rejected(lines, tmp_path):
    assert pick(read_rows(write_files(tmp_path, {"list": lines})), "fault") == [None, None, "bad_record"]


def test_bare_ids_find_audio_that_is_not_wav(tmp_path):
    rows = read_rows(write_files(tmp_path, {"metadata.csv": "c0|Go.|Go.\n", "wavs/c0.flac": "x"}))
    assert pick(rows, "id", "audio_path") == [("c0", str(tmp_path / "wavs/c0.flac"))]
