"""What `check` and `prepare` conclude, and `check` of a finished corpus."""

import json
import shlex
import shutil
import warnings

import numpy as np
import pytest
import soundfile
from support import ROOT, SAMPLE, cli, load, reasons, sample_records, write_jsonl, write_noise

import hfspeech
from hfspeech.checking import phrases
from hfspeech.checking.verdict import Evidence, Found, Situation, heavy_loss, judge


def split(written, unknown_rate=0.0, **reasons):
    return {"written": written, "hours": written / 360, "unknown_rate": unknown_rate, "reasons": reasons}


@pytest.mark.parametrize(
    ("splits", "found", "ready", "first"),
    [
        ({"train": split(100)}, [], True, "Build the corpus."),
        ({"train": split(95, missing_audio=5)}, [], True, "missing_audio, in 5 rows."),
        ({"train": split(94, missing_audio=6)}, [], False, "missing_audio, in 6 rows."),
        ({"train": split(10, max_input_len=90)}, [], True, "Build the corpus."),
        ({"train": split(0, max_input_len=90)}, [], False, "max_input_len, in 90 rows."),
        ({"train": split(100, unknown_rate=0.2)}, [], False, "20% of the tokens of the split 'train'"),
        ({"train": split(100), "test": split(4, empty_text=2)}, [], True, "empty_text, in 2 rows."),
        ({"train": split(100), "test": split(0, empty_text=2)}, [], False, "empty_text, in 2 rows."),
        ({"train": split(900, bad_record=20), "test": split(9, empty_text=9)}, [], False, "empty_text, in 9 rows."),
        ({"train": split(100), "test": split(9, unknown_rate=0.3)}, [], True, "Build the corpus."),
        ({"train": split(100), "test": split(9, unknown_rate=0.8)}, [], False, "80% of the tokens of the split 'test'"),
        ({"train": split(100)}, [Found("audio_leak", 1, 1, False)], False, "audio_leak, in 1 row."),
        ({"train": split(100)}, [Found("noisy", 2, 2, False), Found("cut_off", 9, 0, False)], True, "noisy, in 2"),
        ({"train": split(100)}, [Found("speaker_leak", 100, 0, False)], True, "Build the corpus."),
        ({"train": split(100)}, [Found("different_channels", 9, 9, False, True)], False, "different_channels, in 9"),
        ({"train": split(100)}, [Found("silent", 100, 100, True)], False, "Nearly every row has silent."),
    ],
)
def test_first_is_what_stands_in_the_way_and_only_a_ready_corpus_is_built_as_it_is(splits, found, ready, first):
    verdict = judge(Evidence(splits, found), Situation("manifests", command=lambda changed: f"prepare {changed}"))
    assert verdict["ready"] == ready
    assert verdict["advice"].startswith(first)
    assert verdict["command"] == ("prepare {}" if "uild the corpus" in verdict["advice"] and ready else None)


def test_a_heavy_loss_is_a_share_of_one_splits_wanted_rows():
    splits = {"train": split(9000, bad_record=1), "test": split(45, missing_audio=5, not_selected=990)}
    assert heavy_loss(splits) == "Faults cost 10% of the split 'test' (5 of 50 rows, mostly missing_audio)."


def test_numbers_read_as_a_person_would_write_them():
    assert [phrases.length(s) for s in (0.44, 12, 396, 4.5e6)] == ["0.44 s", "12 s", "6.6 min", "1,250 h"]
    assert [phrases.share(part) for part in (0, 0.0004, 0.999, 1)] == ["0%", "0.04%", "over 99%", "100%"]
    assert [phrases.level(decibels) for decibels in (-320, -23.4)] == ["silent", "-23 dB"]


@pytest.fixture
def lossy(tmp_path):
    records = sample_records()[:5]
    records[0]["audio_filepath"] = "absent.flac"
    return write_jsonl(tmp_path / "train.jsonl", records)


@pytest.mark.slow
def test_a_heavy_loss_is_said_last_and_once(lossy, out):
    loss = "Faults cost 20% of the split 'train' (1 of 5 rows, mostly missing_audio)."
    for command, status in ((["check", lossy], 1), (["prepare", lossy, "--out", out], 3)):
        shown = cli(*command, "--workers", 1)
        assert (shown.status, shown.stdout.splitlines()[-1]) == (status, loss)
        assert (shown.stdout + shown.stderr).count("Faults cost") == 1
        assert "Not ready to train on" in shown.stdout
    with pytest.warns(UserWarning, match="Faults cost 20%"):
        hfspeech.prepare(lossy, out)
    assert f"**Not ready to train on.** {loss}" in (out / "README.md").read_text("utf-8")


def test_rows_left_out_on_request_draw_no_alarm(out):
    with warnings.catch_warnings(action="error", category=UserWarning):
        verdict = hfspeech.prepare(SAMPLE, out, max_duration=2.2, workers=1)["verdict"]
    assert (verdict["ready"], verdict["totals"][:8], "to the options" in verdict["loss"]) == (True, "0 errors", True)
    result = cli("check", SAMPLE, "--where", "duration > 2.2", "--json", "--workers", 1)
    checked = json.loads(result.stdout)
    assert (result.status, checked["findings"], [*checked["splits"]["train"]["reasons"]]) == (0, [], ["not_selected"])


