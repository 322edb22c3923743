"""The two drop-in scripts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import golden_cases, read_jsonl, script, write_jsonl


@pytest.mark.parametrize("case", golden_cases("format/cases.json"), ids=lambda case: case and case["name"])
def test_golden_format_data(golden, case, tmp_path):
    flags = [
        "--unit_type",
        case["unit_type"],
        "--vocab_path",
        golden / case["vocab_path"],
        "--output_path",
        tmp_path / "o",
    ]
    flags += ["--bpe_model_prefix", golden / case["bpe_model_prefix"]] if "bpe_model_prefix" in case else []
    assert (
        script("format_data.py", *flags, "--manifest_paths", *(golden / path for path in case["manifest_paths"])).status
        == 0
    )
    assert (tmp_path / "o").read_bytes() == (golden / case.get("by_spec", case["expected"])).read_bytes()


def test_format_data_leaves_no_partial_output(tmp_path):
    (tmp_path / "vocab").write_text("a\n")
    manifest = write_jsonl(tmp_path / "m", [{"text": "a"}, {"text": "b"}])
    result = script(
        "format_data.py",
        "--manifest_paths",
        manifest,
        "--vocab_path",
        tmp_path / "vocab",
        "--output_path",
        tmp_path / "o",
    )
    assert (result.status, sorted(path.name for path in tmp_path.iterdir())) == (2, ["m", "vocab"])
    assert "m:2: 'b'" in result.stderr


def normalize(golden, case, dumpdir):
    flags = [part for name in ("metadata", "stats", "phones", "tones") for part in (f"--{name}", golden / case[name])]
    return script("normalize.py", *flags, "--dumpdir", dumpdir)


@pytest.mark.parametrize("case", golden_cases("tts_normalize/cases.json"), ids=lambda case: case and case["name"])
def test_golden_normalize(golden, case, tmp_path):
    result = normalize(golden, case, tmp_path / "a/b")
    if case.get("by_spec") == "error":
        assert (result.status, (tmp_path / "a/b/metadata.jsonl").exists()) == (2, False)
        assert any(repr(row["utt_id"]) in result.stderr for row in read_jsonl(golden / case["metadata"]))
    elif "by_spec" in case:
        assert (tmp_path / "a/b/metadata.jsonl").read_bytes() == b""
    else:
        expected = golden / case["expected"]
        assert {path.name for path in (tmp_path / "a/b").iterdir()} == {path.name for path in expected.iterdir()}
        assert (tmp_path / "a/b/metadata.jsonl").read_bytes() == (expected / "metadata.jsonl").read_bytes()
        for path in expected.glob("*.npy"):
            assert_array_equal(np.load(tmp_path / "a/b" / path.name), np.load(path), strict=True)


@pytest.mark.parametrize(("ids", "dumpdir"), [(["a", "a"], "o"), (["../a"], "o"), (["a"], ".")])
def test_normalize_never_overwrites_or_escapes(golden, tmp_path, ids, dumpdir):
    case = golden_cases("tts_normalize/cases.json")[0]
    row = read_jsonl(golden / case["metadata"])[0]
    row["feats"] = golden / "tts_normalize/raw" / row["feats"]
    metadata = write_jsonl(tmp_path / "metadata.jsonl", [row | {"utt_id": name} for name in ids])
    assert normalize(golden, case | {"metadata": metadata}, tmp_path / dumpdir).status == 2
    assert list(tmp_path.iterdir()) == [metadata]
