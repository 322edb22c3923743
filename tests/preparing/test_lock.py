"""One run at a time holds a folder, and its lock file is gone afterwards, also under the rules of Windows."""

import errno
import multiprocessing
import os
import time
from pathlib import Path

import psutil
import pytest
from support import SAMPLE, cli

from hfspeech.lock import FolderLock


@pytest.fixture
def windows(monkeypatch):
    """A file that is open cannot be removed."""

    def unlink(path, *, dir_fd=None):
        if str(path).endswith("lock"):
            found = os.stat(path, dir_fd=dir_fd)
            if any(os.path.samestat(found, Path(file.path).stat()) for file in psutil.Process().open_files()):
                raise PermissionError(errno.EACCES, "The file is being used by another process")
        real_unlink(path, dir_fd=dir_fd)

    real_unlink = os.unlink
    monkeypatch.setattr(os, "unlink", unlink)


def test_prepare_ends_well_where_an_open_file_cannot_be_removed(windows, out):
    result = cli("prepare", SAMPLE / "test.jsonl", "--out", out, "--workers", 1)
    assert result.status == 0, result.stderr
    assert not (out / ".work").exists()


@pytest.mark.parametrize("exists", [False, True])
def test_export_leaves_nothing_behind_where_an_open_file_cannot_be_removed(windows, sample_corpus, tmp_path, exists):
    target = tmp_path if exists else tmp_path / "new"
    result = cli("export", sample_corpus, "--to", "paddlespeech", "--out", target)
    assert result.status == 0, result.stderr
    assert list(tmp_path.rglob(".*")) == []


@pytest.mark.slow
def test_runs_that_come_and_go_never_hold_a_folder_together(tmp_path):
    def take_turns():
        for _ in range(150):
            lock = FolderLock(tmp_path / "work" / "lock")
            while not lock.acquire():
                pass
            (tmp_path / "inside").touch(exist_ok=False)
            time.sleep(0.001)
            (tmp_path / "inside").unlink()
            lock.release_and_remove()

    runs = [multiprocessing.get_context("fork").Process(target=take_turns, daemon=True) for _ in range(3)]
    for run in runs:
        run.start()
    for run in runs:
        run.join(60)
    assert [run.exitcode for run in runs] == [0, 0, 0]