def test_the_advised_command_runs_and_mends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = [
        {"wav": row["audio_filepath"], "said": row["text"], "id": str(n)} for n, row in enumerate(sample_records())
    ]
    write_jsonl(tmp_path / "it's here.jsonl", [*records[:10], records[0] | {"id": "copy"}])
    result = hfspeech.check("it's here.jsonl", columns={"text": "said"}, normalize=["upper", "punctuation"], workers=1)
    assert cli(*shlex.split(result["verdict"]["command"])[1:]).status == 0
    assert reasons(tmp_path / "corpus") == {"copy": "duplicate_audio"}
    assert load(tmp_path / "corpus")["text"][0] == records[0]["said"].upper().rstrip(".")


def test_what_holds_for_nearly_every_row_is_said_once(tmp_path):
    manifest = write_jsonl(tmp_path / "m.jsonl", [row | {"duration": 9} for row in sample_records()])
    shown = cli("check", manifest, "--workers", 1).stdout
    assert shown.count("duration_mismatch") == 1
    assert shown.endswith("0 errors, 0 warnings, and 1 remark on the whole corpus.\n")
    result = hfspeech.check(manifest, workers=1)
    assert [(remark["kind"], remark["rows"]) for remark in result["remarks"]] == [("duration_mismatch", 20)]
    assert len(result["findings"]) == 20  # programs still get each


def test_a_leak_stays_a_finding_however_common_and_is_not_to_be_dropped_whole(tmp_path):
    manifests = [
        write_jsonl(tmp_path / f"{name}.jsonl", [row | {"speaker": "ann"} for row in sample_records(name)])
        for name in ("train", "test")
    ]
    result = hfspeech.check(manifests, workers=1)
    assert result["remarks"] == []
    assert result["verdict"]["totals"] == "0 errors, 20 warnings."
    assert "--drop" not in result["verdict"]["command"]


def test_a_run_that_warns_never_finds_no_problems(tmp_path, out, push, hub):
    records = [row | {"origin": str(tmp_path / "a.wav")} for row in sample_records()[:3]]
    manifest = write_jsonl(tmp_path / "m.jsonl", records)
    command = ["prepare", manifest, "--out", out, "--keep-columns", "origin", "--workers", 1]
    for shown in (cli(*command), cli(*command), cli("check", manifest, "--blank-token", "_", "--unit", "none")):
        assert "Warning: " in shown.stderr
        assert shown.stdout.endswith("0 errors, 1 warning.\n")
    (saved,) = json.loads((out / "summary.json").read_text())["warnings"]
    assert saved.startswith("--keep-columns origin holds local paths.")
    assert "holds local paths" in (out / "report.html").read_text("utf-8")
    push(out)
    assert not [data for data in hub.received if b"holds local paths" in data]


def test_the_verdict_and_the_card_say_what_was_not_checked(sample_corpus):
    unheard = "Not checked: whether the transcripts are what is said (check --listen); "
    nameless = "leaks of speakers, in the 24 rows with no speaker (check --speakers)."
    assert hfspeech.check(SAMPLE, workers=1)["verdict"]["unchecked"] == unheard + nameless
    card = (sample_corpus / "README.md").read_text("utf-8")
    assert f"{unheard}noise, bandwidth, long silences and cut words (check); {nameless}" in card


def test_a_sample_says_that_it_is_one(out):
    for command in (["check"], ["prepare", "--out", out]):
        assert "only a sample: the first 2 rows" in cli(*command, SAMPLE, "--limit", 2, "--workers", 1).stdout
    assert "only a sample" in (out / "report.html").read_text("utf-8")


def test_hours_are_broken_down_where_there_are_several(tmp_path, out):
    for name, seconds in (("a", 1), ("b", 3)):
        write_noise(tmp_path / f"{name}.wav", seconds)
    write_jsonl(tmp_path / "a.jsonl", [{"wav": "a.wav", "text": "one", "transcribed_by": "a/model"}])
    write_jsonl(tmp_path / "b.jsonl", [{"wav": "b.wav", "text": "zwei"}])
    inputs = [
        {"path": "a.jsonl", "name": "talks", "language": "en"},
        {"path": "b.jsonl", "name": "books", "language": "de"},
    ]
    (tmp_path / "mix.yaml").write_text(json.dumps({"inputs": inputs}))
    shown = cli("prepare", "--config", tmp_path / "mix.yaml", "--out", out, "--workers", 1).stdout
    train = json.loads((out / "summary.json").read_text())["splits"]["train"]
    assert train["hours_by_corpus"] == pytest.approx({"talks": 1 / 3600, "books": 3 / 3600})
    assert train["hours_by_transcriber"] == pytest.approx({"a/model": 1 / 3600})
    assert "By language: de (3 s), en (1 s)\nBy transcriber: a/model (1 s), (not stated) (3 s)" in shown
    page = (out / "report.html").read_text("utf-8")
    assert ">talks, books</h1>" in page
    assert page.count("The largest share is 75%.") == 2


