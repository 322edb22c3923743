"""The aligner, on emissions that are made up, so that the right answer is known."""

import itertools
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_speech import ALPHABET, FRAME, VOCABULARY, say

from hfspeech.errors import RowError
from hfspeech.models.pauses import FRAME_SECONDS, partition, speech_units
from hfspeech.models.recognition import TimedToken
from hfspeech.segmenting import search
from hfspeech.segmenting.aligner import align_clip, align_sentences, spell
from hfspeech.segmenting.pieces import Piece, pack, split_words
from hfspeech.segmenting.segment_options import SegmentOptions
from hfspeech.segmenting.timed_transcript import spread_letters, with_numbers_as_in


def align(text, spoken, **options):
    return align_sentences(spell(split_words(text), ALPHABET), *say(spoken), SegmentOptions(**options))


def texts(found):
    return [item.text.strip() for item in found]


def rows(pieces):
    return [" ".join(texts(row)) for row in pack(pieces, SegmentOptions())]


def sentences(count, seed):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice([*string.ascii_lowercase], random.integers(2, 9))) for _ in range(8 * count)]
    return [" ".join(words[start : start + 8]) for start in range(0, len(words), 8)]


def as_book(lines):
    return " ".join(f"{line.capitalize()}." for line in lines)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. J. Smith paid $3.50. So did I. Well…", ["Mr. J. Smith paid $3.50.", "So did I.", "Well…"]),
        ("“Why?” she\nasked. “No!”", ["“Why?” she asked.", "“No!”"]),
        ("CHAPTER I\r\n\r\n* * *\r\n\r\nA line—of verse,\r\nAnd more", ["CHAPTER I", "A line—of verse, And more"]),
        ("« Oui ! » Il part. — Non.", ["« Oui ! »", "Il part. —", "Non."]),
        ("他说：「你好。」我用 iPhone。", ["他说：「你好。」", "我用 iPhone。"]),
        ("no capitals here. none at all", ["no capitals here.", "none at all"]),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(text, expected):
    marked = "".join(word.text + "\n" * word.ends_sentence for word in split_words(text))
    assert [line.strip() for line in marked.splitlines()] == expected


@pytest.mark.slow
@given(st.text("aB1é我。 .,-—“”(«'", max_size=30))
def test_the_words_give_the_text_back(text):
    assert "".join(word.text for word in split_words(f"{text} a")).split() == f"{text} a".split()


@pytest.mark.slow
def test_rows_keep_the_books_spelling_and_words_have_their_times():
    pieces, omissions = align("Café, in 1984! It's Dr. No.", ".cafe in nineteen eighty four .its doctor no .")
    assert (texts(pieces), omissions) == (["Café, in 1984!", "It's Dr. No."], [])
    assert [word.text for word in pieces[0].words] == ["Café,", "in", "1984!"]
    assert [word.start for word in pieces[0].words] == pytest.approx([1.0, 1.28, 1.44], abs=0.05)
    assert pieces[0].words[-1].end == pytest.approx(2.6, abs=0.05)
    assert 0.6 < pieces[0].start < 1 and 2.6 < pieces[0].end <= pieces[1].start < 3.64
    assert [piece.confidence for piece in pieces] == [1, 1]


