"""One voice in each row, its name across recordings, and `check --speakers`."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, ROOT, cli, code_blocks, column, needs, read_jsonl, write_jsonl
from talkers import RATE, tell_voices_by_their_spectrum, utterance, voices_in, write_talk
from videos import Sound, write_video

import hfspeech
from hfspeech import HfspeechError
from hfspeech.voices.diarise import Voice, cluster
from hfspeech.voices.networks import Segmentation, unit
from hfspeech.voices.roster import Roster

pytestmark = pytest.mark.slow
TALK = ["low", "high", "low", "high"]


@pytest.fixture
def talk(tmp_path, monkeypatch, hub_model):
    tell_voices_by_their_spectrum(monkeypatch, hub_model)
    return tmp_path / "talks/b.wav", write_talk(tmp_path / "talks/b.wav", TALK)


def segment(*arguments, out):
    result = cli("segment", *arguments, "--out", out)
    assert result.status == 0, result.stderr
    return read_jsonl(out), read_jsonl(out.with_suffix(".rejects.jsonl")), result.stdout


def test_a_row_holds_one_voice_unless_they_are_to_be_mixed(talk):
    path, turns = talk
    assert [voices_in(row, turns) for row in hfspeech.segment(path)] == [{voice} for voice in TALK]
    (whole,) = hfspeech.segment(path, mixed_voices=True)
    assert (whole["id"], voices_in(whole, turns)) == ("b", {"low", "high"})


def test_a_clip_in_one_voice_stays_whole(talk, tmp_path):
    write_talk(tmp_path / "one.wav", ["low"])
    assert list(hfspeech.segment(tmp_path / "one.wav")["id"]) == ["one"]


def test_an_overlap_is_left_out_with_its_hours(talk, tmp_path, monkeypatch):
    def classes(_, windows):  # one voice, but two from 4 s to 6 s of the only window
        best = np.where((np.arange(589) > 237) & (np.arange(589) < 355), 4, 1)
        return np.tile(np.eye(7)[best], (len(windows), 1, 1))

    monkeypatch.setattr(Segmentation, "classes", classes)
    soundfile.write(tmp_path / "a.wav", np.concatenate([utterance(n, "low") for n in range(5)])[: 9 * RATE], RATE)
    rows, (reject,), shown = segment(tmp_path / "a.wav", out=tmp_path / "rows.jsonl")
    assert (reject["reason"], reject["offset"], reject["duration"]) == pytest.approx(
        ("several_voices", 3.6, 3.2),
        abs=0.1,  # as far as the gaps between words
    )
    assert rows[0]["offset"] + rows[0]["duration"] <= reject["offset"] < 6.1 < rows[1]["offset"]
    assert "several_voices 0.001" in " ".join(shown.split())


def test_names_hold_across_recordings_and_stay_when_one_is_added_before(talk, tmp_path):
    path, out = talk[0], tmp_path / "rows.jsonl"
    rows, _, shown = segment(path.parent, "--speakers", out=out)
    low, high = rows[0]["speaker"], rows[1]["speaker"]
    assert [row["speaker"] for row in rows] == [low, high, low, high] != [low] * 4
    assert f"{low} 2 0.003 b at 0:00:" in " ".join(shown.split())

    write_talk(path.with_name("a.wav"), ["high", "low"], first=10)
    for flags in ([], ["--max-duration", 20]):
        rows, _, _ = segment(path.parent, "--speakers", *flags, out=out)
        assert [row["speaker"] for row in rows] == [high, low, low, high, low, high]


def test_subtitles_get_names_and_lose_a_cue_with_two_voices(talk, tmp_path):
    path, turns = talk
    spans = [turns[0][1:], turns[1][1:], (turns[2][1], turns[3][2])]
    cues = (f"00:{start:06.3f} --> 00:{end:06.3f}\nCue {n}.\n" for n, (start, end) in enumerate(spans))
    path.with_suffix(".vtt").write_text("WEBVTT\n\n" + "\n".join(cues))
    rows, rejects, _ = segment(path, "--speakers", out=tmp_path / "rows.jsonl")
    assert ([row["text"] for row in rows], len({row["speaker"] for row in rows})) == (["Cue 0.", "Cue 1."], 2)
    assert [(reject["reason"], reject["text"]) for reject in rejects] == [("several_voices", "Cue 2.")]
    rows, _, _ = segment(path, "--speakers", "--mixed-voices", out=tmp_path / "rows.jsonl")
    assert ["speaker" in row for row in rows] == [True, True, False]


def test_like_keeps_one_voice_and_refuses_a_clip_that_has_not_one(talk, tmp_path):
    path, turns = talk
    write_talk(tmp_path / "ann.wav", ["high"], first=14)
    rows, rejects, shown = segment(path, "--like", tmp_path / "ann.wav", out=tmp_path / "rows.jsonl")
    assert "other_speaker such as b.wav" in " ".join(shown.split())
    assert "rows.jsonl --unit text --out corpus" in shown
    assert [(row["speaker"], voices_in(row, turns)) for row in rows] == [("ann", {"high"})] * 2
    assert {(reject["reason"], *voices_in(reject, turns)) for reject in rejects} == {("other_speaker", "low")}
    soundfile.write(tmp_path / "quiet.wav", np.zeros(RATE), RATE)
    for clip, fault in ((path, "several voices"), (tmp_path / "quiet.wav", "under 2 s"), ("absent.wav", "Cannot read")):
        with pytest.raises(HfspeechError, match=fault):
            hfspeech.segment(path, like=clip)


RTTM = "SPEAKER b 1 0 5 <NA> <NA> Ann Lee <NA> <NA>\nSPEAKER b 1 4 3 <NA> <NA> SPEAKER_01 <NA> <NA>\n"


@pytest.mark.parametrize(
    "saved",
    [
        RTTM,
        "\ufeff" + RTTM.replace("\n", "\r\n\r\n"),
        RTTM.replace(" b ", "\tmy talk 2\t"),
        RTTM.replace(" <NA>\n", "\n"),
    ],
    ids=["clean", "from Windows", "spaces in the name", "nine fields"],
)
def test_an_rttm_takes_the_place_of_the_models(saved, tmp_path, monkeypatch):
    def unreachable(*_):
        raise HfspeechError("No network.")

    needs("onnxruntime")
    monkeypatch.setattr("hfspeech.voices.networks._Network.__init__", unreachable)
    soundfile.write(tmp_path / "b.wav", np.concatenate([utterance(n, "low") for n in range(6)])[: 10 * RATE], RATE)
    (tmp_path / "b.rttm").write_text(saved, "utf-8", newline="")
    for flags, second in (([], None), (["--speakers"], "b/SPEAKER_01")):
        rows, (overlap, unlisted), _ = segment(tmp_path, *flags, out=tmp_path / "out/rows.jsonl")
        assert [row.get("speaker") for row in rows] == ["Ann Lee", second]
        assert rows[0]["offset"] + rows[0]["duration"] <= overlap["offset"] + 1e-9 <= 4 < 5 <= rows[1]["offset"]
        assert overlap["offset"] == pytest.approx(3.97, abs=0.03)  # the gap before the word that is overlapped
        assert (unlisted["reason"], unlisted["offset"]) == ("other_speaker", 7.5)

    for broken in (RTTM.replace(" 4 ", " four "), RTTM.replace("SPEAKER_01", "<NA>")):
        (tmp_path / "b.rttm").write_text(broken)
        assert "b.rttm:2: expected" in cli("segment", tmp_path / "b.wav", "--out", tmp_path / "out/rows.jsonl").stderr


def test_numbered_speakers_of_rttms_are_matched_between_recordings_and_channels_are_kept_apart(talk, tmp_path):
    path, turns = talk
    for name, own in (("b", turns[:2]), ("a", write_talk(path.with_name("a.wav"), ["high", "low"], first=10))):
        lines = (f"SPEAKER {name} {n + 1} {a:.2f} {b - a:.2f} <NA> <NA> spk{n}\n" for n, (_, a, b) in enumerate(own))
        path.with_name(f"{name}.rttm").write_text("".join(lines))
    high, low, *again = hfspeech.segment(path.parent, speakers=True, on_reject=lambda _: None)["speaker"]
    assert again == [low, high] != [low, low]
    listed = write_jsonl(tmp_path / "m.jsonl", [{"audio": path, "channel": 0, "speaker": "Sheila"}])
    (row,) = hfspeech.segment(listed, on_reject=lambda _: None)
    assert (row["speaker"], voices_in(row, turns)) == ("Sheila", {"low"})


def test_lone_words_stay_whole_and_keep_their_labels(talk, corpora):
    words = hfspeech.read_manifest(corpora / "fsdd/train.jsonl").take(30).remove_columns("text")
    found = [
        hfspeech.segment(words, on_reject=lambda _: None, **way) for way in ({"mixed_voices": True}, {"speakers": True})
    ]
    assert found[0].to_list() == found[1].to_list()


def test_a_second_check_of_the_voices_runs_no_model(talk, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "one.wav", utterance(9, "low"), RATE)
    listed = write_jsonl(tmp_path / "m.jsonl", [{"audio": "one.wav", "text": "One voice."}])
    first = hfspeech.check(listed, speakers=True, workers=1)
    monkeypatch.setattr("hfspeech.checking.voices.find_turns", None)
    assert hfspeech.check(listed, speakers=True, workers=1) == first


def test_check_finds_mixed_rows_wrong_labels_and_unlabelled_leaks_and_exclude_takes_them(talk, tmp_path, out):
    def record(number, voice, **fields):
        soundfile.write(path := tmp_path / f"{number}.wav", utterance(number, voice), RATE)
        return {"id": f"{voice}{number}", "audio": path, "text": f"Sentence {'abcdefghijkl'[number]}."} | fields

    write_talk(tmp_path / "both.wav", ["low", "high"], first=14)
    train = [record(n, "low", speaker="Bo") for n in range(5)] + [record(5, "high", speaker="Bo"), record(6, "high")]
    train.append({"id": "both", "audio": tmp_path / "both.wav", "text": "Two people talk in this one, in turn."})
    inputs = [write_jsonl(tmp_path / "train.jsonl", train), write_jsonl(tmp_path / "test.jsonl", [record(7, "high")])]
    shown = cli("check", *inputs, "--speakers", "--json").stdout
    kinds = ("several_voices", "wrong_speaker", "speaker_leak")
    assert {(each["kind"], each["id"]) for each in json.loads(shown)["findings"] if each["kind"] in kinds} == {
        *(("several_voices", "both"), ("wrong_speaker", "high5"), ("speaker_leak", "high5"), ("speaker_leak", "high6"))
    }
    slowed = hfspeech.check(inputs, speakers=True, speed_perturb=[0.9, 1.1])["findings"]
    assert [each["id"][:5] for each in slowed if each["kind"] == "wrong_speaker"] == ["high5"]
    assert "--drop speaker_leak" not in json.dumps(json.loads(shown)["verdict"])
    found = json.loads(shown) | {"findings": [each for each in json.loads(shown)["findings"] if each["kind"] in kinds]}
    (tmp_path / "found.json").write_text(json.dumps(found))
    cli("prepare", *inputs, "--exclude", tmp_path / "found.json", "--out", out)
    assert column(out, "id") == [f"low{number}" for number in range(5)]
    assert "kept no audio" in cli("check", out, "--speakers").stderr
    assert "check --speakers --json" in cli("prepare", *inputs, "--drop", "wrong_speaker", "--out", out).stderr


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.integers(0, 99))
def test_distinct_voices_are_never_joined_nor_one_voice_parted(people, seed):
    needs("scipy")
    noise = np.random.default_rng(seed).normal(0, 0.04, (len(people), 64))
    voices = [Voice(vector, 3.0) for vector in unit(np.eye(64)[people] + noise)]
    roster = Roster()
    first_half = [roster.name(voice) for voice in voices[: len(voices) // 2]]
    resumed = Roster(roster.sums)
    for names in (cluster(voices), first_half + [resumed.name(voice) for voice in voices[len(voices) // 2 :]]):
        assert len(set(zip(people, names, strict=True))) == len(set(people)) == len(set(names))


def test_a_file_that_is_no_embedder_is_refused(tmp_path, hub_model):
    needs("onnxruntime")
    from huggingface_hub import hf_hub_download

    (tmp_path / "text.onnx").write_text("words")
    other = hf_hub_download(hub_model("onnx-community/pyannote-segmentation-3.0"), "onnx/model.onnx")
    for model, fault in ((tmp_path / "text.onnx", "Cannot load the speaker model"), (other, "80 mel bins")):
        assert fault in cli("check", ROOT / "sample", "--speakers", "--speaker-model", model).stderr


def test_real_voices_with_the_real_embedder(librispeech, hub_model, tmp_path):
    needs("onnxruntime", "scipy")
    hub_model("onnx-community/pyannote-segmentation-3.0")
    people, turns = ["1998", "2414", "3005"], {}
    for number in range(2):
        clips = [soundfile.read(sorted(librispeech.glob(f"{name}/*/*.flac"))[number + 1])[0] for name in people]
        clips = [clip[: 7 * RATE] for clip in clips]
        edges = np.cumsum([0, *map(len, clips)]) / RATE
        turns[f"{number}.wav"] = list(zip(people, edges + 0.4, edges[1:], strict=False))  # after its silence
        soundfile.write(tmp_path / f"{number}.wav", np.concatenate(clips), RATE)
    shutil.copy(DATA / "recordings/mobydick/chapter.ogg", tmp_path / "book.ogg")
    options = {"speakers": True, "speaker_model": DATA / "models/campplus.onnx", "on_reject": lambda _: None}
    rows = list(hfspeech.segment(tmp_path, **options))
    talk = [(row, turns[name]) for row in rows if (name := Path(row["audio_path"]).name) in turns]
    pairs = {(row["speaker"], *voices_in(row, own)) for row, own in talk}
    assert sorted(pair[1:] for pair in pairs) == [(name,) for name in people]
    book = [row for row in rows if row["id"].startswith("book")]
    assert len({row["speaker"] for row in book}) == 1 == len({row["speaker"] for row in rows}) - 3
    whole = hfspeech.segment(tmp_path / "book.ogg", mixed_voices=True)
    assert sum(row["duration"] for row in book) == pytest.approx(sum(whole["duration"]))


def test_the_manuals_page(talk, hub_model, tmp_path, monkeypatch):
    needs("torch", "av")
    hub_model("openai/whisper-tiny")
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "podcast.mp4", Sound(samples=soundfile.read(talk[0], dtype="float32")[0]))
    write_talk(tmp_path / "ann.wav", ["low"], first=14)
    for line in "".join(code_blocks(ROOT / "docs/voices.md", "sh")).splitlines():
        assert cli(*shlex.split(line)[1:]).status == 0
    with (tmp_path / "ann-f5/metadata.csv").open(encoding="utf-8", newline="") as file:
        listed = list(csv.DictReader(file, delimiter="|"))
    assert [voices_in(row, talk[1]) for row in read_jsonl("ann.jsonl")] == [{"low"}] * len(listed) == [{"low"}] * 2
    assert "kettle" in listed[0]["text"]
    assert soundfile.info(listed[0]["audio_file"]).samplerate == 24000
