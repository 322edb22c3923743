"""The contenders of benchmark.py that run a model. Each loads it, and gives the word error rate of what it heard."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

Records = Sequence[dict[str, Any]]

RATE = 16000
_WINDOW_SECONDS = 10  # as for our wav2vec2; a longer one would take longer for each second


def error_rate(records: Records, heard: Iterable[str]) -> float:
    """Apostrophes do not count, since an aligner spells without them."""
    import jiwer

    def plain(text: str) -> str:
        return " ".join(re.findall(r"[^\W_]+", re.sub("['’]", "", text.lower())))

    return float(jiwer.wer([plain(record["text"]) for record in records], [plain(text) for text in heard]))


def segment(manifest: Path, records: Records, model: str) -> float:
    """The errors are those of the letters to which it aligns the book."""
    import numpy as np

    import hfspeech
    from hfspeech.segmenting import segmenter

    with (
        mock.patch.object(segmenter, "align_sentences", wraps=segmenter.align_sentences) as align,
        mock.patch.object(segmenter, "spell", wraps=segmenter.spell) as spell,
    ):
        hfspeech.segment(manifest, aligner=model, language="en", on_reject=lambda _: None)
    alphabet, emissions = spell.call_args.args[1], align.call_args.args[1]
    letters = {alphabet.spell(letter)[0][0]: letter for letter in "abcdefghijklmnopqrstuvwxyz"}
    frames = emissions.letter_frames()
    words = np.split(emissions.heard[frames], np.searchsorted(frames, np.flatnonzero(emissions.spaces)))
    return error_rate(records, [" ".join("".join(letters.get(column, "0") for column in word) for word in words)])


def evaluate(manifest: Path, records: Records, model: str, *, int8: bool = False) -> float:
    import hfspeech

    rows = hfspeech.evaluate(manifest, model, language="en", int8=int8)["rows"]
    return error_rate(records, [row["heard"] for row in rows])


evaluate_int8 = functools.partial(evaluate, int8=True)


def _heard_in_turn(name: str, clips: Iterable[Any]) -> list[str]:
    import torch
    import transformers

    kind = transformers.AutoConfig.from_pretrained(name).model_type
    auto_class = {"whisper": "AutoModelForSpeechSeq2Seq", "parakeet_tdt": "AutoModelForTDT"}.get(
        kind, "AutoModelForCTC"
    )
    model = getattr(transformers, auto_class).from_pretrained(name, dtype="float32")
    processor, texts = transformers.AutoProcessor.from_pretrained(name), []
    for samples in clips:
        inputs = processor(samples, sampling_rate=RATE, return_tensors="pt")
        with torch.inference_mode():
            if kind == "whisper":
                tokens = model.generate(**inputs, language="en", task="transcribe")
            elif kind == "parakeet_tdt":
                tokens = model.generate(**inputs, return_dict_in_generate=True).sequences
            else:
                tokens = model(**inputs).logits.argmax(-1)
        texts += processor.batch_decode(tokens, skip_special_tokens=model.can_generate())
    return texts


def clip_loop(manifest: Path, records: Records, model: str) -> float:
    import soundfile

    clips = (soundfile.read(record["audio_filepath"], dtype="float32")[0] for record in records)
    return error_rate(records, _heard_in_turn(model, clips))


def window_loop(manifest: Path, records: Records, model: str) -> float:
    """Less work than `segment`: its windows do not overlap, and it aligns nothing."""
    import soundfile

    windows = soundfile.blocks(records[0]["audio_filepath"], _WINDOW_SECONDS * RATE, dtype="float32")
    return error_rate(records, [" ".join(_heard_in_turn(model, windows))])


def speakers(manifest: Path, records: Records, model: str) -> None:
    import hfspeech

    hfspeech.segment(records[0]["audio_filepath"], speakers=True, speaker_model=model or None, on_reject=lambda _: None)


def senko(manifest: Path, records: Records, model: str) -> None:
    import senko

    senko.Diarizer(device="cpu", quiet=True).diarize(records[0]["audio_filepath"])
