"""What the review page's server answers, and what it writes."""

import contextlib
import io
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from support import cli, column, made_records, needs, read_jsonl, write_embedded, write_jsonl, write_noise

import hfspeech
from hfspeech.errors import HfspeechWarning
from hfspeech.recipe.request import Request
from hfspeech.recipe.resolver import Resolver
from hfspeech.reviewing.desk import Desk
from hfspeech.reviewing.doubts import read_doubts
from hfspeech.reviewing.edits import Edits
from hfspeech.reviewing.source_rows import SourceRows
from hfspeech.reviewing.taking import marked

needs("flask", "waitress")
from hfspeech.reviewing.routes import make_app  # noqa: E402


class Client:
    def __init__(self, app):
        self.http = app.test_client()

    def get(self, path, **query):
        return self.http.get(f"/token/{path}", query_string=query)

    def listed(self, query=""):
        return [(row["split"], row["id"]) for row in self.get("rows", query=query, start=0).json["rows"]]

    def row(self, name, split="train"):
        return self.get("row", split=split, id=name).json

    def change(self, view, **changes):
        sent = {name: view[name] for name in ("split", "id", "was")} | {"changes": changes, "seen": view["edit"]}
        return self.http.post("/token/row", json=sent)

    def sound(self, name, start, end):
        answer = self.get("audio", split="train", id=name, **{"from": start, "to": end})
        return soundfile.read(io.BytesIO(answer.data))[0]


@pytest.fixture
def fixes(tmp_path):
    return tmp_path / "fixes.jsonl"


@pytest.fixture
def manifest(tmp_path):
    return write_jsonl(tmp_path / "m.jsonl", made_records(tmp_path, 6, text=lambda n: f"Clip, [noise] No. {n}!"))


@pytest.fixture
def serve(tmp_path_factory, fixes):
    def start(inputs, saved=None, **reading):
        scratch = tmp_path_factory.mktemp("scratch")
        (scratch / "saved.json").write_text(json.dumps(saved or {"findings": []}))
        rows = stack.enter_context(SourceRows.read(Resolver(Request.of(inputs, None, reading)).rows, scratch))
        return Client(make_app(Desk(rows, read_doubts(scratch / "saved.json"), Edits(fixes)), "token"))

    with contextlib.ExitStack() as stack:
        yield start


def test_nothing_is_served_without_the_token_or_under_another_host(serve, manifest):
    client = serve(manifest)
    for path in ("/", "/about", "/tokens/about", "/static/page.js", "/tökén/"):
        assert client.http.get(path).status_code == 403
    assert client.http.post("/row", json={}).status_code == 403
    assert client.http.get("/token/about", headers={"Host": "site.invalid"}).status_code == 403
    assert "default-src 'self'" in client.get("about").headers["Content-Security-Policy"]
    assert client.get("static/../routes.py").status_code == 404
    unlisted = write_noise(manifest.parent / "unlisted.wav")
    assert client.get("audio", split="train", id=str(unlisted), **{"from": 0, "to": 1}).status_code == 400


def test_an_edit_is_written_with_the_source_s_text_and_goes_when_taken_back(serve, manifest, fixes):
    client = serve(manifest)
    view = client.change(client.row("utt1"), text="Other words", speaker="ann").json
    assert read_jsonl(fixes) == [{"id": "utt1", "was": "Clip, [noise] No. 1!", "text": "Other words", "speaker": "ann"}]
    assert client.listed("OTHER w") == client.listed("no. 1") == client.listed("utt1") == [("train", "utt1")]
    client.change(view, text=view["was"], speaker="")
    assert read_jsonl(fixes) == []


@pytest.mark.parametrize("changes", [{"offset": -1}, {"duration": 0}, {"offset": 0, "duration": 9}, {"text": 1}])
def test_an_impossible_edit_is_refused(serve, manifest, fixes, changes):
    client = serve(manifest)
    assert client.change(client.row("utt1"), **changes).status_code == 400
    assert not fixes.exists()


def test_a_second_tab_adds_to_the_first_and_replaces_nothing_unseen(serve, manifest, fixes):
    client = serve(manifest)
    view = client.row("utt0")
    client.change(view, text="first")
    assert client.change(view, speaker="bob").status_code == 200
    refused = client.change(view, text="second")
    assert refused.status_code == 409
    assert "first" in refused.json["error"]
    assert client.change(view | {"was": "an older text"}, drop=True).status_code == 409
    assert read_jsonl(fixes) == [{"id": "utt0", "was": view["was"], "text": "first", "speaker": "bob"}]


def test_two_servers_on_one_file_lose_nothing(serve, manifest, fixes):
    def drop(client, numbers):
        return [client.change(client.row(f"utt{number}"), drop=True).status_code for number in numbers]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(drop, [serve(manifest), serve(manifest)], [(0, 2, 4), (1, 3, 5)])) == [[200] * 3] * 2
    assert len(read_jsonl(fixes)) == 6


