"""What `prepare` does to text unasked."""

import json
import random
import unicodedata

import datasets
import pytest
from checkpoints import ctc_vocabulary, numbered, save_checkpoint, save_english_ctc, save_speecht5, save_with_tokenizer
from support import SAMPLE, column, needs, rejects, sample_records, write_embedded, write_jsonl, write_noise

import hfspeech
from hfspeech.text.automatic_rules import clean, spelled, uncapitalised, unspoken
from hfspeech.text.normalize import normalizer

pytestmark = pytest.mark.filterwarnings("ignore:The corpus is not ready")

CAPITALS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ' "
MAY_BE_SPOKEN = [
    "<기생충>은 좋다",
    "Он <<сказал>> мне",
    "【红楼梦】很好",
    "dass [die Regierung] geht",
    "[He] went",
    "x<y and y>z",
]
SENTENCES = {
    "en": "The naïve café owner doesn’t mind.",
    "de": "Schönen Gruß, sagte sie müde.",
    "ru": "Ёжик нашёл свой зонтик.",
    "el": "Καλημέρα, τι κάνεις;",
    "fa": "من می\u200cخواهم کتاب\u200cها را بخوانم",
    "he": "שלום לכולם, מה נשמע?",
    "hi": "लड़का ज़रूर पढ़ेगा।",
    "si": "ශ්\u200dරී ලංකාව ලස්සනයි",
    "th": "วันนี้\u200bอากาศ\u200bดี",
    "ko": "오늘 날씨가 좋네요.",
    "zh": "今天天气很好。",
    "ja": "がんばって ください。",
}


def messy(sentence, generator):
    """The same to the eye."""
    text = unicodedata.normalize(generator.choice(["NFC", "NFD"]), sentence)
    gaps = [" ", "  ", "\t", "\u00a0", "\n", " \u200b", "\u3000", " \u200e ", "\r\n"]
    first, *others = text.split(" ")
    text = first + "".join(generator.choice(gaps) + word for word in others)
    at = generator.choice([index for index in range(len(text)) if text[index].isalpha()])
    unseen = generator.choice(["", "\u00ad", "\u2060", "\ufeff", "\x07"])
    return generator.choice(["", " ", "\ufeff"]) + text[:at] + unseen + text[at:] + generator.choice(["", " ", "\n"])


@pytest.mark.parametrize("language", SENTENCES)
def test_text_that_looks_the_same_becomes_the_same(language):
    generator, sentence = random.Random(0), SENTENCES[language]
    assert {clean(language)(messy(sentence, generator)) for _ in range(200)} == {sentence}


