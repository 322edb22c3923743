"""Proving, with no weights, that a checkpoint's batches teach it to write the transcript and stop."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tokenizers.decoders import ByteLevel

from hfspeech.errors import HfspeechError
from hfspeech.models.answers import decoded, reads_as, special_ids
from hfspeech.models.family import Arrays
from hfspeech.models.recognition import RecognitionFamily, Taught

_SECONDS = (0.73, 1.31)  # of noise, so that the first clip is padded
_SHOWN_TOKENS = 40


class Labelled(NamedTuple):
    text: str
    labels: list[int]
    language: str | None


def prove(family: RecognitionFamily, rows: Sequence[Labelled]) -> str:
    """Raise unless the rows' batch is right. Returns the first row as the model meets it.

    `family` has the corpus's tokenizer. What inference does is asked of the checkpoint's own parts.
    """
    inference, tokenizer = family.as_saved(), family.tokenizer
    rows = rows if len(rows) > 1 else [*rows, *rows]
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, round(max(_SECONDS) * family.sampling_rate))
    clips = [noise[: round(_SECONDS[n % 2] * family.sampling_rate)].astype(np.float32) for n in range(len(rows))]

    def request(clip: np.ndarray, language: str | None) -> Arrays:
        return inference.request(clip, language) if family.proves_audio else {}

    def example(clip: np.ndarray, row: Labelled) -> Arrays:
        if family.proves_audio:
            return family.example(clip, row.labels, row.language)
        return family.labelled({}, row.labels, row.language)

    def require(holds: object, fault: str) -> None:
        if not holds:
            raise HfspeechError(
                f"The labels for {family.checkpoint.name} cannot be vouched for: {fault}. Use the model's own "
                "tokenizer, and restore its configuration files if they were changed."
            )

    require(family.takes_ids_of(tokenizer), "the tokenizer gives its tokens other ids than the model's own does")
    for role, token in family.reserved_tokens.items():
        is_free = token in special_ids(tokenizer) or token >= len(tokenizer)
        require(is_free, f"the model's {role} is the id {token}, which the tokenizer uses for text")

    examples = list(map(example, clips, rows))
    padded_rows = _apart(family.batch(examples), examples)
    for clip, row, alone, padded in zip(clips, rows, examples, padded_rows, strict=True):
        sequence, counted = taught = family.taught(padded)
        untold = None if family.writes_language else row.language
        asked = request(clip, untold)
        shown = inference.shown(asked, untold)
        told = inference.prompt(request(clip, row.language), row.language) if family.writes_language else shown
        require(
            sequence == shown + counted and sequence[: len(told)] == told,
            f"the prompt is not that of inference, {_tokens(family, told)}, in {_marked(family, taught)}",
        )
        require(
            tokenizer.unk_token_id == family.stop_token or tokenizer.unk_token_id not in told,
            f"the tokenizer lacks a token of the prompt {_tokens(family, told)}",
        )

        answer = sequence[len(told) :]
        if stops := inference.stop_tokens:
            is_stop = answer and answer[-1] in stops and answer.pop() in special_ids(tokenizer)
            require(is_stop, f"{_marked(family, taught)} does not end with a token that stops the model")
        require(
            reads_as(tokenizer, answer, row.text), f"those of {row.text!r} decode to {decoded(tokenizer, answer)!r}"
        )

        is_same = taught == family.taught(alone)
        require(is_same and _holds(padded, asked), "a row is not the same in a padded batch as it is alone")
    return _marked(family, family.taught(padded_rows[0]))


def _apart(batch: Arrays, examples: Sequence[Arrays]) -> list[Arrays]:
    """Each example's share of the batch, which may be several of an encoder's windows."""
    edges = {name: np.cumsum([len(example[name]) for example in examples]) for name in batch}
    shares = {name: np.split(array, edges[name][:-1]) for name, array in batch.items()}
    return [{name: shares[name][place] for name in batch} for place in range(len(examples))]


def _holds(padded: Arrays, request: Arrays) -> bool:
    """Whether the row has the audio's inputs of inference, and masks that cover no more than those."""
    for name, array in request.items():
        if name.endswith("input_ids") or (name == "attention_mask" and "input_ids" in request):
            continue
        if name not in padded or not np.allclose(padded[name][tuple(map(slice, array.shape))], array, atol=1e-2):
            return False
        if name.endswith("mask") and padded[name].sum() != array.sum():
            return False
    return True


def _marked(family: RecognitionFamily, taught: Taught) -> str:
    prompt = taught.sequence[: len(taught.sequence) - len(taught.counted)]
    return f"{_tokens(family, prompt)} ⟦{_tokens(family, taught.counted)}⟧".lstrip()


def _tokens(family: RecognitionFamily, ids: list[int]) -> str:
    """With a long run, as of the audio's places, shown once, and a long text by its ends."""
    tokenizer, tokens = family.tokenizer, list[str]()
    spelled = tokenizer.convert_ids_to_tokens(ids)
    if tokenizer.is_fast and isinstance(tokenizer.backend_tokenizer.decoder, ByteLevel):
        spelled = [tokenizer.decode([token], clean_up_tokenization_spaces=False).replace(" ", "▁") for token in ids]
    for token, run in itertools.groupby(spelled):
        count = len(list(run))
        tokens += [f"{token}×{count}"] if count > 3 else [str(token)] * count
    half = _SHOWN_TOKENS // 2
    return " ".join(tokens if len(tokens) <= _SHOWN_TOKENS else [*tokens[:half], "…", *tokens[-half:]])