def test_what_is_written_by_hand_meanwhile_is_kept_even_if_broken(serve, manifest, fixes):
    client = serve(manifest)
    view = client.row("utt0")
    by_hand = [{"id": "gone", "drop": True}, {"id": "utt2", "was": "an older text", "text": "outdated"}]
    write_jsonl(fixes, by_hand)
    client.change(view, drop=True)
    assert read_jsonl(fixes)[:2] == by_hand
    assert client.row("utt2")["edit"]["text"] is None
    view_of_other = client.change(client.row("utt2"), drop=True).json
    assert view_of_other["outdated"] == [by_hand[1]]
    assert view_of_other["edit"]["drop"]
    fixes.write_text("{broken\n")
    assert "fixes.jsonl:1" in client.change(view, text="new").json["error"]
    assert fixes.read_text() == "{broken\n"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")
def test_a_review_leaves_the_lines_of_another_input_with_the_same_ids(serve, tmp_path, fixes, out):
    first, second = (
        write_jsonl(tmp_path / name, made_records(tmp_path / f"{name}s", 3, seed=seed, text=f"{name} clip"))
        for seed, name in enumerate(["old", "new"])
    )
    client = serve(first)
    client.change(client.row("utt0"), text="old lip")
    client.change(client.row("utt1"), drop=True)
    before, client = read_jsonl(fixes), serve(second)
    assert not client.row("utt1")["edit"]["drop"]
    client.change(client.row("utt0"), text="new lip")
    client.change(client.change(client.row("utt1"), drop=True).json, drop=False)
    assert read_jsonl(fixes)[:2] == before
    options = {"corrections": fixes, "num_mel_bins": 4, "workers": 1}
    hfspeech.prepare([f"train={first}", f"train={second}"], out, **options)
    assert column(out, "text") == ["old lip", "old clip", "new lip", "new clip", "new clip"]
    hfspeech.prepare(second, tmp_path / "alone", **options)
    assert column(tmp_path / "alone", "text") == ["new lip", "new clip", "new clip"]


def test_findings_reach_their_rows_worst_first_through_carving_and_copies(serve, tmp_path, manifest, fixes):
    test = write_jsonl(tmp_path / "t.jsonl", made_records(tmp_path / "t", 2, seed=1))
    mismatch = {"kind": "transcript_mismatch", "heard": "clip"}
    findings = [
        {"kind": "clipped", "split": "test", "id": "utt0"},
        mismatch | {"split": "dev", "id": "utt1", "score": 1},
        mismatch | {"split": "train", "id": "utt4-sp0.5", "score": 2, "words": [{"start": 0.2, "end": None}]},
        {"kind": "bad_record", "split": "train", "id": None},
    ]
    with pytest.warns(HfspeechWarning, match="1 finding of 4"):
        client = serve({"train": manifest, "test": test}, {"findings": findings})
    assert client.listed()[:4] == [("train", "utt4"), ("train", "utt1"), ("test", "utt0"), ("train", "utt0")]
    assert client.row("utt4")["words"][0]["start"] == 0.1
    client.change(client.row("utt0", "test"), drop=True)
    client.change(client.row("utt4"), drop=True)
    assert [line.get("split") for line in read_jsonl(fixes)] == ["test", None]
    assert not client.row("utt0")["edit"]["drop"]


def test_an_evaluation_puts_its_worst_rows_first(serve, manifest):
    rows = [{"split": "test", "id": f"utt{n}", "heard": "clip", "wer": wer} for n, wer in ((3, 0), (4, 0.2), (5, 1))]
    client = serve(manifest, {"splits": {}, "rows": rows})
    assert [name for _, name in client.listed()[:3]] == ["utt5", "utt4", "utt0"]
    assert client.row("utt4")["findings"] == [["evaluation", "WER 20%"]]


def test_a_segment_is_heard_and_moved_in_its_file_s_own_time_and_channel(serve, tmp_path, fixes):
    path = write_noise(tmp_path / "long.wav", 9, channels=2)
    record = {"audio_filepath": "long.wav", "offset": 4.5, "duration": 1, "text": "a"}
    client = serve(write_jsonl(tmp_path / "m.jsonl", [record]), channel="right")
    view = client.row("long@4.500")
    assert view["times"] == {"start": 4.5, "end": 5.5, "from": 3, "to": 7, "source_start": 4.5}
    np.testing.assert_allclose(client.sound(view["id"], 3, 7), soundfile.read(path)[0][48000:112000, 1], atol=1e-4)
    client.change(view, offset=4.25, duration=1.25)
    assert read_jsonl(fixes) == [{"id": "long@4.500", "was": "a", "offset": 4.25, "duration": 1.25}]