@pytest.mark.parametrize(
    ("rule", "text", "expected"),
    [
        (clean(None), "of\u200cfice hel\u200blo", "office hello"),
        (clean(None), "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ", "ᠮᠣᠩᠭᠣᠯ\u202fᠤᠨ"),
        (clean(None), " N/A ", ""),
        (clean(None, "ab\u00a0\u200b"), "a\u00a0 b\u200b\u00adb\u00a0", "a\u00a0 b\u200bb"),
        (clean(None, "cafe\u0301"), "café", "cafe\u0301"),
        (clean(None, "\u0958"), "\u0958", "\u0958"),
        (
            unspoken(None),
            "[noise] Well <laugh>, it {breath} ended.[12] So¹ it did², they say†",
            "Well, it ended. So¹ it did, they say",
        ),
        (unspoken(None), "It is 5 km² if a < b and c > d [Music]", "It is 5 km² if a < b and c > d"),
        (
            unspoken(None),
            "and so [Laughter] he [Oswald] shut [the lunchroom door]",
            "and so he [Oswald] shut [the lunchroom door]",
        ),
        *((unspoken(None), text, text) for text in MAY_BE_SPOKEN),
        (unspoken(None), "the <b>un</b>done thing", "the undone thing"),
        (unspoken("zh"), "我喜欢[笑]你【音乐】。", "我喜欢你。"),
        (spelled(None, CAPITALS), "'Tis the dogs' bowl, goin' 'far away'", "'TIS THE DOGS' BOWL GOIN' FAR AWAY"),
        (unspoken("de"), "und so [Geräusch] weiter", "und so weiter"),
        (unspoken(None, ["[laugh]"]), "<|0.00|> a [laugh] [cough] b", "<|0.00|> a [laugh] b"),
        (uncapitalised(None), "IT WAS US", "it was us"),
        (uncapitalised("tr"), "IŞIK İYİ", "ışık iyi"),
        (uncapitalised(None, ["[UM]"]), "SO [UM] YES", "so [UM] yes"),
        (uncapitalised(None), "NHKのニュース", "NHKのニュース"),
        (uncapitalised(None), "I.", "I."),
        (spelled(None, CAPITALS), "“Naïve”—isn’t it, ‘Œdipus’? ﬁne", "NAIVE ISN'T IT OEDIPUS FINE"),
        (spelled(None, CAPITALS), "$5 or 50% of m² & 3/4", "$5 OR 50% OF M² & 3/4"),
        (spelled(None, CAPITALS, ["[noise]"]), "a [noise] b", "A [noise] B"),
        (spelled(None, "denoprtuê- "), "Peut-être - don't", "peut-être dont"),
        (spelled(None, "HIdeilnost.,'\" "), "“Hello” (it’s done)!", '"Hello" it\'s done'),
        (spelled("hi", "कतब "), "किताब", "किताब"),  # a vowel sign is no accent
    ],
)
def test_each_rule(rule, text, expected):
    assert rule(text) == expected


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_noise(tmp_path_factory.mktemp("clip") / "a.wav", 1.5)


@pytest.fixture
def build(clip, tmp_path, out):
    """Prepares these texts, or records, and gives each one's stored text or else the detail of its reject."""

    def run(texts, **options):
        records = [text if isinstance(text, dict) else {"text": text} for text in texts]
        records = [{"id": str(number), "audio_filepath": clip} | record for number, record in enumerate(records)]
        options = ({} if "model" in options else {"features": "none"}) | options
        options["columns"] = {"offset": "", "end": "", **options.get("columns", {})}  # each row is the whole clip
        hfspeech.prepare(write_jsonl(tmp_path / "m.jsonl", records), out, overwrite=True, workers=1, **options)
        found = dict(zip(column(out, "id"), column(out, "text"), strict=True))
        found |= {reject["id"]: f"{reject['reason']}: {reject['detail']}" for reject in rejects(out)}
        return [found[record["id"]] for record in records]

    return run


@pytest.fixture
def english_ctc(tmp_path):
    return save_english_ctc(tmp_path / "model")


def mms(folder):
    hindi = sorted(set(SENTENCES["hi"]) - {" "})
    return save_with_tokenizer(
        folder, "wav2vec2", {"eng": ctc_vocabulary("ABC.,"), "hin": ctc_vocabulary([*hindi, "a"])}
    )


def vocabulary_file(folder):
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(["<unk>", "<space>", *"abcdefghijklmnopqrstuvwxyzöü,."]), "utf-8")
    return folder / "vocab.txt"


