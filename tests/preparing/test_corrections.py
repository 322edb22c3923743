"""`--corrections` changes the rows that it names and nothing else, and is never lost unseen."""

import re

import pytest
from checkpoints import save_checkpoint
from hypothesis import given
from hypothesis import strategies as st
from support import column, made_records, needs, rejects, write_jsonl, write_noise

import hfspeech
from hfspeech.errors import HfspeechError, HfspeechWarning
from hfspeech.plan.cased_corrections import as_cased

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")
SAVED = "saved-corrections.jsonl"


@pytest.fixture
def manifest(tmp_path):
    def write(count=4, name="train", **fields):
        return write_jsonl(tmp_path / f"{name}.jsonl", made_records(tmp_path / name, count, **fields))

    return write


@pytest.fixture
def build(tmp_path, out):
    def run(inputs, *lines, **options):
        named = {"corrections": write_jsonl(tmp_path / "fixes.jsonl", lines)} if lines else {}
        usual = {} if options.get("append") else {"num_mel_bins": 4}
        return hfspeech.prepare(inputs, **{"out": out, "workers": 1} | usual | named | options)

    return run


def by_id(folder, name, split="train"):
    return dict(zip(column(folder, "id", split), column(folder, name, split), strict=True))


def test_corrections_come_before_rules_conditions_and_copies(build, manifest, out):
    source = manifest(text=lambda n: ["Café  one", "", "clip", "clip"][n], speaker="ann", transcribed_by="whisper")
    before = source.read_bytes()
    summary = build(
        source,
        {"id": "utt0", "was": "Cafe\u0301 one", "text": "Clip One"},
        {"id": "utt1", "was": "", "text": "Found"},
        {"id": "utt2", "speaker": "bob"},
        {"id": "utt3", "was": "no longer", "drop": True},
        normalize="lower",
        where="speaker = ann",
        speed_perturb=[1.0, 1.1],
    )
    assert column(out, "text") == ["clip one", "clip one", "found", "found"]
    train = summary["splits"]["train"]
    assert train["reasons"] == {"not_selected": 1, "dropped": 1}
    assert train["corrected"] == 4
    assert "hours_by_transcriber" not in train
    assert "the times of 4 rows" in (out / "README.md").read_text()
    assert source.read_bytes() == before


def test_a_correction_that_fits_no_row_is_reported(build, manifest, out):
    with pytest.warns(HfspeechWarning) as caught:
        summary = build(manifest(), {"id": "gone", "text": "x"}, {"id": "utt0", "was": "other", "text": "x"})
    told = " ".join(str(each.message) for each in caught)
    assert "no row has that id: 'gone'" in told
    assert "`was`: 'utt0'" in told
    assert summary["unapplied_corrections"] == 2
    assert by_id(out, "text")["utt0"] == "clip a"


def test_new_times_keep_the_id_and_outdate_what_described_the_old(build, tmp_path, out):
    for seed in (1, 2):
        write_noise(tmp_path / f"{seed}.wav", 2, seed=seed)
    timed = {"text": "a", "words": [{"text": "a", "start": 0.0, "end": 0.2}]}
    records = [{"audio_filepath": "1.wav", "offset": at, "duration": 0.5} | timed for at in (0, 0.5, 1)]
    source = write_jsonl(tmp_path / "m.jsonl", [*records, {"audio_filepath": "2.wav", "duration": 2} | timed])
    lines = {"id": "1@0.000", "offset": 0.1, "duration": 0.3}, {"id": "1@0.500", "text": "b"}
    build(source, *lines, {"id": "2", "offset": 0.5}, keep_columns="words")
    assert by_id(out, "duration") == {"1@0.000": 0.3, "1@0.500": 0.5, "1@1.000": 0.5, "2": 1.5}
    assert [bool(words) for words in column(out, "words")] == [False, False, True, False]


