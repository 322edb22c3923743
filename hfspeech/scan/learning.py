"""Learning a tokenizer from the training transcripts, before any audio is decoded."""

from collections.abc import Iterator

from hfspeech import tables
from hfspeech.plan.planner import Plan
from hfspeech.stages.labels import phones_and_tones
from hfspeech.text.classes import STOCK_CHARACTERS, ToLearn, tokenizer_class
from hfspeech.text.encoding import Tokenizer
from hfspeech.text.phones import PhoneTokenizer
from hfspeech.text.units import CharTokenizer
from hfspeech.text.wav2vec2 import learn_ctc_tokenizer


def learn_tokenizer(wanted: Tokenizer | ToLearn | None, plan: Plan) -> Tokenizer | None:
    if not isinstance(wanted, ToLearn):
        return wanted
    if wanted.unit == "phone":
        return _learn_phones(plan, **wanted.options)
    if wanted.unit == STOCK_CHARACTERS:
        return learn_ctc_tokenizer(_texts(plan))
    if not any(map(str.strip, _texts(plan))):
        return CharTokenizer(["<unk>"])  # every row will be rejected, and the scan will say why
    return tokenizer_class(wanted.unit).train(_texts(plan), **wanted.options)


def _texts(plan: Plan) -> Iterator[str]:
    return (text for table in plan.training_rows() for text in table["text"].to_pylist())


def _learn_phones(plan: Plan, vocab: str | None, tones: bool, tones_vocab: str | None) -> PhoneTokenizer:
    with_tones = tones or bool(tones_vocab) or "tones" in plan.schema.names
    all_phones, all_tones = training_phones(plan, with_tones)
    all_tones |= set("012345")  # Parakeet's models have all six
    return PhoneTokenizer(vocab or sorted(all_phones), (tones_vocab or sorted(all_tones)) if with_tones else None)


def training_phones(plan: Plan, with_tones: bool) -> tuple[set[str], set[str]]:
    """The phones and the tones that the training rows use."""
    all_phones: set[str] = set()
    all_tones: set[str] = set()
    for table in plan.training_rows():
        rows = zip(phones_and_tones(table, with_tones), tables.values(table, "marks_long_pauses"), strict=True)
        for (phones, row_tones), marks_long_pauses in rows:
            all_phones.update(filter(None, phones))
            all_tones.update(filter(None, row_tones))
            if marks_long_pauses and "sp" in phones:  # which pauses are long is known only once there are frames
                all_phones.add("spl")
    return all_phones, all_tones
