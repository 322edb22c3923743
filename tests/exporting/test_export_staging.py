"""An export is whole or absent."""

import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest
from support import cli, contents

import hfspeech
from hfspeech.errors import HfspeechError
from hfspeech.exporting.export import staged


@pytest.fixture(params=["new", "empty", "link", "dangling link"])
def target(request, tmp_path):
    if request.param == "new":
        return tmp_path / "a/b/out"
    if request.param != "dangling link":
        (tmp_path / "folder").mkdir(0o750)
    if request.param == "empty":
        return tmp_path / "folder"
    (tmp_path / "link").symlink_to(tmp_path / "folder")
    return tmp_path / "link"


def tree(folder):
    return {path: (path.lstat().st_ino, path.lstat().st_mode) for path in folder.rglob("*")}


def failing(method, call, fail):
    """Patches a method of Path to `fail` on its `call`th use."""
    original, calls = getattr(Path, method), iter(range(1, 10**6))
    return mock.patch.object(Path, method, lambda *given: fail() if next(calls) == call else original(*given))


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("method", ["write_bytes", "rename"])
def test_a_full_disk_leaves_all_as_it_was(sample_corpus, target, method, tmp_path):
    before = tree(tmp_path)
    with failing(method, 3 if target.exists() else 1, fill_disk):
        result = cli("export", sample_corpus, "--to", "paddlespeech", "--out", target)
    assert (result.status, "No space left" in result.stderr, tree(tmp_path)) == (1, True, before)
    hfspeech.export(sample_corpus, "paddlespeech", target)
    assert before.items() <= tree(tmp_path).items()
    assert len(hfspeech.read_manifest(target / "train.jsonl")) == 20
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["write_bytes", "rename"])
def test_a_killed_export_can_be_run_again(sample_corpus, target, method, tmp_path):
    def write(folder):
        for name in ("train.jsonl", "feats", "test.jsonl"):
            (folder / name).write_bytes(b"old")

    if not (child := os.fork()):
        try:
            with failing(method, 2 if target.exists() else 1, lambda: os._exit(9)), staged(target) as folder:
                write(folder)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    if method == "write_bytes":
        assert not list(target.glob("[!.]*"))
    hfspeech.export(sample_corpus, "paddlespeech", target)
    assert b"old" not in contents(target.resolve()).values()
    assert len(hfspeech.read_manifest(target / "train.jsonl")) == 20
    assert not list(tmp_path.rglob(".*"))


def test_two_exports_do_not_share_a_folder_and_a_file_put_there_meanwhile_is_kept(sample_corpus, tmp_path):
    with pytest.raises(HfspeechError, match="appeared"), staged(tmp_path) as folder:
        with pytest.raises(HfspeechError, match="Another export"):
            hfspeech.export(sample_corpus, "kaldi", tmp_path)
        (folder / "text").write_text("ours")
        (tmp_path / "text").write_text("theirs")
    assert contents(tmp_path) == {"text": b"theirs"}


def test_a_damaged_shard_is_named(sample_corpus, out, tmp_path):
    (shutil.copytree(sample_corpus, out) / "data/test/00000.parquet").write_bytes(b"PAR1")
    result = cli("export", out, "--to", "lhotse", "--out", tmp_path / "cuts")
    assert (result.status, "00000.parquet is damaged" in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [out]