def test_a_new_text_takes_the_place_of_spoken_text(build, manifest, out):
    source = manifest(2, text="2 cats", spoken_text="two cats", language="en")
    build(source, {"id": "utt0", "was": "2 cats", "text": "ten cats"})
    assert column(out, "text") == ["ten cats", "two cats"]


def test_phones_of_other_words_are_not_trained_on(build, manifest, out):
    build(manifest(phones="k l i p"), {"id": "utt0", "text": "other"}, unit="phone")
    assert [(each["id"], each["reason"]) for each in rejects(out)] == [("utt0", "bad_alignment")]


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["same", "new"])
def test_no_row_changes_sides(build, manifest, out, tmp_path, folder):
    source, carving = manifest(8, speaker=lambda n: f"s{n // 2}"), {"split": "test=0.25", "overwrite": True}
    build(source, **carving)
    held_out, training = by_id(out, "speaker", "test"), by_id(out, "speaker")
    (first, second), (third, fourth, *_) = held_out, training
    lines = [
        {"id": first, "text": "clip", "speaker": training[fourth], "offset": 0.05},
        {"id": third, "speaker": held_out[second]},
        {"id": fourth, "text": "clip", "duration": 0.15},
    ]
    again = out if folder == "same" else tmp_path / "new"
    build(source, *lines, out=again, **carving)
    assert column(again, "id", "test") == [*held_out]
    assert column(again, "id") == [*training][1:]
    assert [(each["id"], each["reason"]) for each in rejects(again)] == [(third, "held_out_group")]


def test_a_voice_that_was_on_both_sides_may_be_renamed(build, manifest, out):
    inputs = {"train": manifest(2, speaker="x"), "test": manifest(1, "test", first=2, speaker="x")}
    build(inputs, *({"id": f"utt{n}", "speaker": "ann"} for n in range(3)))
    assert column(out, "speaker") + column(out, "speaker", "test") == ["ann"] * 3


def test_an_id_of_two_splits_needs_its_split(build, manifest, out):
    inputs = {"train": manifest(2), "test": manifest(2, "test", seed=1)}
    with pytest.raises(HfspeechError, match="fits several rows"):
        build(inputs, {"id": "utt0", "text": "clip"})
    build(inputs, {"id": "utt0", "split": "test", "text": "clip"})
    assert (column(out, "text")[0], column(out, "text", "test")[0]) == ("clip a", "clip")


@pytest.mark.slow
def test_no_rerun_loses_the_corrections_unseen(build, manifest, out, tmp_path):
    source, line = manifest(), {"id": "utt0", "text": "clip"}
    assert build(source, line) == build(source, line)
    with pytest.raises(HfspeechError, match="other inputs or settings"):
        build(source, line | {"text": "pal"})
    with pytest.raises(HfspeechError, match="built with --corrections"):
        build(source, overwrite=True)
    build(source, config=out / "recipe.yaml", overwrite=True)
    assert by_id(out, "text")["utt0"] == "clip"
    with pytest.warns(HfspeechWarning, match="'utt0', lose their corrections"):
        build(source, {"id": "utt1", "text": "clip"}, overwrite=True)
    build(source, corrections="", overwrite=True)
    assert not (out / SAVED).exists()


@pytest.mark.slow
def test_an_append_keeps_them_and_adds_its_own(build, manifest, out):
    lines = [{"id": "utt0", "text": "clip", "duration": 0.15}, {"id": "utt1", "drop": True}]
    build(manifest(), *lines)
    build(manifest(5), append=True, extend_vocab=True)
    summary = build(manifest(6), *lines, {"id": "utt5", "text": "pal"}, {"id": "utt2", "drop": True}, append=True)
    assert by_id(out, "text") == {"utt0": "clip", "utt3": "clip a", "utt4": "clip b", "utt5": "pal"}
    assert summary["splits"]["train"]["corrected"] == 2
    assert summary["splits"]["train"]["reasons"] == {"dropped": 2}
    with pytest.raises(HfspeechError, match="--append cannot correct 'utt3'"):
        build(None, {"id": "utt3", "text": "pal"}, append=True)


