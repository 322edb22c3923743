"""Codes, locales and English names of languages."""

import pytest
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from hfspeech.languages import language_code, language_in_name


def test_each_of_whispers_names_gives_its_code():
    expected = {name: "jv" if code == "jw" else code for code, name in LANGUAGES.items()}  # `jw` was withdrawn
    assert {name: language_code(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("code", "spellings"),
    [
        ("de", ["de", " DE ", "de_de", "de-AT", "deu", "ger", "deu_Latn", "German", "german"]),
        ("zh", ["zh-CN", "cmn_hans_cn", "Mandarin Chinese", "Chinese (Taiwan)"]),
        ("yue", ["yue", "yue_hant_hk", "Cantonese Chinese"]),
        ("nso", ["nso_za", "Northern-Sotho"]),
        ("ee", ["Ewe", "ewe"]),
        (None, [None, 3, "", "N/A", "None", "nan", "und", "all", "unknown", "12", "the kettle"]),
    ],
)
def test_spellings_of_one_language(code, spellings):
    assert [language_code(spelled) for spelled in spellings] == [code] * len(spellings)


def test_a_name_that_may_mean_something_else_needs_more_evidence():
    languages = {"de_de": "de", "en-AU": "en", "en000": "en", "german": "de", "tamil": "ta", "ast_es": "ast"}
    others = ["all", "dev", "xs", "xl", "sdm", "ami", "clean", "clean_sa", "other", "default", "release3", "even"]
    assert {name: language_in_name(name) for name in [*languages, *others]} == languages | dict.fromkeys(others)