EVERY = set(SENTENCES)
LABELLERS = {  # the options, from a folder for its files; and the languages whose rows must come through
    "char": (lambda _: {}, EVERY),
    "word": (lambda _: {"unit": "word"}, EVERY),
    "spm": (lambda _: {"unit": "spm"}, EVERY),
    "espeak": (lambda _: {"unit": "espeak"}, {"en", "de", "ru", "el", "fa", "hi", "ko"}),
    "phone": (lambda _: {"unit": "phone"}, EVERY - {"zh", "ko"}),
    "pinyin": (lambda _: {"g2p": "pinyin"}, {"zh"}),
    "synthesis": (lambda folder: {"vocab": vocabulary_file(folder), "features": "vits"}, {"en", "de"}),
    "whisper": (lambda _: {"model": "openai/whisper-tiny"}, EVERY),
    "wav2vec2": (lambda _: {"model": "facebook/wav2vec2-base-960h"}, {"en", "de"}),
    "mms": (lambda folder: {"model": mms(folder), "language": "hi"}, {"hi"}),
    "w2v-bert": (lambda folder: {"model": save_checkpoint(folder, "wav2vec2-bert")}, EVERY),
    "speecht5": (lambda folder: {"model": save_speecht5(folder)}, {"en"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LABELLERS)
def test_each_label_decodes_to_its_text_and_the_processor_gives_it_from_the_source(
    name, build, hub_model, tmp_path, out
):
    if extra := {"espeak": "piper_phonemize", "pinyin": "pypinyin"}.get(name):
        needs(extra)
    options, languages = LABELLERS[name][0](tmp_path / "files"), LABELLERS[name][1]
    if isinstance(options.get("model"), str):
        hub_model(options["model"])
    generator, records = random.Random(1), []
    for language, sentence in SENTENCES.items():
        for form in (sentence, sentence.upper(), f"[noise] {sentence}", f"{sentence} 5", f"{sentence} | <unk>"):
            form = " ".join(form.replace(" ", "")) if name == "phone" else form
            records += [{"text": messy(form, generator), "language": language} for _ in range(2)]
    records = [record for record in records if name != "phone" or record["language"] in languages]
    build(records, **options)

    processor, key = hfspeech.load_processor(out), "phone_ids" if name in ("espeak", "phone", "pinyin") else "labels"
    tokenizer, sources = processor.tokenizer, [records[int(number)] for number in column(out, "id")]
    assert {source["language"] for source in sources} >= languages
    for source, text, ids in zip(sources, column(out, "text"), column(out, key), strict=True):
        assert processor(text=source["text"], language=source["language"])[key] == ids
        if name == "word" and "<unk>" in text:  # a vocabulary of one's own takes it for what it says
            continue
        assert tokenizer.unk_token_id not in ids[:-1]
        decoded = tokenizer.decode(ids, skip_special_tokens=name in ("whisper", "speecht5"), group_tokens=False)
        assert decoded.removeprefix(" " * (name == "whisper")) == spoken(name, text, source["language"])


def spoken(name, text, language):
    if name == "espeak":
        sentences = needs("piper_phonemize").phonemize_espeak(text, {"en": "en-us"}.get(language, language))
        return "".join(phoneme for sentence in sentences for phoneme in sentence)
    if name == "pinyin":
        return f"sil j in t ian t ian q i h en h ao {'sp u ' * text.endswith('5')}sil"
    return text


def test_a_pretrained_vocabulary_never_trains_on_its_unknown_token(build, english_ctc):
    texts = ["I was charged $5 twice. [noise]", "A naïve <unk> guess.¹", "N/A", "this | that"]
    assert build(texts, model=english_ctc) == [
        "unknown_token: the vocabulary lacks '$', '5'",
        "A NAIVE GUESS",
        "empty_text: the transcript has no tokens",
        "unknown_token: the vocabulary lacks '|'",
    ]
    assert build(texts[:1], model=english_ctc, normalize="tags,numbers", language="en") == [
        "I WAS CHARGED FIVE DOLLARS TWICE"
    ]
    with pytest.raises(hfspeech.HfspeechError, match="--language en"):
        build(texts[:1], model=english_ctc, normalize="numbers")


def test_a_held_out_row_keeps_its_unknown_tokens_in_prepare_and_in_the_step(english_ctc, tmp_path, out):
    texts = {"train": ["ONE", "NO 2"], "test": ["NUMBER 3"]}
    manifests = [
        write_jsonl(
            tmp_path / f"{split}.jsonl",
            [{"audio_filepath": write_noise(tmp_path / f"{text}.wav", seed=len(text)), "text": text} for text in own],
        )
        for split, own in texts.items()
    ]
    splits = hfspeech.prepare(manifests, out, model=english_ctc, workers=1)["splits"]
    assert [(split["written"], split["unknown_rate"]) for split in splits.values()] == [(1, 0), (1, 1 / 8)]
    rows = datasets.DatasetDict({split: datasets.Dataset.from_dict({"text": own}) for split, own in texts.items()})
    tokenizer = hfspeech.load_processor(out).tokenizer
    with pytest.raises(hfspeech.HfspeechError, match="row 1: unknown_token: the vocabulary lacks '2'"):
        hfspeech.add_labels(rows, tokenizer)
    assert hfspeech.add_labels(rows, tokenizer, on_reject=print).num_rows == {"train": 1, "test": 1}


def test_a_tag_that_is_a_token_stays_whole(build, tmp_path, out):
    vocabulary = ctc_vocabulary([*"AB", "[laugh]"])
    assert build(["a [laugh] [cough] b"], model=save_with_tokenizer(tmp_path / "m", "hubert", vocabulary)) == [
        "A [laugh] B"
    ]
    assert vocabulary["[laugh]"] in column(out, "labels")[0]


def test_a_vocabulary_of_ones_own_keeps_tags_and_unknown_tokens(build, tmp_path, out):
    text = "a [noise] " + "b" * 40
    assert build([text], vocab=vocabulary_file(tmp_path / "files")) == [text]
    assert column(out, "labels")[0].count(1) == 2


def test_none_keeps_the_text_as_it_is(build):
    texts = ["cafe\u0301\u00a0 x\u200b", "N/A"]
    assert build(texts, normalize="none") == texts
    assert build(["A\u00a0B"], normalize="none,lower") == ["a\u00a0b"]


def test_mms_goes_by_the_vocabulary_of_the_language_and_reads_a_bar_as_a_danda(build, tmp_path):
    assert build(["लड़का पढ़ेगा|", "लड़का, A."], model=mms(tmp_path / "m"), language="hi") == ["लड़का पढ़ेगा।", "लड़का a"]
    assert build(["लड़का पढ़ेगा |"], model=save_checkpoint(tmp_path / "new", "wav2vec2")) == ["लड़का पढ़ेगा ।"]


@pytest.mark.slow
def test_each_model_gets_the_transcript_that_suits_it(build, english_ctc, hub_model):
    whisper = {"model": hub_model("openai/whisper-tiny"), "language": "en"}
    rows = [
        {
            "transcription": "it was 1455",
            "raw_transcription": "It was 1455.",
            "spoken_text": "It was fourteen fifty-five.",
        },
        {"transcription": "yes it was", "raw_transcription": "", "original_title": "Another Thing."},
    ]
    assert build(rows, **whisper) == ["It was 1455.", "yes it was"]
    assert build(rows, **whisper, columns={"text": "transcription"}) == ["it was 1455", "yes it was"]
    assert build(rows, model=english_ctc) == ["IT WAS FOURTEEN FIFTY FIVE", "YES IT WAS"]
    stale = {"transcription": "he said twenty", "raw_transcription": "Another text."}
    assert build([rows[0], stale], **whisper) == ["It was 1455.", "he said twenty"]
    assert build(["IT WAS US [noise]"], **whisper) == ["it was us"]


def test_espeak_reads_each_row_in_its_own_language(build, out):
    phonemize = needs("piper_phonemize").phonemize_espeak

    def stored():
        return [hfspeech.load_processor(out).tokenizer.decode(ids) for ids in column(out, "phone_ids")]

    def said(voice):
        return "".join(phonemize("Wasser 12", voice)[0])

    for options, voice in (
        ({"language": "de"}, "de"),
        ({"language": "pt-BR"}, "pt-br"),
        ({"language": "gsw", "voice": "de"}, "de"),
    ):
        build(["Wasser 12"], unit="espeak", **options)
        assert stored() == [said(voice)]
    found = build([{"text": "Wasser 12", "language": code} for code in ("en", "de", "no", "zh")], unit="espeak")
    assert stored() == [said("en-us"), said("de"), said("nb")]
    assert found[3].startswith("bad_text: espeak has no voice")
    assert [text[:30] for text in build(["привет", "a 日本", "ok"], unit="espeak")] == [
        "bad_text: espeak's voice en-us",
        "bad_text: espeak's voice en-us",
        "ok",
    ]
    for options, remedy in (
        ({"language": "zh"}, "--g2p"),
        ({"voice": "cmn"}, "--g2p"),
        ({"language": "gsw"}, "--voice"),
    ):
        with pytest.raises(hfspeech.HfspeechError, match=remedy):
            build(["妈"], unit="espeak", **options)


def test_a_piper_voice_brings_its_table_and_may_ask_for_cmn(build, tmp_path, out):
    needs("piper_phonemize")
    table = {token: [index] for index, token in enumerate(hfspeech.EspeakTokenizer().vocab_list)}
    for own, language, used in (("cmn", "zh", "cmn"), ("en-us", "de", "de")):
        (tmp_path / "v.onnx.json").write_text(json.dumps({"espeak": {"voice": own}, "phoneme_id_map": table}))
        build(["妈" if own == "cmn" else "Wasser"], voice=tmp_path / "v.onnx.json", language=language)
        assert hfspeech.load_processor(out).tokenizer.lang == used


def test_a_vocabulary_whose_ids_would_change_is_refused(build, tmp_path):
    (tmp_path / "tokens.txt").write_text(
        "".join(f"{token} {index}\n" for token, index in numbered("<blk>", "a").items())
    )
    with pytest.raises(hfspeech.HfspeechError, match="--blank-token"):
        build(["a"], vocab=tmp_path / "tokens.txt")
    assert build(["a"], vocab=tmp_path / "tokens.txt", blank_token="<blk>") == ["a"]


def test_a_correction_of_an_aligned_row_is_not_lost_behind_its_spoken_text(build):
    aligned = {"language": "en", "confidence": 0.9, "spoken_text": "In fourteen fifty-five he paid five dollars."}
    texts = ["In 1455 he paid $5.", "In 1455 she paid $5.", "In fourteen fifty he paid.", "In 1456 he paid $5."]
    kept, outdated, written_out, other_number = build([aligned | {"text": text} for text in texts])
    assert (kept, written_out) == (aligned["spoken_text"], texts[2])
    assert outdated.startswith("bad_record: `spoken_text` is no reading")
    assert other_number == outdated


def test_transcripts_that_are_paths_are_refused_unless_their_field_is_named(build):
    with pytest.raises(hfspeech.HfspeechError, match=r"are paths.*--column text=NAME"):
        build(["a.txt", "b.txt"])
    with pytest.warns(UserWarning, match="are paths"):
        assert build(["a.txt", "b.txt"], columns={"text": "text"}) == ["a.txt", "b.txt"]


def test_a_stated_language_beats_a_folders_name(tmp_path, out):
    for folder, stated, stored in (("in", None, None), ("de", None, "de"), ("de", "en", "en"), ("de", "en,de", "de")):
        (tmp_path / folder).mkdir(exist_ok=True)
        manifest = write_embedded(tmp_path / folder / "train-00000-of-00001.parquet", sample_records()[:1])
        summary = hfspeech.prepare(manifest, out, language=stated, features="none", overwrite=True, workers=1)
        assert next(iter(summary["splits"]["train"].get("hours_by_language", [None]))) == stored


def test_the_tags_that_go_are_shown(build, english_ctc, capsys):
    build(["a [noise] b [back]", "[noise] c"], model=english_ctc)
    assert "Took out as not spoken: [noise] (2), [back] (1)." in capsys.readouterr().err


def test_a_sound_in_round_brackets_goes_and_a_parenthesis_stays(build, english_ctc, out, capsys):
    build(["(laughs) It grows (he laughs at it) well (Clears throat)."], model=english_ctc)
    assert column(out, "text") == ["IT GROWS HE LAUGHS AT IT WELL"]
    assert "Took out as not spoken: (laughs) (1), (Clears throat) (1)." in capsys.readouterr().err
    build(["(sighs) so (they say)"], normalize="tags")
    assert column(out, "text") == ["so (they say)"]


def test_saved_rules_that_kept_sounds_in_round_brackets_still_do():
    assert normalizer([{"automatic": "unspoken"}, "tags"])("(laughs) so [noise]") == "(laughs) so"


def test_espeak_loses_no_sound_and_reads_no_sign_out_of_turn(build, out, tmp_path):
    phonemize = needs("piper_phonemize").phonemize_espeak
    for language, text in (("cs", "tři dobře"), ("ja", "です"), ("pt-BR", "leite quente")):
        build([{"text": text, "language": language}], unit="espeak")
        (ids,) = column(out, "phone_ids")
        assert hfspeech.load_processor(out).tokenizer.decode(ids) == "".join(phonemize(text, language)[0])
    assert build(["He paid $5", "5 €"], unit="espeak") == ["unknown_token: the vocabulary lacks '$'", "5 €"]
    with pytest.raises(hfspeech.HfspeechError, match="which of those languages"):
        build(["Wasser"], unit="espeak", language="de,fr")

    hfspeech.EspeakTokenizer(lang="en-us", cleaner="none").save_pretrained(tmp_path / "old")
    build(["Wasser"], tokenizer=tmp_path / "old", language="de")
    assert hfspeech.load_processor(out).tokenizer.decode(column(out, "phone_ids")[0]) == "".join(
        phonemize("Wasser", "de")[0]
    )


@pytest.mark.slow
def test_timed_labels_have_the_stored_text_whatever_a_rule_makes_of_each_segment(build, hub_model, out):
    parts = [
        ["Hello there.", "OK.", "I SAW IT."],
        ["IT WAS", "A"],
        ["and then he", "[Oswald] left"],
        ["[noise]", "Yes !", "No"],
    ]
    parts += [["It cost $5", "million more"], ["早上好。", "你好。"]]
    rows = [
        {
            "text": " ".join(own),
            "segments": [{"text": text, "start": n / 2, "end": n / 2 + 0.4} for n, text in enumerate(own)],
        }
        for own in parts
    ]
    options = {"model": hub_model("openai/whisper-tiny"), "language": "en", "timestamps": True, "normalize": "numbers"}
    build([*rows, "<|0.00|> Hello 5 there<|1.00|>"], **options)
    tokenizer = hfspeech.load_processor(out).tokenizer
    assert [tokenizer.decode(ids[3:-1], decode_with_timestamps=True) for ids in column(out, "labels")] == [
        "<|0.00|> Hello there.<|0.40|><|0.50|> OK.<|0.90|><|1.00|> I SAW IT.<|1.40|>",
        "<|0.00|> it was<|0.40|><|0.50|> a<|0.90|>",
        "<|0.00|> and then he<|0.40|><|0.50|> [Oswald] left<|0.90|>",
        "<|0.50|> Yes !<|0.90|><|1.00|> No<|1.40|>",
        "<|0.00|> It cost five million<|0.40|><|0.50|> dollars more<|0.90|>",
        "<|0.00|>早上好。<|0.40|><|0.50|>你好。<|0.90|>",
        "<|0.00|> Hello five there<|1.00|>",
    ]


def test_a_model_that_is_added_to_a_recipe_of_version_1_brings_its_rules(english_ctc, tmp_path, out):
    (tmp_path / "recipe.yaml").write_text("format_version: 1\nnormalize: []\n")
    hfspeech.prepare(SAMPLE / "test.jsonl", out, config=tmp_path / "recipe.yaml", model=english_ctc)
    assert column(out, "text")[0] == "THE RIVER IS HIGHER THAN IT WAS LAST YEAR"
