import datasets
import pytest

import hfspeech


def normalized(text, rules):
    return hfspeech.normalize_text(datasets.Dataset.from_dict({"said": [text]}), rules, text_column="said")["said"][0]


@pytest.mark.parametrize(
    ("rules", "text", "expected"),
    [
        ("nfkc,lower", "ＡＢＣ ﬁ İz", "abc fi iz"),
        ("nfc", "e\u0301", "é"),
        ("upper,whitespace", " a\u3000 b\n", "A B"),
        ("tags", "a [noise] b <unk> {x}c", "a b c"),
        ("punctuation", "“Don't,” she said—well-known: 3.14 or 5%!", "Don't she said well known 3.14 or 5%"),
        ("punctuation", "नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("punctuation", "สวัสดี, ชาวโลก!", "สวัสดี ชาวโลก"),
        ("punctuation", "你好，世界。", "你好世界"),
        ("punctuation", "می\u200cخواهم؟", "می\u200cخواهم"),
        ("punctuation", "བཀྲ་ཤིས།", "བཀྲ་ཤིས"),
        ([{"pattern": r"(\d)k\b", "replace": r"\1 thousand"}, "upper"], "5k", "5 THOUSAND"),
    ],
)
def test_rules(rules, text, expected):
    assert normalized(text, rules) == expected


@pytest.mark.parametrize("rule", ["lowercase", {"pattern": "("}, {"pattern": "a", "replace": r"\3"}, {"regex": "a"}])
def test_a_bad_rule_is_refused_before_any_row(rule):
    with pytest.raises(hfspeech.HfspeechError, match="rule"):
        normalized("b", [rule])