@pytest.mark.parametrize("count", [8, 300], ids=["whole search", "anchored"])
def test_speech_and_text_may_each_have_what_the_other_lacks(count):
    lines, unwritten, unspoken = sentences(count, 0), sentences(count // 4, 1), sentences(count // 4, 2)
    spoken = [*unwritten, *lines[:3], *unwritten, *lines[3:]]
    pieces, omissions = align(as_book([*lines[:6], *unspoken, *lines[6:]]), "." + " .".join(spoken) + " .")
    assert " ".join(texts(pieces)) == as_book(lines)
    assert [(omission.reason, omission.text.strip()) for omission in omissions] == [
        ("not_spoken", as_book(unspoken)),
        *[("empty_text", "")] * 2,
    ]
    assert rows(pieces)[0] == as_book(lines[:3])  # no row reaches across the speech that is skipped
    assert pieces[3].words[0].start == pytest.approx(
        say("." + " .".join(spoken[: -len(lines) + 3]) + " .")[1], abs=0.05
    )


def test_a_book_with_no_punctuation_is_parted_where_the_speech_departs_from_it():
    first, second, third, other = sentences(4, 3)
    pieces, omissions = align(f"{first} {second} {third}", f".{first} .{other} .{third} .")
    assert rows(pieces) == [first, third]
    assert [omission.text.strip() for omission in omissions if omission.reason == "not_spoken"] == [second]


def test_a_long_sentence_is_cut_at_its_best_pause():
    first, second, third = sentences(3, 4)
    pieces, _ = align(f"{first} {second} {third}", f"{first} {second} .{third}", max_duration=8)
    assert texts(pieces) == [f"{first} {second}", third]


def test_a_number_does_not_take_in_the_speech_before_it():
    preamble, line = " .".join(sentences(3, 5)), sentences(1, 6)[0]
    pieces, _ = align(f"7 {line}", f"{preamble} .seven .{line} .")
    assert texts(pieces) == [line]
    assert pieces[0].start > say(f"{preamble} .seven ")[1]


@pytest.mark.parametrize(("first", "in_the_music"), [("Ann,", "an....."), ("Ann,", "a.n.n."), ("12", "o.....")])
def test_a_first_word_that_is_found_in_music_does_not_bring_the_music_into_the_row(first, in_the_music):
    line = sentences(1, 6)[0]
    pieces, omissions = align(f"{first} {line}", f"{in_the_music}{line} .")
    assert texts(pieces) == [line]
    assert pieces[0].start > say(in_the_music)[1] - 0.5
    assert texts(omissions) == [first]


def test_a_first_letter_that_is_not_heard_does_not_bring_the_pause_into_the_row():
    pieces, _ = align("Good morning. Pleasant evening.", "good morning .....leasant evening")
    assert texts(pieces) == ["Good morning.", "Pleasant evening."]
    assert pieces[1].start > say("good morning ....")[1]


def test_no_row_holds_a_long_gap_within_a_sentence():
    first, second = sentences(2, 4)
    assert rows(align(f"{first} {second}", f"{first} .....{second}")[0]) == [first, second]


def test_a_word_heard_longer_than_it_is_written_is_not_cut_through():
    (piece,), _ = align("We all like to walk.", "we all like to walked ..")
    assert piece.end > say("we all like to walked")[1]


def test_a_faint_letter_after_a_pause_does_not_lengthen_the_word_before_it():
    logits = 12.0 * np.eye(len(VOCABULARY))[[VOCABULARY[letter] for letter in "WORDS|"] + [0] * 100]
    logits[70, VOCABULARY["H"]] = 12.5
    (piece,), _ = align_sentences(
        spell(split_words("Words"), ALPHABET), ALPHABET.emissions(logits, FRAME), 2, SegmentOptions()
    )
    assert piece.words[0].end < 0.2 and piece.end < 0.5


def test_a_short_sentence_is_not_found_inside_other_speech():
    first, last = sentences(2, 7)
    pieces, _ = align(as_book([first, "no", last]), f"{first} .there is no telling why .{last}")
    assert " ".join(texts(pieces)) == as_book([first, last])


def test_confidence_is_the_mean_likelihood_of_the_letters():
    text, spoken = "Good morning. Pleasant evening.", "good morning .plaesant evening"
    pieces, _ = align(text, spoken)
    assert 0.3 < pieces[1].confidence < 0.4 < pieces[0].confidence  # about two letters of 15 cost 8 nats each
    pieces, omissions = align(text, spoken, min_confidence=0.5)
    assert texts(pieces) == ["Good morning."]
    assert [(omission.reason, omission.text.strip()) for omission in omissions] == [
        ("low_confidence", "Pleasant evening.")
    ]


@pytest.mark.parametrize("count", [6, 300])
def test_the_wrong_book_keeps_nothing_even_if_it_shares_a_phrase(count):
    spoken, written = sentences(count, 8), sentences(count, 9)
    written[3] = spoken[3] if count > 100 else spoken[3][:8]
    with pytest.raises(RowError, match="does not match"):
        align(as_book(written), " .".join(spoken))


def test_a_script_that_the_model_lacks_is_refused_but_one_foreign_word_is_not():
    with pytest.raises(RowError, match=r"lacks the script.*Привет.*--aligner"):
        align("Привет, мир. OK", "privet mir")
    assert texts(align("He said мир to them.", "he said mir to them")[0]) == ["He said мир to them."]


def test_a_clip_answers_for_all_its_speech_and_all_its_text():
    def clip(text):
        return align_clip(spell(split_words(text), ALPHABET), *say("one small step for man"))

    assert clip("One small step for man")[1] == 1
    assert clip("One small")[1] == pytest.approx(np.exp(-8 * 10 / 8), abs=0.001)
    words, confidence = clip("One small step for man. Truly")
    assert confidence == pytest.approx(np.exp(-8 * 5 / 23), abs=0.001)
    assert words[-1].text == "Truly" and words[-1].start == words[-1].end


def cheapest_cost(costs, graph, allowed):
    """The same search written out move by move: `allowed[frame]` holds the states that a frame may be in."""
    columns, gaps, gap_costs, skip_costs = graph
    moves = [(state, state, 0) for state in range(len(columns))]
    for word, (gap, following) in enumerate(itertools.pairwise(gaps[:-1])):
        moves += [(gap, gap + 1, gap_costs[word]), *((state, state + 1, 0) for state in range(gap + 1, following - 1))]
        moves += [(at, at + 2, 0) for at in range(gap + 1, following - 2, 2) if columns[at] != columns[at + 2]]
        for last in (following - 2, following - 1):
            moves.append((last, following, gap_costs[word + 1]))
            if following + 1 < len(columns) and columns[last] != columns[following + 1]:
                moves.append((last, following + 1, 0))
    scores = np.full(len(columns), np.inf)
    scores[gaps[:-1]] = np.cumsum([0, *skip_costs])
    for frame_costs, states in zip(costs, allowed, strict=True):
        before, scores = scores, np.full(len(columns), np.inf)
        for source, target, cost in moves:
            if target in states:
                scores[target] = min(scores[target], before[source] + cost + frame_costs[columns[target]])
        for gap, following, cost in zip(gaps, gaps[1:], skip_costs, strict=False):
            scores[following] = min(scores[following], scores[gap] + cost)
    return scores[-1]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("cells", [50, 10**6], ids=["in stretches", "at once"])
def test_the_path_is_the_cheapest_however_little_memory_it_has(seed, cells, monkeypatch):
    monkeypatch.setattr(search, "_STRETCH_CELLS", cells)
    random = np.random.default_rng(seed)
    words = [[1, *itertools.chain(*((letter, 0) for letter in random.integers(3, 6, 2)))] for _ in range(6)]
    gaps = np.cumsum([0, *map(len, words), 1])
    graph = search.Graph(np.concatenate([*words, [1]]), gaps, random.integers(0, 40, 7), random.integers(0, 60, 6))
    costs = random.integers(0, 100, (30, 6)).astype(np.uint8)
    path = search.best_path(costs, graph, search.Band(np.arange(30), np.zeros(30, int), np.full(30, 7)))
    costs, anywhere = costs[[*range(30), -1]].astype(float), range(gaps[-1])
    best = cheapest_cost(costs, graph, [anywhere] * 31)
    # A frame in a gap may have come into an earlier gap, and hopped.
    on_path = [set(gaps[gaps <= state]) if state in gaps else {state} for state in path]
    assert cheapest_cost(costs, graph, [*on_path, anywhere]) == best


@settings(max_examples=40)
@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0.1, 4), st.floats(0, 3)), min_size=1, max_size=8))
def test_packing_is_within_bounds_and_as_cheap_as_any(drawn):
    units, now = [], 0
    for gap, length, cost in drawn:
        units.append((now + gap, now := now + gap + length, cost))

    def price(edges):
        fits = all(units[stop - 1][1] - units[first][0] <= 5 + 1e-9 for first, stop in itertools.pairwise(edges))
        return sum(1 + units[first][2] for first in edges[:-1]) if fits else np.inf

    parts = partition(units, max_duration=5)
    assert [unit for part in parts for unit in units[part]] == units
    cuts = (chosen for count in range(len(units)) for chosen in itertools.combinations(range(1, len(units)), count))
    best = min(price([0, *chosen, len(units)]) for chosen in cuts)
    assert price([0, *(part.stop for part in parts)]) <= best + 0.05 * len(units)  # it also prefers even rows


