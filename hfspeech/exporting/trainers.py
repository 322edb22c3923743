"""The voice trainers that take WAV files and a list of them: each one's layout, rate and limits, from its loader."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

LINE_BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # all at which some reader ends a line


@dataclass(frozen=True)
class Layout:
    # The trainer's name for each field, and what it holds: `stem`, `name` (beside the list), `path` (from the folder),
    # `absolute_path`, `text`, `speaker`, `language` or `reference` (one clip's path, for all rows).
    fields: Mapping[str, str]
    # `bare` has `|` between fields, and no header or quoting. `quoted` is CSV with `|` and a header. `inferred` is
    # plain CSV whose reader guesses each column's type.
    syntax: Literal["bare", "quoted", "inferred", "json"]
    training_list: str
    held_out_list: str  # with {split}
    validation_list: str | None = None  # that it scores on while it trains
    folder_for_each_split: bool = False  # with that split's list in it; otherwise all clips are in wavs/


@dataclass(frozen=True)
class Trainer:
    title: str
    layout: Layout
    rate: int | None = None  # None keeps the corpus's
    min_seconds: float = 0
    max_seconds: float = math.inf
    max_characters: float = math.inf
    max_characters_in: Mapping[str, int] = field(default_factory=dict)  # the languages for which it is less
    bad_characters: str = ""  # that cost a text its row
    languages: tuple[str, ...] = ()  # empty for any
    rejects_silence: bool = False
    is_for_one_voice: bool = False
    needs_numbers_in_words: bool = False  # the others write them out, or read them as a language model does

    def takes(self, content: str) -> bool:
        return content in self.layout.fields.values()


TRAINERS = {
    "ljspeech": Trainer(
        "LJ Speech's layout",
        Layout({"id": "stem", "text": "text", "spoken": "text"}, "bare", "metadata.csv", "metadata_{split}.csv"),
        bad_characters=f"|{LINE_BREAKS}",
        needs_numbers_in_words=True,
        is_for_one_voice=True,
    ),
    "audiofolder": Trainer(
        "audiofolder",
        Layout(
            {"file_name": "name", "text": "text", "speaker": "speaker"},
            "inferred",
            "train/metadata.csv",
            "{split}/metadata.csv",
            folder_for_each_split=True,
        ),
    ),
    "xtts": Trainer(
        "XTTS",
        Layout(
            {"audio_file": "path", "text": "text", "speaker_name": "speaker"},
            "quoted",
            "metadata_train.csv",
            "metadata_{split}.csv",
            validation_list="metadata_eval.csv",
        ),
        rate=22050,
        min_seconds=0.5,
        max_seconds=11.6,
        # Its limit is 200 tokens. A Latin letter makes less than one; the others are its tokenizer's own figures.
        max_characters=200,
        max_characters_in={"ar": 166, "hi": 150, "ja": 71, "ko": 95, "ru": 182, "zh": 82},
        bad_characters="|*+<>[\\]^`{}~♪",  # it skips a row with a symbol that it has no token for
        languages=(
            *("ar", "cs", "de", "en", "es", "fr", "hi", "hu", "it"),
            *("ja", "ko", "nl", "pl", "pt", "ru", "tr", "zh"),
        ),
    ),
    "f5": Trainer(
        "F5-TTS",
        Layout({"audio_file": "absolute_path", "text": "text"}, "quoted", "metadata.csv", "metadata_{split}.csv"),
        rate=24000,
        min_seconds=0.3,
        max_seconds=30,
        needs_numbers_in_words=True,
    ),
    "gpt-sovits": Trainer(
        "GPT-SoVITS",
        Layout(
            {"path": "absolute_path", "speaker": "speaker", "language": "language", "text": "text"},
            "bare",
            "train.list",
            "{split}.list",
        ),
        rate=32000,
        # Its sampler's buckets span 33 to 1,000 frames of 20 ms in versions 3 and 4, and up to 1,900 before.
        min_seconds=0.66,
        max_seconds=20,
        bad_characters=f"|\t{LINE_BREAKS}",  # it passes the text on in a table with tabs
        languages=("en", "ja", "ko", "yue", "zh"),
        rejects_silence=True,  # it divides by the peak
    ),
    "qwen3-tts": Trainer(
        "Qwen3-TTS",
        Layout(
            {"audio": "absolute_path", "text": "text", "ref_audio": "reference"}, "json", "train.jsonl", "{split}.jsonl"
        ),
        rate=24000,
        is_for_one_voice=True,
    ),
}