def test_a_report_replaces_only_a_report(tmp_path):
    manifest, target = write_jsonl(tmp_path / "m.jsonl", [{"wav": "absent.wav", "text": "a"}]), tmp_path / "r.html"
    for mine in (manifest.read_text(), "<!doctype html><title>Corpus report</title>"):
        target.write_text(mine)
        result = cli("check", manifest, "--report", target)
        assert (result.status, "never replaced" in result.stderr, target.read_text()) == (2, True, mine)
    for ours in (b"", (ROOT / "tests/stored/1/corpus/report.html").read_bytes(), None):
        if ours is not None:
            target.write_bytes(ours)
        assert cli("check", manifest, "--report", target, "--workers", 1).status == 1
        assert "absent.wav" in target.read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"keep_audio": True, "dtype": "float16"}, {"unit": "none", "features": "none"}]
)
def test_a_finished_corpus_is_checked_without_its_sources(options, tmp_path, out):
    sources = shutil.copytree(SAMPLE, tmp_path / "sources")
    summary = hfspeech.prepare(sources, out, workers=1, **options)
    shutil.rmtree(sources)
    result = hfspeech.check(out, report=tmp_path / "r.html", workers=1)
    assert (result["findings"], result["verdict"]["ready"]) == ([], True)
    for name, figures in summary["splits"].items():
        assert [result["splits"][name][key] for key in ("written", "hours")] == [figures["written"], figures["hours"]]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert (page.count("<img"), page.count("<audio")) == (6, 6 if options else 0)


def test_a_finished_corpus_that_was_not_ready_is_not_ready_when_it_is_checked(tmp_path, out):
    test = write_jsonl(tmp_path / "test.jsonl", [row | {"text": "привет"} for row in sample_records("test")])
    soundfile.write(tmp_path / "silence.wav", np.zeros(16000), 16000)
    silent = write_jsonl(tmp_path / "m", [{"id": str(n), "wav": "silence.wav", "text": "hush now"} for n in range(10)])
    for manifests in ([SAMPLE / "train.jsonl", test], silent):
        with pytest.warns(UserWarning, match="not ready"):
            verdict = hfspeech.prepare(manifests, out, overwrite=True, workers=1)["verdict"]
        checked = hfspeech.check(out, workers=1)["verdict"]
        assert (checked["ready"], checked["advice"]) == (False, verdict["advice"])


def test_bounds_can_be_tried_on_a_finished_corpus(sample_corpus):
    rows = load(sample_corpus)
    too_long = [name for name, labels in zip(rows["id"], rows["labels"], strict=True) if len(labels) > 40]
    with pytest.warns(UserWarning, match="cannot change it: --unit"):
        found = hfspeech.check(sample_corpus, max_output_len=40, unit="word", workers=1)["findings"]
    assert too_long
    assert [(row["id"], row["kind"]) for row in found] == [(name, "max_output_len") for name in too_long]


def test_a_damaged_corpus_is_named(sample_corpus, out):
    shutil.copytree(sample_corpus, out)
    (out / "data/test/00000.parquet").write_bytes(b"PAR1")
    result = cli("check", out)
    assert (result.status, "00000.parquet" in result.stderr) == (2, True)


def test_prepare_gives_a_cause_for_each_fault_and_names_what_it_kept_in_doubt(tmp_path, out):
    rows = sample_records()
    lost = [rows[0] | {"audio_filepath": f"lost{number}.wav"} for number in range(2)]
    manifest = write_jsonl(tmp_path / "calls.jsonl", [*rows, *lost, rows[1] | {"id": "again"}])
    shown = cli("prepare", manifest, "--unit", "text", "--sampling-rate", 48000, "--out", out).stdout
    assert f"Such as calls.jsonl:{len(rows) + 1}: there is no file lost0.wav" in shown
    assert "duplicate_audio (1 row)" in shown.partition("Kept, but in doubt: ")[2]
    assert "(0 rows)" not in shown  # a remark on the whole corpus
    assert "0.00%" not in shown  # it has no tokens


@pytest.mark.slow
def test_a_letter_that_training_lacks_is_no_fault_for_a_pretrained_vocabulary(hub_model, tmp_path):
    inputs = {
        "train": write_jsonl(tmp_path / "train.jsonl", sample_records()[:1]),
        "test": write_jsonl(tmp_path / "test.jsonl", [sample_records()[1] | {"text": "Quick foxes jump."}]),
    }
    for options, is_rare in (({}, True), ({"model": hub_model("openai/whisper-tiny"), "language": "en"}, False)):
        hfspeech.prepare(inputs, out := tmp_path / str(is_rare), **options)
        assert ("rare_character" in {each["kind"] for each in hfspeech.check(out)["findings"]}) == is_rare
