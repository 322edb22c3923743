"""`--extend-vocab`: the next free ids for the characters, words or phones that appended training rows bring."""

from hfspeech.errors import HfspeechError, warn
from hfspeech.plan.planner import Plan
from hfspeech.scan.learning import training_phones
from hfspeech.stages.batch import Batch
from hfspeech.stages.labels import Label
from hfspeech.text.encoding import Tokenizer
from hfspeech.text.phones import PhoneTokenizer
from hfspeech.text.units import CharTokenizer, WordTokenizer


def extend_vocabulary(tokenizer: Tokenizer, plan: Plan) -> Tokenizer:
    """A tokenizer that gives every old token its old id."""
    kind = type(tokenizer)
    if kind not in (CharTokenizer, WordTokenizer, PhoneTokenizer) or len(tokenizer) != tokenizer.vocab_size:
        raise HfspeechError(
            "--extend-vocab needs a plain list of characters, words or phones, and this corpus has "
            f"{'no tokenizer' if tokenizer is None else f'a {kind.__name__}'}. Leave it out."
        )
    if kind is PhoneTokenizer:
        extended = _with_new_phones(tokenizer, plan)
    else:
        unknown = {token for table in plan.training_rows() for token in Label(tokenizer)(Batch(table)).tokens.unknown}
        writable = sorted(token for token in unknown if not set(token) & set("\t\r\n"))
        special = {"blank_token": tokenizer.pad_token, "eos_token": tokenizer.eos_token, "maskctc": tokenizer.maskctc}
        extended = kind([*tokenizer.vocab_list, *writable], **special)
    if new := extended.vocab_list[len(tokenizer) :]:
        warn(
            f"The vocabulary grows from {len(tokenizer):,} to {len(extended):,} entries, by {new[:10]}"
            f"{' and more' if new[10:] else ''}. Old ids stay. To go on training a model, give its output layer "
            f"{len(extended)} rows and copy the old ones into the first {len(tokenizer)}; for embeddings, call "
            f"model.resize_token_embeddings({len(extended)})."
        )
    return extended


def _with_new_phones(tokenizer: PhoneTokenizer, plan: Plan) -> PhoneTokenizer:
    all_phones, all_tones = training_phones(plan, tokenizer.tone_list is not None)
    tone_list = tokenizer.tone_list and [*tokenizer.tone_list, *sorted(all_tones)]
    return PhoneTokenizer([*tokenizer.vocab_list, *sorted(all_phones)], tone_list)  # which skips repeats
