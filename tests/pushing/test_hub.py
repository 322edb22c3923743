"""The real clients against the stand-in. They read their endpoint on import, so each runs in a process of its own."""

import hashlib
import shutil
from unittest import mock

import pytest
from hub import PRELUDE, READ_ONLY_TOKEN, REWRITTEN, TOKEN, client_environment
from support import SAMPLE, cli, code_blocks, contents, needs, python

import hfspeech

PUSH = """
from hfspeech.cli import main
sys.stderr = sys.stdout
try:
    main()
except SystemExit as stop:
    print("status", stop.code)
"""


@pytest.fixture
def client(hub, tmp_path):
    def run(code, *arguments, token=TOKEN):
        return python(PRELUDE + code, *arguments, env=client_environment(hub, tmp_path / "home", token))

    return run


@pytest.fixture
def sharded(out):
    with mock.patch("hfspeech.plan.sharding.shard_seconds", return_value=10):
        hfspeech.prepare(SAMPLE, out, unit="spm")
    return out


def assert_complete(hub, folder):
    local, remote = contents(folder), hub.files("dataset", "me/corpus")
    assert local.keys() - remote.keys() == {"rejects.jsonl"}
    assert [name for name in local.keys() - REWRITTEN if remote[name] != local[name]] == []
    assert b'name = "me/corpus"' in remote["README.md"]
    assert {"vocab.txt", "cmvn.json", "processor_config.json", "README.md"} <= set(hub.files("model", "me/corpus"))


@pytest.mark.slow
def test_one_name_gives_data_tokenizer_and_processor(hub, client, sharded, tmp_path):
    assert "status 0" in client(PUSH, "push", sharded, "me/corpus")
    assert_complete(hub, sharded)
    assert [repo["private"] for repo in hub.repos.values()] == [True, True]
    assert not any(
        str(path).encode() in data
        for repo in hub.repos.values()
        for data in repo["files"].values()
        for path in (tmp_path, SAMPLE)
    )
    cards = []
    for kind in ("dataset", "model"):
        (tmp_path / kind).write_bytes(hub.files(kind, "me/corpus")["README.md"])
        cards += code_blocks(tmp_path / kind)
    checks = """
local = datasets.load_dataset(sys.argv[1])
assert {name: rows[:] for name, rows in dataset.items()} == {name: rows[:] for name, rows in local.items()}
assert list(datasets.load_dataset(name, split="test", streaming=True)) == list(local["test"])
assert type(tokenizer) is hfspeech.SpmTokenizer and tokenizer(row["text"])["input_ids"] == row["labels"]
assert tokenizer.cmvn == processor.feature_extractor.cmvn == hfspeech.load_cmvn(sys.argv[1] + "/cmvn.json")
"""
    assert "The kettle began to sing just before dawn. -> The kettle began" in client("".join(cards) + checks, sharded)
    del hub.repos["model", "me/corpus"]
    shutil.rmtree(tmp_path / "home")
    assert client("print(type(hfspeech.load_processor('me/corpus').tokenizer).__name__)").strip() == "SpmTokenizer"


@pytest.mark.slow
def test_passing_faults_end_in_a_complete_repo(hub, client, sharded):
    hub.faults += [("create", 503), ("validate-yaml", 503), ("/blobs/", "drop"), ("/blobs/", 503)]
    hub.faults += [("/commit/", 503), ("/commit/", 429), ("/commit/", "drop"), ("models/.*/commit/", 503)]
    assert "status 0" in client(PUSH, "push", sharded, "me/corpus", "--public")
    assert (hub.faults, [repo["private"] for repo in hub.repos.values()]) == ([], [False, False])
    assert_complete(hub, sharded)


@pytest.mark.slow
def test_a_second_push_sends_only_what_is_missing_and_tidies_only_our_files(hub, client, sharded):
    third = hashlib.sha256((sharded / "data/train/00002.parquet").read_bytes()).hexdigest()
    hub.faults += [(third, 503)] * 500
    assert "Run it again" in client(PUSH, "push", sharded, "me/corpus")
    hub.faults.clear()
    sent, hub.uploaded[:] = list(hub.uploaded), []
    assert "status 0" in client(PUSH, "push", sharded, "me/corpus")
    assert third in hub.uploaded
    assert sent
    assert not set(sent) & set(hub.uploaded)
    assert_complete(hub, sharded)

    theirs = {"notes.md": b"x", "data/train/extra.parquet": b"x"}
    hub.files("dataset", "me/corpus").update(theirs)
    hub.files("model", "me/corpus").update({"README.md": b"my model", "notes.md": b"x"})
    hfspeech.prepare(SAMPLE / "test.jsonl", sharded, overwrite=True)
    client(PUSH, "push", sharded, "me/corpus")
    assert set(hub.files("dataset", "me/corpus")) == {*contents(sharded), *theirs} - {"rejects.jsonl"}
    model = hub.files("model", "me/corpus")
    assert (model["README.md"], "notes.md" in model, "spm.model" in model) == (b"my model", True, False)
    hub.uploaded.clear()
    client(PUSH, "push", sharded, "me/corpus")
    assert hub.uploaded == []


@pytest.mark.slow
@pytest.mark.parametrize("token", ["", READ_ONLY_TOKEN])
def test_without_the_right_to_write_the_message_says_what_to_do(client, sample_corpus, token):
    shown = client(PUSH, "push", sample_corpus, "me/corpus", token=token)
    assert "hf auth login" in shown
    assert "status 2" in shown


def test_an_unfinished_folder_is_refused(sample_corpus, out):
    (shutil.copytree(sample_corpus, out) / "data/test/00000.parquet").unlink()
    with mock.patch("hfspeech.pushing.push.HfApi", side_effect=AssertionError):
        result = cli("push", out, "me/corpus")
    assert (result.status, "unfinished" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_tokenizer_pushes_itself_with_its_statistics(client):
    code = """
from transformers import AutoTokenizer
tokenizer = hfspeech.CharTokenizer.train(["hello"], cmvn=hfspeech.Cmvn([1.5], [2.5]))
tokenizer.push_to_hub("me/letters")
loaded = AutoTokenizer.from_pretrained("me/letters")
print(loaded.featurize("hole"), *loaded.cmvn)
"""
    assert client(code).strip() == "[3, 5, 4, 2] [1.5] [2.5]"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("ljspeech", {"unit": "espeak", "features": "vits"}), ("textgrid", {"unit": "phone", "features": "parakeet"})],
)
def test_synthesis_corpora_push_like_any_other(corpora, client, name, options, out):
    needs("piper_phonemize")
    hfspeech.prepare(corpora / name, out, **options)
    code = """
hfspeech.push(sys.argv[1], "me/corpus")
row = datasets.load_dataset("me/corpus", split="train")[0]
assert row == datasets.load_dataset(sys.argv[1], split="train")[0]
print(hfspeech.load_processor("me/corpus").tokenizer.decode(row["phone_ids"]))
"""
    assert client(code, out).startswith(("pɹˈɪntɪŋ", "sil DH"))


@pytest.mark.slow
def test_a_dataset_on_the_hub_is_an_input(client, sample_corpus, tmp_path, out):
    hfspeech.prepare(SAMPLE, out, features="none")
    code = """
hfspeech.push(sys.argv[1], "me/audio")
print(hfspeech.prepare("hf://datasets/me/audio", sys.argv[2])["build"])
"""
    assert client(code, out, tmp_path / "again").strip() in (sample_corpus / "summary.json").read_text()
