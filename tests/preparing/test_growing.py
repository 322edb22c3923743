"""A corpus that grows, or is built again, keeps its rules and loses nothing."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    ROOT,
    SAMPLE,
    cli,
    column,
    contents,
    load,
    made_records,
    reasons,
    rejects,
    sample_records,
    write_embedded,
    write_jsonl,
    write_noise,
)

import hfspeech
from hfspeech import HfspeechError

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")


def prepare(manifests, out, **options):
    return hfspeech.prepare(manifests, out, **{"num_mel_bins": 8, "workers": 1} | options)


def append(manifests, out, **options):
    return hfspeech.prepare(manifests, out, append=True, workers=1, **options)


def listed(tmp_path, *ids):
    path = tmp_path / f"list-{'-'.join(ids).replace('/', '')}"
    path.write_text("\n".join(ids))
    return path


def counts(summary, split="train"):
    return [summary["splits"][split][key] for key in ("read", "added", "written", "rejected")]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    fields = {"speaker": lambda number: f"s{number % 10}", "consent": lambda number: "no" if number % 7 == 6 else "yes"}
    return made_records(tmp_path_factory.mktemp("clips"), 40, text="clip abc", **fields)


@pytest.fixture
def manifest(records, tmp_path):
    def write(start, stop, name=None):
        path = tmp_path / (name or f"rows{start}to{stop}.jsonl")
        path.parent.mkdir(exist_ok=True)
        return write_jsonl(path, records[start:stop])

    return write


@pytest.mark.slow
def test_old_and_new_conditions_and_lists_hold_for_appended_rows(manifest, tmp_path, out):
    prepare(manifest(0, 4), out, where="consent != no", exclude=listed(tmp_path, "utt1", "utt4"))
    append(manifest(4, 9), out, exclude=listed(tmp_path, "utt5", "utt10"), where="speaker != s7")
    append(manifest(9, 20), out)
    assert reasons(out) == dict.fromkeys(["utt1", "utt4", "utt5", "utt10"], "excluded") | dict.fromkeys(
        ["utt6", "utt7", "utt13", "utt17"], "not_selected"
    )
    kept = column(out, "id")
    prepare(manifest(0, 20), out, config=out / "recipe.yaml", overwrite=True)
    assert column(out, "id") == kept


def test_an_inputs_own_condition_holds_when_it_has_grown(manifest, out):
    prepare(None, out, inputs=[{"path": manifest(0, 7, "calls.jsonl"), "where": "consent != no"}])
    append(manifest(0, 14, "calls.jsonl"), out)
    assert reasons(out) == {"utt6": "not_selected", "utt13": "not_selected"}


@pytest.mark.slow
def test_quotas_count_the_stored_rows(manifest, out):
    prepare(manifest(0, 10), out, max_per_speaker=2, speed_perturb="0.9,1.0")
    assert counts(append(manifest(10, 40), out)) == [40, 20, 40, 20]
    assert counts(append(manifest(0, 40), out, max_per_speaker=3)) == [40, 30, 60, 10]


def test_drop_compares_new_rows_with_stored_ones(records, manifest, tmp_path, out):
    prepare(manifest(0, 3), out, drop="duplicate_audio")
    append(write_jsonl(tmp_path / "more", [records[1] | {"id": "copy"}, records[3]]), out)
    assert reasons(out) == {"copy": "duplicate_audio"}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"speed_perturb": "0.9,1.0", "dtype": "float16", "keep_audio": True}])
def test_a_list_takes_stored_rows_out_and_leaves_the_others_as_they_are(options, manifest, tmp_path, out):
    splits = {"train": manifest(0, 4), "test": manifest(4, 6), "dev": manifest(6, 7)}
    prepare(splits, out, add="speaker_id", **options)
    before = {split: load(out, split).with_format(None).to_list() for split in splits}
    shown = cli("prepare", "--out", out, "--append", "--exclude", listed(tmp_path, "utt1", "utt5", "utt6"))
    assert "1 from 'test' and 1 from 'dev'" in shown.stderr
    for split in ("train", "test"):
        kept = [row for row in before[split] if not row["id"].startswith(("utt1", "utt5"))]
        assert load(out, split).with_format(None).to_list() == kept
    assert not list(out.glob("*/dev"))
    assert '"s1"' not in (out / "processor_config.json").read_text()

    once = contents(out)
    prepare(splits, out, add="speaker_id", **options)
    assert contents(out) == once
    prepare(splits, out, add="speaker_id", overwrite=True, **options)
    assert reasons(out) == {"utt1": "excluded", "utt5": "excluded", "utt6": "excluded"}
    prepare(splits, out, overwrite=True, exclude="")
    assert reasons(out) == {}


def test_an_id_that_a_stored_and_a_new_row_both_have_is_not_guessed_at(manifest, tmp_path, out):
    prepare(manifest(0, 2), out)
    other = write_jsonl(tmp_path / "b", made_records(tmp_path, 2, seed=5))
    with pytest.raises(HfspeechError, match="write b/utt1"):
        append(other, out, exclude=listed(tmp_path, "utt1"))
    append(other, out, exclude=listed(tmp_path, "b/utt1"))
    assert column(out, "id") == ["utt0", "utt1", "b/utt0"]


def test_a_new_training_row_of_a_carved_group_is_left_out(manifest, out):
    prepare(manifest(0, 20), out, split="test=0.2")
    before, held_out = contents(out / "data/test"), set(column(out, "speaker", "test"))
    summary = append(manifest(0, 40), out)
    assert contents(out / "data/test") == before
    assert not held_out & set(column(out, "speaker"))
    assert summary["splits"]["train"]["reasons"] == {"held_out_group": 4}
    assert summary["verdict"]["ready"]


@pytest.mark.slow
def test_a_manifest_named_for_a_held_out_split_goes_there(manifest, out):
    prepare(manifest(0, 20), out, split="test=0.2")
    append(manifest(20, 22, "more/test.jsonl"), out)
    append(manifest(22, 23, "more/dev.jsonl"), out)
    assert (column(out, "id", "test")[4:], column(out, "id", "dev")) == (["utt20", "utt21"], ["utt22"])


@pytest.mark.slow
def test_the_manifest_that_was_trained_on_stays_in_training_whatever_its_name(manifest, out):
    prepare(manifest(0, 3, "test.jsonl"), out)
    assert list(append(manifest(0, 9, "test.jsonl"), out)["splits"]) == ["train"]


@pytest.mark.slow
def test_a_grown_manifest_adds_its_new_rows_and_counts_each_once(records, tmp_path, out):
    rows = [*records[:3], "{broken", {"id": "gone", "audio_filepath": "gone.wav", "text": "a"}, *records[3:40]]
    prepare(write_jsonl(tmp_path / "m.jsonl", rows[:7]), out)
    summary = append(write_jsonl(tmp_path / "m.jsonl", rows), out)
    assert column(out, "id") == [row["id"] for row in records]
    assert (counts(summary), len(rejects(out))) == ([42, 0, 40, 2], 2)
    assert summary["verdict"]["ready"]
    once = contents(out)
    append(tmp_path / "m.jsonl", out)
    assert contents(out) == once


@pytest.mark.slow
def test_a_corrected_transcript_stops_an_append(records, tmp_path, out):
    prepare(write_jsonl(tmp_path / "m", records[:3]), out)
    with pytest.raises(HfspeechError, match="another transcript, such as utt0"):
        append(write_jsonl(tmp_path / "m", [records[0] | {"text": "cab"}, *records[1:4]]), out)
    assert column(out, "id") == ["utt0", "utt1", "utt2"]


@pytest.mark.slow
def test_a_second_parquet_dataset_without_ids_is_added_whole(records, tmp_path, out):
    rows = [{key: row[key] for key in ("audio_filepath", "text")} for row in records]
    for name, part in (("a", rows[:3]), ("b", rows[3:8])):
        (tmp_path / name).mkdir()
        write_embedded(tmp_path / name / "train-00000-of-00001.parquet", part)
    prepare(tmp_path / "a", out)
    for _ in range(2):
        assert counts(append(tmp_path / "b", out)) == [8, 0, 8, 0]


@pytest.mark.slow
@pytest.mark.parametrize("appends", [False, True])
def test_two_inputs_speakers_0_are_two_people(appends, records, tmp_path, out):
    parts = {"a_train": records[:2], "b_train": records[2:4], "a_test": records[4:5], "b_test": records[5:6]}
    paths = [write_jsonl(tmp_path / name, [row | {"speaker": 0} for row in rows]) for name, rows in parts.items()]
    if appends:
        prepare({"train": paths[0], "test": paths[2]}, out, add="speaker_id")
        append({"train": paths[1], "test": paths[3]}, out)
    else:
        prepare({"train": paths[:2], "test": paths[2:]}, out, add="speaker_id")
    assert column(out, "speaker") == ["0", "0", "b_train/0", "b_train/0"]
    assert column(out, "speaker_id", "test") == [0, 1]
    write_jsonl(paths[1], [row | {"speaker": 0} for row in (*records[2:4], records[9])])
    append(paths[1], out)
    assert column(out, "speaker")[4:] == ["b_train/0"]


def test_named_speakers_of_two_inputs_are_the_same_people(manifest, out):
    prepare({"train": [manifest(0, 1), manifest(10, 11)]}, out)
    assert column(out, "speaker") == ["s0", "s0"]


@pytest.mark.slow
def test_overwrite_loses_appended_rows_only_if_told_to(manifest, out):
    first, second = manifest(0, 4), manifest(4, 8)
    prepare(first, out)
    append(second, out)
    before = contents(out)
    shown = cli("prepare", first, "--out", out, "--overwrite")
    assert shown.status == 2
    assert "would lose 4 rows that were appended" in shown.stderr
    assert contents(out) == before
    shutil.copytree(out, out.with_name("copy"))
    assert counts(prepare({"train": [first, second]}, out.with_name("copy"), overwrite=True))[2] == 8
    assert cli("prepare", first, "--out", out, "--overwrite", "--discard-appended").status == 0
    assert len(column(out, "id")) == 4


@pytest.mark.slow
@pytest.mark.parametrize("has_grown", [False, True])
def test_audio_that_comes_back_is_tried_again(has_grown, manifest, tmp_path, out):
    rows = made_records(tmp_path / "late", 3, first=50)
    (tmp_path / "late/51.wav").unlink()
    first = write_jsonl(tmp_path / "m", rows)
    prepare(first, out)
    if has_grown:
        append(manifest(0, 2), out)
    write_noise(tmp_path / "late/51.wav", seed=77)
    assert counts(prepare(first, out)) == [3 + 2 * has_grown, 0, 3 + 2 * has_grown, 0]
    assert reasons(out) == {}


@pytest.mark.slow
def test_audio_that_goes_away_costs_no_stored_row(tmp_path, out):
    first = write_jsonl(tmp_path / "m", [*made_records(tmp_path, 3), "{broken"])
    prepare(first, out)
    (tmp_path / "1.wav").unlink()
    with pytest.raises(HfspeechError, match="some audio has changed"):
        prepare(first, out)
    assert counts(append(first, out)) == [4, 0, 3, 1]


@pytest.mark.slow
def test_a_trials_recipe_builds_the_whole_corpus(manifest, tmp_path, out):
    prepare(manifest(0, 9), tmp_path / "trial", limit=2)
    assert counts(prepare(manifest(0, 9), out, config=tmp_path / "trial/recipe.yaml"))[2] == 9


@pytest.mark.slow
def test_a_downloaded_copy_asks_for_the_conditions_and_the_list_again(manifest, hub, push, tmp_path, out):
    prepare(manifest(0, 7), out, where="consent != no", exclude=listed(tmp_path, "utt1"), split="test=0.3")
    push(out)
    copy = hub.download("me/corpus", tmp_path / "copy")
    for run in (append, lambda rows, _: prepare(rows, tmp_path / "new", config=copy / "recipe.yaml")):
        with pytest.raises(HfspeechError, match="built with --where and --exclude"):
            run(manifest(0, 20), copy)
    append(manifest(0, 20), out)
    append(manifest(0, 20), copy, where="consent != no", exclude=listed(tmp_path, "utt1"))
    assert column(copy, "id") == column(out, "id")


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["1/corpus", "selected-0.1.0"])
def test_an_earlier_releases_corpus_grows_and_says_what_was_not_checked(stored, tmp_path, out):
    shutil.copytree(ROOT / "tests/stored" / stored, out)
    before, old = load(out).with_format(None).to_list(), json.loads((out / "summary.json").read_text())
    new = write_jsonl(
        tmp_path / "test.jsonl", [row | {"text": before[0]["text"]} for row in made_records(tmp_path, 2, first=70)]
    )
    summary = append({"test": new}, out)
    assert load(out).with_format(None).to_list() == before
    assert len(load(out, "test")) == 2
    assert summary["splits"]["train"] == old["splits"]["train"] | {"role": "training"}
    assert f"the audio of {len(before)} rows for leaks" in summary["verdict"]["unchecked"]
    with pytest.raises(HfspeechError, match="would lose 2 rows"):
        prepare(SAMPLE / "train.jsonl", out, overwrite=True)


def as_version_0_1_0(corpus):
    """Take out what that version did not store."""
    summary = json.loads((corpus / "summary.json").read_text())
    summary["files"] = [name for name in summary["files"] if not name.endswith(".arrow")]
    summary["splits"] = {
        name: {k: v for k, v in split.items() if k != "role"} for name, split in summary["splits"].items()
    }
    del summary["stamps"], summary["settings"]
    summary |= {"format_version": 1, "version": "0.1.0", "fingerprint": "of other settings"}
    (corpus / "summary.json").write_text(json.dumps(summary))
    (corpus / "sides.arrow").unlink(missing_ok=True)
    shutil.rmtree(corpus / "index")
    for path in corpus.glob("data/*/*.parquet"):
        if "audio" in (table := pq.read_table(path)).column_names:
            cells = pa.array(
                [cell | {"path": "audio.flac"} for cell in table["audio"].to_pylist()], table["audio"].type
            )
            pq.write_table(table.set_column(table.column_names.index("audio"), "audio", cells), path)


@pytest.mark.slow
def test_an_earlier_releases_sides_are_kept_by_an_append_and_a_rebuild(manifest, out):
    options = {"split": "test=0.3", "split_by": "speaker"}
    prepare(manifest(0, 10), out, **options)
    as_version_0_1_0(out)
    held_out = set(column(out, "speaker", "test"))
    with pytest.raises(HfspeechError, match=r"that hfspeech 0\.1\.0 built"):
        prepare(manifest(0, 10), out, **options)
    assert append(manifest(0, 20), out)["splits"]["train"]["reasons"] == {"held_out_group": 3}
    prepare(manifest(0, 40), out, overwrite=True, **options)
    assert set(column(out, "speaker", "test")) == held_out


@pytest.mark.slow
def test_an_earlier_releases_segments_stay_together_by_their_ids(tmp_path, out):
    paths = [write_noise(tmp_path / f"talk{number}.wav", 1.2, seed=number) for number in range(4)]
    rows = [{"audio": path.name, "offset": at * 0.3, "duration": 0.3, "text": "a"} for path in paths for at in range(4)]
    prepare(write_jsonl(tmp_path / "m", rows), tmp_path / "old", keep_audio=True)
    as_version_0_1_0(tmp_path / "old")
    prepare(tmp_path / "old", out, split="test=0.25")
    assert len({name.partition("@")[0] for name in column(out, "id", "test")}) == 1


@pytest.mark.slow
def test_a_row_that_an_earlier_release_trained_on_cannot_be_held_out(tmp_path, out):
    shutil.copytree(ROOT / "tests/stored/1/corpus", out)
    record = next(record for record in sample_records("test") if record["id"] in column(out, "id"))
    append({"test": write_jsonl(tmp_path / "m", [record])}, out)
    assert reasons(out)[record["id"]] == "audio_leak"


def test_a_stored_row_whose_consent_is_withdrawn_in_its_manifest_is_taken_out(tmp_path, out):
    rows = made_records(tmp_path, 4, consent="yes")
    prepare(write_jsonl(tmp_path / "m", rows[:3]), out, where="consent = yes", speed_perturb="1,1.1")
    rows[1]["consent"] = "no"
    for _ in range(2):
        split = append(write_jsonl(tmp_path / "m", rows), out)["splits"]["train"]
        assert [name for name in column(out, "id") if "-sp" not in name] == ["utt0", "utt2", "utt3"]
        assert split["written"] == 6
        assert split["read"] + split["added"] == split["written"] + split["rejected"]


def test_audio_that_comes_back_to_a_grown_corpus_returns_to_its_side(tmp_path, out):
    rows = made_records(tmp_path, 12, speaker=lambda number: f"s{number % 5}")
    manifest, away = write_jsonl(tmp_path / "m", rows[:10]), [tmp_path / f"{number}.wav" for number in range(5)]
    prepare(manifest, tmp_path / "whole", split="test=0.2")
    for path in away:
        path.rename(path.with_suffix(".away"))
    prepare(manifest, out, split="test=0.2")
    append(write_jsonl(tmp_path / "more", [row | {"speaker": "new"} for row in rows[10:]]), out)
    for path in away:
        path.with_suffix(".away").rename(path)
    regained = prepare(manifest, out, split="test=0.2")
    assert sorted(column(out, "id", "test")) == column(tmp_path / "whole", "id", "test")
    assert (len(column(out, "id")), rejects(out)) == (10, [])
    assert prepare(manifest, out, split="test=0.2") == regained


def test_overwriting_refuses_to_lose_even_one_appended_row(tmp_path, out):
    rows = made_records(tmp_path, 8)
    prepare(write_jsonl(tmp_path / "a", rows[:2]), out)
    append(write_jsonl(tmp_path / "b", rows[2:]), out)
    with pytest.raises(HfspeechError, match=r"would lose 1 row that was .* utt7"):
        prepare([tmp_path / "a", write_jsonl(tmp_path / "b", rows[2:7])], out, overwrite=True)
    write_noise(tmp_path / "7.wav", seed=99)  # a clip that was recorded again is no loss
    prepare([tmp_path / "a", write_jsonl(tmp_path / "b", rows[2:])], out, overwrite=True)
    assert len(column(out, "id")) == 8


@pytest.mark.parametrize("how", ["append", "overwrite"])
def test_a_row_that_an_append_of_the_last_release_excluded_stays_out(how, tmp_path, out):
    rows = made_records(tmp_path, 4)
    prepare(write_jsonl(tmp_path / "a", rows[:2]), out)
    append(write_jsonl(tmp_path / "b", rows[2:]), out, exclude=listed(tmp_path, "utt3"))
    summary = json.loads((out / "summary.json").read_text())  # as that release left it: no list, and no inputs
    summary["files"].remove("exclude.txt")
    del summary["inputs"]
    (out / "summary.json").write_text(json.dumps(summary | {"format_version": 1}))
    (out / "exclude.txt").unlink()
    (out / "recipe.yaml").write_text((out / "recipe.yaml").read_text().replace("exclude.txt", "null"))
    append(tmp_path / "b", out) if how == "append" else prepare([tmp_path / "a", tmp_path / "b"], out, overwrite=True)
    assert reasons(out) == {"utt3": "excluded"}


def test_kept_paths_and_the_words_of_rows_taken_out_draw_a_warning(tmp_path, out):
    with pytest.warns(UserWarning, match="origin holds local paths"):
        rows = made_records(tmp_path, 3, origin="/home/ann/a.wav")
        prepare(write_jsonl(tmp_path / "m", rows), out, keep_columns="origin", unit="word")
    with pytest.warns(UserWarning, match="keeps the words"):
        append(None, out, exclude=listed(tmp_path, "utt0"))


def edit_recipe(corpus, old, new):
    path = corpus / "recipe.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_append_follows_edits_of_the_recipe_that_select_rows(manifest, out):
    prepare(manifest(0, 10), out, max_hours=0.001)
    edit_recipe(out, "max_hours: 0.001", "max_per_speaker: 2\nlicense: mit")
    summary = append(manifest(10, 40), out)
    assert summary["splits"]["train"]["written"] == 20
    assert summary["settings"]["max_hours"] is None
    assert "license: mit" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_mel_bins: 8", "num_mel_bins: 9", "has `num_mel_bins: 9`, but the corpus was built with 8"),
        ("num_mel_bins: 8", "bins: 8", r"recipe\.yaml\. Unknown option 'bins'"),
        ("format_version: 2", "", "not the one that was saved"),
    ],
)
def test_an_append_refuses_a_recipe_that_does_not_describe_its_corpus(manifest, out, old, new, message):
    prepare(manifest(0, 2), out)
    edit_recipe(out, old, new)
    with pytest.raises(HfspeechError, match=message):
        append(manifest(2, 4), out)


def test_a_summary_may_have_an_unknown_setting_but_not_lack_them_all(manifest, out):
    summary = prepare(manifest(0, 2), out)
    (out / "summary.json").write_text(json.dumps(summary | {"settings": summary["settings"] | {"later": None}}))
    summary = append(manifest(2, 4), out)
    assert counts(summary) == [4, 0, 4, 0]
    del summary["settings"]
    (out / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(HfspeechError, match="is damaged: it has no `settings`"):
        append(manifest(4, 6), out)


def test_a_corpus_without_transcripts_grows_though_it_was_given_a_vocabulary(manifest, tmp_path, out):
    prepare(manifest(0, 2), out, unit="none", vocab=listed(tmp_path, "a", "b"))
    assert counts(append(manifest(2, 4), out)) == [4, 0, 4, 0]


@pytest.mark.slow
def test_an_append_stores_no_unknown_token_for_training_and_can_be_run_again(tmp_path, out):
    prepare(write_jsonl(tmp_path / "a", made_records(tmp_path, 3)), out)
    rows = made_records(tmp_path, 8, first=3, text=lambda n: "clip z" if n == 3 else "clip a")
    with pytest.warns(hfspeech.errors.HfspeechWarning, match="1 new row.*--extend-vocab"):
        append(write_jsonl(tmp_path / "b", rows), out)
    assert reasons(out) == {"utt3": "unknown_token"}
    append(tmp_path / "b", out, extend_vocab=True)
    assert not reasons(out)
    assert hfspeech.load_processor(out).tokenizer.decode(column(out, "labels")[-1]) == "clip z"


@pytest.mark.slow
def test_weekly_files_of_one_name_have_the_same_people_and_ids_that_keep_their_meaning(tmp_path, out):
    weeks = [tmp_path / f"week{n}" / "calls.jsonl" for n in range(3)]
    for n, week in enumerate(weeks):
        write_jsonl(week, made_records(week.parent, 2, seed=n, speaker="ann", text=f"clip {'abc'[n]}"))
    prepare(weeks[0], out)
    for week in (*weeks[1:], weeks[1]):
        append(week, out, extend_vocab=True)
    grown = column(out, "id")
    assert column(out, "speaker") == ["ann"] * 6
    prepare([f"train={week}" for week in weeks], out, overwrite=True)
    assert column(out, "id") == ["calls/utt0", "calls/utt1", *grown[2:]]
    assert column(out, "speaker") == ["ann"] * 6


def test_a_corpus_is_not_named_after_the_folder_of_its_manifests(tmp_path, out):
    manifest = write_jsonl(tmp_path / "private" / "calls.jsonl", made_records(tmp_path / "private", 2))
    assert prepare(manifest, out)["name"] == "calls.jsonl"
    assert "private" not in (out / "report.html").read_text()
