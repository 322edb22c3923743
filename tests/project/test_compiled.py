import importlib.util

import numba
import pytest

SOURCE = "from hfspeech.compiled import compiled\n\n@compiled()\ndef twice(value):\n    return 2 * value\n"


@pytest.mark.parametrize("writable", [True, False])
def test_loops_compile_whether_or_not_their_code_can_be_kept(tmp_path, monkeypatch, writable):
    (tmp_path / "loops.py").write_text(SOURCE)
    if not writable:  # a file where each folder should be stops even root from writing
        (tmp_path / "__pycache__").touch()
        (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
    loops = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loops)
    assert loops.twice(21) == 42
    assert any(tmp_path.rglob("*.nbi")) == writable