def test_a_stored_corpus_is_corrected_with_its_copies(build, manifest, out, tmp_path):
    build(manifest(2), keep_audio=True, speed_perturb=[1.0, 1.25])
    build(out, {"id": "utt0", "was": "clip a", "text": "pal", "duration": 0.15}, out=tmp_path / "new")
    assert column(tmp_path / "new", "text") == ["pal", "pal", "clip b", "clip b"]
    assert column(tmp_path / "new", "duration")[:2] == [0.15, 0.12]


def test_check_takes_them(manifest, tmp_path):
    fixes = write_jsonl(tmp_path / "fixes.jsonl", [{"id": "utt0", "drop": True}, {"id": "utt1", "text": "clip"}])
    result = hfspeech.check(manifest(text=lambda n: "clip" * (n > 1)), corrections=fixes, workers=1)
    assert result["splits"]["train"]["written"] == 3
    assert not [finding for finding in result["findings"] if finding["severity"] == "error"]


@pytest.mark.slow
def test_the_hub_is_told_only_that_there_were_corrections(build, manifest, out, hub, push, tmp_path):
    source = manifest(id=lambda n: ["withdrawn", "b", "c", "d"][n])
    lines = {"id": "withdrawn", "drop": True}, {"id": "vanished", "drop": True}, {"id": "b", "text": "clip"}
    build(source, *lines)
    push(out)
    assert not [word for word in ("withdrawn", "vanished", str(tmp_path)) if word.encode() in b"".join(hub.received)]
    for name, content in hub.files("dataset", "me/corpus").items():
        (tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "copy" / name).write_bytes(content)
    with pytest.raises(HfspeechError, match="built with --corrections"):
        build(source, out=tmp_path / "copy", append=True)
    build(source, *lines, out=tmp_path / "copy", append=True)
    assert column(tmp_path / "copy", "id") == ["b", "c", "d"]


@pytest.mark.slow
def test_a_push_does_not_undo_the_corrections_of_another_build(build, manifest, out, hub, push, tmp_path):
    build(manifest(), {"id": "utt0", "text": "clip"})
    push(out)
    build(manifest(), out=tmp_path / "other")
    with pytest.raises(HfspeechError, match="corrected or dropped"):
        push(tmp_path / "other")


def test_a_training_row_corrected_to_a_held_out_sentence_is_left_out(build, manifest, out):
    source, carving = manifest(6), {"split": "test=0.33", "split_by": "text", "overwrite": True}
    build(source, **carving)
    name = column(out, "id")[0]
    build(source, {"id": name, "text": column(out, "text", "test")[0]}, **carving)
    assert [(each["id"], each["reason"]) for each in rejects(out)] == [(name, "held_out_group")]


def test_an_id_is_followed_under_its_input_s_prefix(build, manifest, out):
    inputs = [f"train={manifest(1, name, seed=seed, text=name)}" for seed, name in enumerate(["north", "south"])]
    build(inputs, {"id": "utt0", "was": "north", "text": "torn"}, {"id": "south/utt0", "text": "shout"})
    assert by_id(out, "text") == {"north/utt0": "torn", "south/utt0": "shout"}


def test_times_in_samples_give_way_to_corrected_ones(build, tmp_path, out):
    write_noise(tmp_path / "long.wav", 2)
    (tmp_path / "train.csv").write_text("ID,duration,wav,start,stop,wrd\na,0.5,long.wav,8000,16000,clip\n")
    build(tmp_path / "train.csv", {"id": "a", "offset": 0.25}, {"id": "a", "text": "pal"}, keep_audio=True)
    assert by_id(out, "duration") == {"a": 0.5}
    (tmp_path / "train.csv").write_text("ID,duration,wav,start,stop,wrd\na,0.5,long.wav,4000,12000,pal\n")
    build(tmp_path / "train.csv", out=tmp_path / "expected", keep_audio=True)
    assert column(out, "audio") == column(tmp_path / "expected", "audio")


