"""Piper: a table of `file|[speaker|]text` for each split, and the settings with which its trainer reads one.

It gets text and not our ids. Piper speaks through an espeak of its own, which reads many words otherwise than ours,
so it has to train on what that one makes.
"""

import csv
import re
from collections.abc import Iterator

import yaml

from hfspeech.audio import waveform
from hfspeech.errors import HfspeechError
from hfspeech.exporting.common import UNKNOWN_SPEAKER, JsonRecord, LoadedCorpus, Output
from hfspeech.files import replacing, write_json, write_text
from hfspeech.languages import language_code
from hfspeech.progress import tell
from hfspeech.text.automatic_rules import uncapitalised
from hfspeech.text.espeak import EspeakTokenizer, usual_voice

_RATES = 16000, 22050  # of Piper's checkpoints
_USUAL_SYMBOLS = 256  # the size of the embedding in Piper's checkpoints
# Piper's trainer takes a closing quote after the last stop for one more, empty sentence. When it speaks, it does not.
_AFTER_THE_END = re.compile(r"(?<=[.!?])[\"'”’»)\]]+$")


def write(corpus: LoadedCorpus, output: Output) -> None:
    if "audio" not in corpus.columns:
        raise HfspeechError("Piper trains on audio, and the corpus has none. Prepare it with --features vits.")
    if "text" not in corpus.columns:
        raise HfspeechError("Piper needs transcripts, and the corpus has none. Prepare it with --unit espeak.")
    data = {"csv_path": output.final_path("metadata.csv")} | _phonemizer(corpus)
    # A table that was given is a checkpoint's. Otherwise Piper's own is better: it is ours with a few more symbols.
    if corpus.espeak is not None and corpus.stored.settings["tokenizer"]:
        data |= _write_table(corpus.espeak, output)

    rate = _rate(corpus)
    speakers = {speaker or UNKNOWN_SPEAKER for speaker in corpus.values("speaker", corpus.training_split)}
    for split in corpus.splits:
        name = "metadata.csv" if split == corpus.training_split else f"metadata_{split}.csv"
        with replacing(output.path(name)) as path, path.open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, delimiter="|", lineterminator="\n")
            table.writerows(_lines(corpus, output, split, rate, with_speaker=len(speakers) > 1))
    settings = {"data": data, "model": {"sample_rate": rate, "num_speakers": len(speakers)}}
    write_text(output.path("config.yaml"), yaml.safe_dump(settings, allow_unicode=True))


def _rate(corpus: LoadedCorpus) -> int:
    """The corpus's, if the user chose it or a checkpoint has it."""
    if corpus.rate in _RATES or "sampling_rate" in corpus.stored.recipe.chosen:
        return corpus.rate
    rate = min((rate for rate in _RATES if rate > corpus.rate), default=max(_RATES))
    tell(
        f"Resampling from {corpus.rate} to {rate} Hz, for Piper's checkpoints. To choose another rate, prepare "
        "with --sampling-rate."
    )
    return rate


def _phonemizer(corpus: LoadedCorpus) -> JsonRecord:
    """The settings that say how Piper is to read the text."""
    named = corpus.stored.settings["language"]
    if "language" in corpus.columns:
        named = {name for split in corpus.splits for name in corpus.values("language", split)}
    languages = set(filter(None, map(language_code, named)))
    if len(languages) > 1:
        raise HfspeechError(
            f"A Piper voice reads one language, and the corpus has {', '.join(sorted(languages))}. Prepare a corpus "
            "for each, from its own inputs or with --where."
        )
    if getattr(corpus.tokenizer, "g2p", None) == "pinyin":
        return {"phoneme_type": "pinyin", "espeak_voice": "cmn"}  # its trainer wants a voice, even one that it ignores
    espeak, language = corpus.espeak, next(iter(languages), None)
    # Version 0.1.0 did not say which language its voice is for, and took en-us for any.
    if espeak and language in (None, espeak.speaks or ("en" if espeak.lang == "en-us" else language)):
        return {"espeak_voice": espeak.lang}
    if language is None or (voice := usual_voice(language)) in ("", "cmn"):
        raise HfspeechError(
            "Piper needs an espeak voice, and the corpus names no language that has one. Prepare it with --unit espeak "
            "and --language or --voice, or for Mandarin with --g2p pinyin."
        )
    return {"espeak_voice": voice}


def _write_table(tokenizer: EspeakTokenizer, output: Output) -> JsonRecord:
    """Write the symbols' ids, and return the settings that have Piper use them."""
    ids = {symbol: [index] for symbol, index in tokenizer.get_vocab().items()} | tokenizer.aliases
    write_json(output.path("phonemes.json"), ids)
    return {"phonemes_path": output.final_path("phonemes.json"), "num_symbols": max(_USUAL_SYMBOLS, len(tokenizer))}


def _lines(corpus: LoadedCorpus, output: Output, split: str, rate: int, *, with_speaker: bool) -> Iterator[list[str]]:
    in_small_letters = uncapitalised(corpus.espeak and corpus.espeak.speaks)
    for row in corpus.stored_rows(split):
        assert row.samples is not None and row.text is not None
        file = f"wav/{row.stem}.wav"  # Piper looks beside the table
        samples = waveform.resample(waveform.to_float(row.samples), corpus.rate, rate)
        output.path(file).write_bytes(waveform.encode(samples, rate, "WAV"))
        text = " ".join(row.text.replace("\0", " ").splitlines())  # its espeak raises on a NUL
        text = in_small_letters(_AFTER_THE_END.sub("", text))  # a corpus may have kept its capitals
        yield [file, row.speaker or UNKNOWN_SPEAKER, text] if with_speaker else [file, text]
