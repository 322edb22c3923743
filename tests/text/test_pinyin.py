"""Mandarin text to Baker's phones. The expected readings are model-labelled, by the textbook rules."""

import pickle

import pytest
import soundfile
from numpy.testing import assert_allclose
from support import cli, load, needs, reasons, write_jsonl, write_noise
from transformers import AutoTokenizer

import hfspeech
from hfspeech import HfspeechError, PhoneTokenizer
from hfspeech.text import pinyin
from hfspeech.text.pinyin import clauses


@pytest.fixture(autouse=True)
def zh():
    needs("pypinyin", "cn2an")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "phones"),
    [
        ("妈骂书树", "m a1 m a4 sh u1 sh u4"),
        ("四十七日", "s ii4 sh iii2 q i1 r iii4"),
        ("有为文学军女翁", "iou3 uei2 uen2 x ve2 j vn1 n v3 ueng1"),
        ("六对春", "l iou4 d uei4 ch uen1"),
        ("银行行长", "in2 h ang2 h ang2 zh ang3"),
        ("他们的", "t a1 m en5 d e5"),
        ("嗯哟", "en2 io1"),
        ("你好", "n i2 h ao3"),
        ("你 好", "n i2 h ao3"),
        ("你，好", "n i3 sp h ao3"),
        ("展览馆", "zh an2 l an2 g uan3"),
        ("也可以", "ie3 k e2 i3"),
        ("不去不来差不多", "b u2 q v4 b u4 l ai2 ch a4 b u5 d uo1"),
        ("一天一次", "i4 t ian1 i2 c ii4"),
        ("第一次统一思想", "d i4 i1 c ii4 t ong3 i1 s ii1 x iang3"),
        ("1月1日", "i1 ve4 i1 r iii4"),
        ("1101", "i4 q ian1 i4 b ai3 l ing2 i1"),
        ("女儿在哪儿", "n v3 er2 z ai4 n ar3"),
        ("社会儿童", "sh e4 h uei4 er2 t ong2"),
        ("“他说：《书》……”！", "t a1 sh uo1 sp sh u1"),
        ("外孙#1玩#2滑梯#4。", "uai4 s uen1 uan2 h ua2 t i1"),
    ],
)
def test_readings(text, phones):
    assert pinyin.to_phones(text) == ["sil", *phones.split(), "sil"]


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("2024 年12月", "二零二四年十二月"),
        ("10年涨了3.05%", "十年涨了百分之三点零五"),
        ("10,000,000,000元", "一百亿元"),
        ("1，200", "一 二百"),
        ("第2个的2个和１２个", "第二个的两个和十二个"),
        ("13800138000", "一三八零零一三八零零零"),
        ("007", "零零七"),
        ("-5℃的1/3", "零下五摄氏度的三分之一"),
    ],
)
def test_numbers_are_written_out(text, spoken):
    assert clauses(text) == spoken.split()


@pytest.mark.parametrize("text", ["用iPhone打", "10：30", "3-5个", "$5", "甲&乙", "1.2.3", "好😀", "5㎡"])
def test_what_cannot_be_read_for_certain_is_refused(text):
    with pytest.raises(HfspeechError, match="Chinese characters"):
        pinyin.to_phones(text)


def test_every_reading_in_the_dictionary_is_spelled_with_bakers_phones():
    from pypinyin.pinyin_dict import pinyin_dict

    by_reading = {readings.split(",")[0]: chr(point) for point, readings in pinyin_dict.items() if point < 0xA000}
    rows = PhoneTokenizer(g2p="pinyin")([*by_reading.values()])["input_ids"]
    assert len(rows) > 1200
    assert set(map(len, rows)) == {3, 4}  # a final, perhaps an initial, and two silences


def test_the_ids_are_parakeets(golden):
    ours = PhoneTokenizer(g2p="pinyin")
    theirs = PhoneTokenizer(golden / "tts_normalize/phones.txt", golden / "tts_normalize/tones.txt")
    assert (ours.vocab_list, ours.tone_list) == (theirs.vocab_list, theirs.tone_list)


def test_the_g2p_is_saved_with_the_tokenizer(tmp_path):
    tokenizer = PhoneTokenizer(g2p="pinyin")
    tokenizer.save_pretrained(tmp_path)
    for loaded in (AutoTokenizer.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tokenizer))):
        encoded = loaded("你好")
        assert loaded.decode(encoded["input_ids"], tone_ids=encoded["tone_ids"]) == "sil n i2 h ao3 sil"
    PhoneTokenizer(["a"]).save_pretrained(tmp_path / "plain")
    assert "g2p" not in (tmp_path / "plain/tokenizer_config.json").read_text()


def test_prepare_and_add_labels_read_the_text_and_reject_what_they_cannot(tmp_path, out):
    texts = {"good": "[笑]买2个", "latin": "买iPad", "mute": "……"}
    rows = [{"id": name, "wav": write_noise(tmp_path / "a.wav"), "text": text} for name, text in texts.items()]
    manifest = write_jsonl(tmp_path / "train.jsonl", rows)
    hfspeech.prepare(manifest, out, g2p="pinyin", normalize="tags")
    processor, row = hfspeech.load_processor(out), load(out)[0]
    assert reasons(out) == {"latin": "bad_text", "mute": "empty_text"}
    assert processor.tokenizer.decode(row["phone_ids"], tone_ids=row["tone_ids"]) == "sil m ai2 l iang3 g e4 sil"
    normalized = hfspeech.normalize_text(hfspeech.read_manifest(manifest), "tags")
    for found in (processor(text=texts["good"]), hfspeech.add_labels(normalized, processor.tokenizer, on_reject=id)[0]):
        assert (found["phone_ids"], found["tone_ids"]) == (row["phone_ids"], row["tone_ids"])


def test_real_mandarin_clips_are_reproduced_by_the_processor(corpora, out):
    assert cli("prepare", corpora / "mandarin", "--g2p", "pinyin", "--features", "parakeet", "--out", out).status == 0
    processor, rows = hfspeech.load_processor(out), load(out)
    assert len(rows) == 10
    for row, source in zip(rows, hfspeech.read_manifest(corpora / "mandarin"), strict=True):
        samples, rate = soundfile.read(source["audio_path"])
        found = processor(audio=samples, sampling_rate=rate, text=source["text"])
        assert (found["phone_ids"], found["tone_ids"]) == (row["phone_ids"], row["tone_ids"])
        assert_allclose(found["input_features"][0], row["input_features"], atol=1e-5)
        assert sum(tone != 2 for tone in row["tone_ids"]) == len(source["text"])  # one toned final for each character