@pytest.fixture
def twins(manifest):
    """Two inputs with the same ids, and other sounds and texts."""
    return [
        manifest(3, name, seed=10 * n, text=lambda m, name=name: f"{name} {'abc'[m]}") for n, name in enumerate("xy")
    ]


def test_on_append_was_tells_whose_row_a_shared_id_means(build, twins, out):
    build(twins[0], {"id": "utt1", "was": "x b", "text": "x"})
    lines = {"id": "utt0", "was": "y a", "drop": True}, {"id": "utt1", "was": "y b", "text": "y"}
    for _ in range(2):
        summary = build(f"train={twins[1]}", *lines, append=True, extend_vocab=True)
        assert by_id(out, "text") == {"utt0": "x a", "utt1": "x", "utt2": "x c", "y/utt1": "y", "y/utt2": "y c"}
        assert not summary.get("unapplied_corrections")


def test_a_saved_drop_spares_another_input_s_row_of_that_id(build, twins, out):
    build(twins[0], {"id": "utt0", "was": "x a", "drop": True})
    build(f"train={twins[1]}", append=True, extend_vocab=True)
    assert column(out, "text") == ["x b", "x c", "y a", "y b", "y c"]


def test_a_drop_whose_was_differs_is_told(build, manifest):
    with pytest.warns(HfspeechWarning, match="Dropped, though .*'utt0'"):
        build(manifest(), {"id": "utt0", "was": "other", "drop": True})


def test_an_append_adds_to_a_saved_correction(build, manifest, out):
    build(manifest(2), {"id": "utt2", "text": "pal"})
    build(manifest(3), {"id": "utt2", "speaker": "ann"}, append=True)
    assert (by_id(out, "text")["utt2"], by_id(out, "speaker")["utt2"]) == ("pal", "ann")


@pytest.mark.parametrize("dropped", [1, 2])
def test_a_drop_moves_no_other_row_even_in_a_new_folder(build, manifest, out, tmp_path, dropped):
    source = manifest(12, speaker=lambda n: f"s{n // 2}")
    build(source, split="test=0.17")
    held_out, new = column(out, "id", "test"), tmp_path / "new"
    summary = build(source, *({"id": name, "drop": True} for name in held_out[:dropped]), split="test=0.17", out=new)
    assert column(new, "id") == column(out, "id")
    assert summary["splits"]["test"]["written"] == len(held_out) - dropped


def test_bare_audio_gets_its_first_text_from_corrections(build, tmp_path, out):
    (tmp_path / "clips").mkdir()
    for seed in (1, 2):
        write_noise(tmp_path / "clips" / f"{seed}.wav", 0.3, seed=seed)
    build(tmp_path / "clips", {"id": "1", "was": "", "text": "clip"})
    assert by_id(out, "text") == {"1": "clip"}
    assert [each["reason"] for each in rejects(out)] == ["empty_text"]


@pytest.mark.parametrize(
    ("cased", "corrected", "expected"),
    [
        ("Well, he red it, Bob.", "well he read it bob", "Well, he read it, Bob."),
        ("Well, he red it, Bob.", "so he red it", "So, he red it."),
        ("Well, he red it, Bob.", "he red it bob again", "He red it, Bob again."),
        ("He red it.", "so he red it", "So he red it."),
        ("He red it.", "He read it!", "He read it!"),
        ("Were here.", "we're here", "We're here."),
        ("Apart of it.", "a part of it", "A part of it."),
        ('She said "hallo there".', "she said hello there", 'She said "hello there".'),
        ("I met Joan in Paris.", "i met john in paris", "I met John in Paris."),
        ("今天天器很好，我们出去。", "今天天气很好我们出去", "今天天气很好，我们出去。"),
    ],
)
def test_a_correction_of_the_plain_field_is_made_in_the_cased_one(cased, corrected, expected):
    plain = re.sub(r"[^\w ]", "", cased.lower())
    assert as_cased(corrected, plain, cased) == expected