def test_packing_avoids_a_row_under_the_shortest_duration():
    units = [(0, 4, 0), (4, 5, 2), (5, 6, 0)]
    assert partition(units, max_duration=5) == [slice(0, 2), slice(2, 3)]
    assert partition(units, max_duration=5, min_duration=2) == [slice(0, 1), slice(1, 3)]


def test_speech_with_no_pause_is_cut_where_it_is_weakest():
    probabilities = np.concatenate([np.zeros(100), np.full(1500, 0.99), np.zeros(50), np.full(5, 0.4), np.zeros(50)])
    probabilities[700] = 0.6
    first, second = (Piece("", *unit) for unit in speech_units(probabilities, len(probabilities) * FRAME_SECONDS, 30))
    assert [first.start, first.end, second.start, second.end] == pytest.approx([2.9, 22.4, 22.4, 51.5])


def test_pieces_of_words_with_their_times_align_a_text_in_its_own_spelling():
    said = [(" The", 1.0, 1.2), (" ket", 1.2, 1.4), ("tle", 1.4, 1.48), (" sang", 1.48, 2.0), (".", 2.0, 2.3)]
    said += [(" Not", 4.0, 4.3), (" written", 4.3, 5.0), (" It", 7.0, 7.08), (" was", 7.0, 7.08), (" dawning", 7.2, 8)]
    emissions = spread_letters([TimedToken(*token) for token in said], ALPHABET, 9.0)
    spelled = spell(split_words("The kettle sang! Nobody said this. It was dawning."), ALPHABET)
    pieces, omissions = align_sentences(spelled, emissions, 9.0, SegmentOptions())
    assert [(piece.text.strip(), piece.confidence) for piece in pieces] == [
        ("The kettle sang!", 1),
        ("It was dawning.", 1),
    ]
    times = [time for piece in pieces for word in piece.words for time in (word.start, word.end)]
    assert times == pytest.approx([1.0, 1.2, 1.2, 1.48, 1.48, 2.0, 7.0, 7.04, 7.08, 7.2, 7.2, 8.0], abs=0.1)
    assert sorted(omission.reason for omission in omissions) == ["empty_text", "not_spoken"]


@pytest.mark.parametrize(
    ("book", "expected"),
    [
        ("Etwa um vierzehnhundertfünfundfünfzig gedruckt.", " Etwa um vierzehnhundertfünfundfünfzig gedruckt"),
        ("Etwa um 1455 gedruckt. Es gab vierzehnhundertfünfundfünfzig Stück.", " Etwa um 1455 gedruckt"),
    ],
)
def test_a_number_heard_as_digits_takes_the_words_that_the_book_has_in_that_place(book, expected):
    tokens = [
        TimedToken(text, n, n + 1) for n, text in enumerate([" Etwa", " um", " ", "1", "4", "5", "5", " gedruckt"])
    ]
    rewritten = with_numbers_as_in(book, tokens, "de")
    assert "".join(token.text for token in rewritten) == expected
    assert (rewritten[3].start, rewritten[-2].end) == (3, 7)