def test_embedded_audio_plays_and_a_row_without_sound_can_be_dropped(serve, tmp_path, manifest):
    embedded = serve(write_embedded(tmp_path / "m.parquet", read_jsonl(manifest)))
    np.testing.assert_allclose(embedded.sound("utt1", 0, 0.3), soundfile.read(tmp_path / "1.wav")[0], atol=1e-4)
    (tmp_path / "1.wav").unlink()
    client = serve(manifest)
    assert client.row("utt1")["fault"]
    assert client.change(client.row("utt1"), drop=True).status_code == 200


def test_audio_without_text_can_be_given_some(serve, tmp_path):
    write_noise(tmp_path / "clips" / "a.wav")
    with pytest.warns(HfspeechWarning, match="without their text"):
        assert serve(tmp_path / "clips").row("a")["was"] == ""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")
def test_ids_are_those_of_prepare_and_a_corpus_is_an_input(serve, tmp_path, out):
    inputs = [
        f"train={write_jsonl(tmp_path / f'{name}.jsonl', made_records(tmp_path / name, 2, seed=seed))}"
        for seed, name in enumerate(("ann", "bob"))
    ]
    hfspeech.prepare(inputs, out, keep_audio=True, workers=1)
    stored = sorted(("train", name) for name in column(out, "id"))
    assert sorted(serve(inputs).listed()) == sorted(serve(out).listed()) == stored
    assert len(serve(out).sound("bob/utt1", 0, 0.3)) == 4800


@pytest.mark.parametrize(
    ("text", "heard", "taken"),
    [
        ('He said, "cat."', "HE SAID HAT", ['He said, "hat."']),
        ("Cat sat down", "hat sat down", ["Hat sat down"]),
        ("THE CAT SAT ON", "The hat mat on.", ["THE HAT SAT ON", "THE CAT MAT ON"]),
        ("We saw it.", "we saw it all", ["We saw it all."]),
        ("We saw it.", "we all saw it", ["We all saw it."]),
        ("We saw it all.", "we saw it", ["We saw it."]),
        ("Well, we all saw", "we saw", ["We all saw", "Well, we saw"]),
        ("我们去北京。", "我们要去南京", ["我们要去北京。", "我们去南京。"]),
        ("", "hello", ["hello"]),
    ],
)
def test_a_heard_word_is_taken_in_the_text_s_own_style(text, heard, taken):
    assert [each.taken for each in marked(text, heard) if each.taken is not None] == taken


def test_the_command_refuses_with_a_remedy(manifest, fixes, tmp_path, monkeypatch):
    def refusal(*arguments):
        shown = cli("review", manifest, *arguments)
        assert shown.status == 2
        return " ".join(shown.stderr.split())

    assert "--out must be a corrections file" in refusal("--out", manifest)
    assert "another --out" in refusal("--out", manifest / "fixes.jsonl", "--port", 0)
    assert "check --json" in refusal("--out", fixes, "--findings", manifest)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in refusal("--out", fixes, "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "flask", None)
    assert ".[review]" in refusal("--out", fixes)


@pytest.mark.slow
def test_an_edit_fits_whichever_of_a_row_s_texts_a_model_takes(serve, tmp_path, fixes, out, hub_model):
    texts = {"text": "i had 2 cats", "raw_text": "I had 2 cats.", "spoken_text": "i had two cats", "language": "en"}
    source = write_jsonl(tmp_path / "m.jsonl", made_records(tmp_path, 2, **texts))
    page = serve(source)
    page.change(page.row("utt0"), text="i had 2 hats")
    hfspeech.prepare(source, out, model=hub_model("openai/whisper-tiny"), corrections=fixes)
    assert column(out, "text") == ["I had 2 hats.", "I had 2 cats."]
    hfspeech.prepare(source, out, corrections=fixes, overwrite=True)
    assert column(out, "text") == ["i had 2 hats", "i had two cats"]


def test_a_line_written_by_hand_with_other_spacing_is_kept(serve, manifest, fixes):
    write_jsonl(fixes, [{"id": "utt0", "was": "Clip,  [noise] No. 0! ", "text": "by hand"}])
    page = serve(manifest)
    page.change(page.row("utt0"), speaker="ann")
    assert [(line["text"], line["speaker"]) for line in read_jsonl(fixes)] == [("by hand", "ann")]


def test_a_number_and_its_reading_in_the_row_s_language_are_no_difference(serve, tmp_path):
    source = write_jsonl(tmp_path / "m.jsonl", made_records(tmp_path, 1, text="I had 2 cats", language="en"))
    page = serve(source, {"rows": [{"id": "utt0", "heard": "i had two hats"}]})
    assert [each["taken"] for each in page.row("utt0")["stretches"] if each["taken"]] == ["I had 2 hats"]