@given(*[st.lists(st.sampled_from(["a", "it's", "its", "bob", "straße"]), min_size=1, max_size=6)] * 2)
def test_the_cased_field_gets_exactly_the_corrected_words(old, new):
    cased = ", ".join(old).capitalize() + "."
    assert as_cased(" ".join(new), " ".join(old), cased).lower().replace(",", "").rstrip(".").split() == new


def test_on_append_a_shared_id_without_was_is_refused(build, twins):
    build(twins[0])
    with pytest.raises(HfspeechError, match="fits several rows"):
        build(f"train={twins[1]}", {"id": "utt0", "drop": True}, append=True, extend_vocab=True)


def test_on_append_a_new_correction_takes_a_drop_back(build, manifest, out):
    build(manifest(2), {"id": "utt1", "drop": True})
    build(manifest(2), {"id": "utt1", "text": "pal"}, append=True)
    assert column(out, "text") == ["clip a", "pal"]


def test_lines_with_one_id_and_another_was_are_for_different_rows(build, twins, out):
    lines = [{"id": "utt0", "was": "x a", "text": "x"}, {"id": "utt1", "was": "x b", "drop": True}]
    build(twins[0], *lines)
    lines += [{"id": "utt0", "was": "y a", "text": "y"}, {"id": "utt1", "was": "y b", "text": "y y"}]
    build(f"train={twins[1]}", *lines, append=True, extend_vocab=True)
    build(None, *lines, {"id": "utt2", "was": "y c", "drop": True}, append=True)
    assert column(out, "text") == ["x", "x c", "y", "y y"]
    build([f"train={twin}" for twin in twins], config=out / "recipe.yaml", overwrite=True)
    assert column(out, "text") == ["x", "x c", "y", "y y"]


@pytest.mark.parametrize("line", [{"was": "clip a"}, {"was": "clip a", "text": "clip"}, {"id": "utt1", "text": "clip"}])
def test_a_rebuild_tells_of_a_drop_that_is_lost(build, manifest, line):
    build(manifest(), {"id": "utt0", "was": "clip a", "drop": True})
    with pytest.warns(HfspeechWarning, match="Dropped rows come back.*'utt0'"):
        build(manifest(), {"id": "utt0"} | line, overwrite=True)


def vocabulary(folder):
    return hfspeech.load_processor(folder).tokenizer.get_vocab()


@pytest.mark.slow
@pytest.mark.parametrize("is_for_a_model", [False, True])
def test_a_rebuild_for_a_correction_keeps_the_token_ids(manifest, out, tmp_path, is_for_a_model):
    source, options = manifest(text=lambda n: ["clip z", "clip a", "clip b", "clip c"][n]), {"workers": 1}
    if is_for_a_model:
        needs("torch")
        options |= {"model": save_checkpoint(tmp_path / "model", "wav2vec2")}
    hfspeech.prepare(source, out, **options)
    before, fixes = vocabulary(out), write_jsonl(tmp_path / "fixes", [{"id": "utt0", "text": "dd"}])
    hfspeech.prepare(source, out, corrections=fixes, overwrite=True, **options)
    assert vocabulary(out) == before | {"d": len(before)}
    tokenizer = hfspeech.load_processor(out).tokenizer
    assert tokenizer.convert_ids_to_tokens(column(out, "labels")[0]) == ["d", "d"]


