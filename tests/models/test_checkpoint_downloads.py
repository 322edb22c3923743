"""A model that is named on the Hub gives all of its small files, or says why not. The Hub here is the stand-in."""

import json

import pytest
from hub import PRELUDE, client_environment
from support import SAMPLE, column, python

from hfspeech.models.checkpoint import load_checkpoint

NAME = "me/model"
SMALL_FILES = {
    "config.json": b'{"model_type": "wav2vec2"}',
    "preprocessor_config.json": b'{"sampling_rate": 8000}',
    "vocab.json": b'{"a": 0}',
}
LOAD = """
import json, warnings
from hfspeech.models.checkpoint import load_checkpoint
with warnings.catch_warnings(record=True) as caught:
    try:
        outcome = {"files": {path.name: path.read_text() for path in load_checkpoint(sys.argv[1]).folder.iterdir()}}
    except hfspeech.HfspeechError as error:
        outcome = {"error": str(error)}
print(json.dumps(outcome | {"warnings": [str(warning.message) for warning in caught]}))
"""
WHOLE = {"files": {name: data.decode() for name, data in SMALL_FILES.items()}, "warnings": []}


@pytest.fixture
def load(hub, tmp_path):
    hub.repos["model", NAME] = {"id": NAME, "files": SMALL_FILES | {"model.safetensors": b"weights"}, "private": False}

    def run(name=NAME, before="", **variables):
        environment = client_environment(hub, tmp_path / "home") | variables
        return json.loads(python(PRELUDE + before + LOAD, name, env=environment))

    return run


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", f"import huggingface_hub as h; h.hf_hub_download({NAME!r}, 'config.json')"])
def test_a_mirror_that_lists_no_trees_gives_every_small_file_and_no_weights(hub, load, before):
    hub.faults += [("/tree/", 404)] * 10
    assert load(before=before) == WHOLE


@pytest.mark.slow
def test_a_vocabulary_that_fails_to_download_is_not_taken_for_none(hub, load):
    hub.faults += [("/vocab.json", 500)] * 50
    assert f"Cannot load the model {NAME!r}" in load()["error"]


@pytest.mark.slow
def test_offline_mode_uses_what_was_downloaded(load):
    assert "Cannot load the model" in load(HF_HUB_OFFLINE="1")["error"]
    assert load() == WHOLE
    assert load(HF_HUB_OFFLINE="1") == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, "drop"])
def test_a_hub_that_is_down_gives_what_was_downloaded_with_a_warning(hub, load, fault):
    assert load() == WHOLE
    hub.faults += [("", fault)] * 50
    outcome = load()
    assert outcome["files"] == WHOLE["files"]
    (warning,) = outcome["warnings"]
    assert "may lack its vocabulary" in warning


@pytest.mark.slow
def test_a_repo_that_is_absent_or_holds_no_model_is_named(hub, load):
    assert "Cannot load the model 'me/absent': 404" in load("me/absent")["error"]
    hub.repos["model", NAME]["files"] = {"README.md": b""}
    assert f"{NAME} has no config.json" in load()["error"]


@pytest.mark.slow
def test_a_new_commit_is_fetched_and_then_found_offline(hub, load):
    assert load() == WHOLE
    hub.files("model", NAME)["vocab.json"] = b'{"b": 0}'
    assert load()["files"]["vocab.json"] == '{"b": 0}'
    assert load(HF_HUB_OFFLINE="1")["files"]["vocab.json"] == '{"b": 0}'


@pytest.mark.slow
def test_prepare_asks_the_hub_once_for_a_whisper_that_is_cached(hub, hub_model, tmp_path):
    folder = load_checkpoint(hub_model("openai/whisper-tiny")).folder
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix in (".json", ".txt")}
    hub.repos["model", NAME] = {"id": NAME, "files": files, "private": False}
    environment = client_environment(hub, tmp_path / "home")
    code = PRELUDE + "hfspeech.prepare(sys.argv[1], sys.argv[2], model=sys.argv[3], language='en')"
    python(code, SAMPLE, tmp_path / "first", NAME, env=environment)
    requests = []
    hub.faults += [(NAME, lambda: requests.append(1)) for _ in range(50)]
    python(code, SAMPLE, tmp_path / "second", NAME, env=environment)
    assert len(requests) == 1
    assert column(tmp_path / "second", "labels") == column(tmp_path / "first", "labels")