@pytest.mark.slow
def test_a_word_that_is_corrected_away_leaves_the_vocabulary_with_a_warning(build, manifest, out):
    source = manifest(text=lambda n: "clip" if n else "secret secret secret secret")
    build(source, unit="word")
    with pytest.warns(HfspeechWarning, match="ids change.*--tokenizer"):
        build(source, {"id": "utt0", "text": "clip"}, unit="word", overwrite=True)
    assert "secret" not in vocabulary(out)


@pytest.mark.slow
def test_the_advice_on_correcting_a_stored_row_works(build, manifest, out, tmp_path):
    source = manifest(8, speaker=lambda n: f"s{n // 2}")
    build(source, split="test=0.25", keep_audio=True)
    held_out, line = column(out, "id", "test"), {"id": column(out, "id")[0], "text": "pal"}
    with pytest.raises(HfspeechError, match=f"--config {out / 'recipe.yaml'} --overwrite.*itself as the input"):
        build(source, line, append=True)
    build(out, line, config=out / "recipe.yaml", out=tmp_path / "new")
    build(source, line, config=out / "recipe.yaml", overwrite=True)
    for folder in (out, tmp_path / "new"):
        assert column(folder, "id", "test") == held_out
        assert column(folder, "text")[0] == "pal"


def test_a_corpus_without_audio_is_refused_as_an_input(build, manifest, out, tmp_path):
    build(manifest())
    with pytest.raises(HfspeechError, match=r"holds no audio.*--keep-audio"):
        build(out, {"id": "utt0", "text": "pal"}, out=tmp_path / "new")


def test_a_leak_that_a_correction_made_is_not_left_to_splitting_anew(build, manifest, out):
    source = manifest(20, speaker=lambda n: f"s{n // 2}")
    build(source, split="test=0.2")
    line = {"id": column(out, "id", "test")[0], "speaker": column(out, "speaker")[0]}
    advice = build(source, line, split="test=0.2", overwrite=True)["verdict"]["advice"]
    assert "speaker_leak" in advice
    assert "--split-by" not in advice


@pytest.mark.slow
@pytest.mark.parametrize(("text", "shown"), [("clip pal", "clip pal"), ("Clip [noise] Pal", "clip pal")])
def test_a_row_that_is_corrected_and_then_dropped_stays_out(build, manifest, out, text, shown):
    source = manifest(3)
    build(source, {"id": "utt0", "was": "clip a", "text": text}, normalize="lower,tags")
    build(None, {"id": "utt0", "was": shown, "drop": True}, append=True)
    build(source, append=True)
    assert column(out, "id") == ["utt1", "utt2"]
    build(source, config=out / "recipe.yaml", overwrite=True)
    assert column(out, "id") == ["utt1", "utt2"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("last", ["clip lap", "clip a"])
def test_a_correction_of_a_corrected_text_is_applied(build, manifest, out, order, last):
    lines = [{"id": "utt0", "was": "clip a", "text": "Clip pal"}, {"id": "utt0", "was": "clip pal", "text": last}]
    summary = build(manifest(2), *lines[::order], normalize="lower")
    assert column(out, "text") == [last, "clip b"]
    assert not summary.get("unapplied_corrections")


def test_a_line_that_fits_no_row_is_reported_beside_one_that_does(build, manifest):
    lines = {"id": "utt0", "was": "clip a", "text": "pal"}, {"id": "utt0", "was": "other", "text": "lap"}
    with pytest.warns(HfspeechWarning, match="cannot be applied.*'utt0'"):
        assert build(manifest(), *lines)["unapplied_corrections"] == 1


@pytest.mark.slow
def test_a_corpus_that_is_built_from_itself_keeps_its_token_ids(build, manifest, out, tmp_path):
    build(manifest(2, text="clip z"), keep_audio=True)
    build(manifest(1, "more", first=2, text="clip b"), append=True, extend_vocab=True)
    build(out, {"id": "utt0", "text": "lip"}, config=out / "recipe.yaml", out=tmp_path / "new")
    assert vocabulary(tmp_path / "new") == vocabulary(out)
