"""The Hub's well-known speech datasets in miniature: their columns, types, splits and quirks, on the sample's clips."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from reading import tar_bytes
from support import SAMPLE, read_jsonl

# Twenty different sentences: four for each of up to five splits.
CLIPS = sorted(read_jsonl(SAMPLE / "train.jsonl"), key=lambda row: row["duration"])
TEXTS = [clip["text"] for clip in CLIPS]
STANDARD = ("train", "validation", "test")
GENDER = ["male", "female", "other"]


def audio_bytes(n):
    return (SAMPLE / CLIPS[n]["audio_filepath"]).read_bytes()


@dataclass
class Layout:
    """`row(n, name, clip)` gives the fields, apart from its audio, of a split's row `n`, whose file is `name`.wav."""

    config: str
    row: Callable
    splits: tuple = STANDARD
    labels: dict = field(default_factory=dict)
    audio: str = "audio"
    drawn_from: dict = field(default_factory=dict)  # the splits whose rows are those of others, taken in turn
    # What reading should give.
    id: Callable = lambda name: name
    speakers: list = field(default_factory=lambda: [None] * 4)
    transcribed: int = 4  # of each split's rows
    language: str | None = None

    def clips(self, split):
        """The name of each row's file, and its place among `CLIPS`. No two splits share one, but for `drawn_from`."""
        own = [name for name in self.splits if name not in self.drawn_from]
        homes = (self.drawn_from.get(split, [split]) * 4)[:4]
        return [(f"{home}_{'abcd'[n]}", 4 * own.index(home) + n) for n, home in enumerate(homes)]

    def texts(self, split):
        return [TEXTS[clip] if n < self.transcribed else "" for n, (_, clip) in enumerate(self.clips(split))]

    def table(self, split):
        rows = [
            self.row(n, name, CLIPS[clip]) | {self.audio: {"bytes": audio_bytes(clip), "path": f"{name}.wav"}}
            for n, (name, clip) in enumerate(self.clips(split))
        ]
        table = pa.Table.from_pylist(rows)
        features = datasets.Features.from_arrow_schema(table.schema)
        features[self.audio] = datasets.Audio()
        features.update({name: datasets.ClassLabel(names=names) for name, names in self.labels.items()})
        return table.replace_schema_metadata(features.arrow_schema.metadata)

    def files(self):
        """Each split is two shards."""
        files = {}
        for split in self.splits:
            for shard in range(2):
                buffer = io.BytesIO()
                pq.write_table(self.table(split).slice(2 * shard, 2), buffer, row_group_size=1)
                files[f"{self.config}/{split}-0000{shard}-of-00002.parquet"] = buffer.getvalue()
        return files | card(self.config, {split: f"{self.config}/{split}-*" for split in self.splits})


class Emilia(Layout):
    def files(self):
        members = {}
        for n, (name, clip) in enumerate(self.clips("train")):
            members[f"{name}.json"] = json.dumps(self.row(n, name, CLIPS[clip]))
            members[f"{name}.wav"] = audio_bytes(clip)
        return {"EN/EN-B000000.tar": tar_bytes(members)} | card(self.config, {"train": "EN/*.tar"})


def card(config, patterns):
    data_files = [{"split": split, "path": path} for split, path in patterns.items()]
    return {
        "README.md": f"---\n{yaml.dump({'configs': [{'config_name': config, 'data_files': data_files}]})}---\n".encode()
    }


def times(n):
    """In the recording that the clip was cut from."""
    return {"begin_time": 100.0 * n + 0.5, "end_time": 100.0 * n + 1}


def emilia(key):
    def row(n, name, clip):
        said = {"text": f" {clip['text']}", "speaker": f"S{n // 2}", "language": "en", "duration": clip["duration"]}
        return {key: f"EN_{name}", "wav": f"EN/mp3/{name}.mp3", "dnsmos": 3.2} | said

    return row


TWO_SPEAKERS = ["0", "0", "1", "1"]
# fmt: off
LAYOUTS = {
    "fleurs": Layout("de_de", lambda n, name, clip: {
        "id": n // 2, "num_samples": 9, "path": f"/cache/{name}.wav", "transcription": clip["text"],
        "raw_transcription": "Raw.", "gender": 1, "lang_id": 1, "language": "German", "lang_group_id": 0,
    }, labels={"gender": GENDER, "lang_id": ["da_dk", "de_de"], "lang_group_id": ["western_european_we"]},
        language="de"),
    "common_voice": Layout("pt", lambda n, name, clip: {
        "client_id": str(n // 2), "path": f"pt_train_0/{name}.mp3", "sentence": clip["text"], "up_votes": 2,
        "down_votes": 0, "age": "", "gender": "", "accents": "", "variant": "", "locale": "pt-BR", "segment": "",
    }, (*STANDARD, "validated", "invalidated", "other"), drawn_from={"validated": STANDARD}, speakers=TWO_SPEAKERS,
        language="pt"),
    "mls": Layout("german", lambda n, name, clip: {
        "original_path": "http://archive.example/book.mp3", **times(n), "transcript": clip["text"],
        "audio_duration": 0.5, "speaker_id": str(n // 2), "chapter_id": "7", "file": f"{name}.opus", "id": name,
    }, ("train", "dev", "test", "9_hours", "1_hours"), drawn_from={"9_hours": ["train"], "1_hours": ["train"]},
        speakers=TWO_SPEAKERS, language="de"),
    "librispeech": Layout("clean", lambda n, name, clip: {
        "file": f"/stale/{name}.flac", "text": clip["text"], "speaker_id": n // 2, "chapter_id": 7, "id": name,
    }, ("train.100", "train.360", "validation", "test"), speakers=TWO_SPEAKERS),
    "gigaspeech": Layout("xs", lambda n, name, clip: {
        "segment_id": name, "speaker": "N/A", "text": clip["text"], **times(n), "audio_id": "POD1", "title": "A talk",
        "url": "", "source": 1, "category": 0, "original_full_path": "audio/POD1.opus",
    }, labels={"source": ["audiobook", "podcast"], "category": ["Arts"]}),
    "peoples_speech": Layout("clean_sa", lambda n, name, clip: {
        "id": f"talk/{name}.flac", "duration_ms": 1500, "text": clip["text"],
    }, id=lambda name: f"talk/{name}.flac"),
    "voxpopuli": Layout("multilang", lambda n, name, clip: {
        "audio_id": f"2019-{name}_09:00:01", "language": 1, "raw_text": "Raw.", "gender": "male",
        "normalized_text": clip["text"] if n < 3 else "", "speaker_id": ["None", "7"][n // 2],
        "is_gold_transcript": True, "accent": "None",
    }, labels={"language": ["en", "fr"]}, speakers=[None, None, "7", "7"], transcribed=3,
        language="fr"),
    "ami": Layout("sdm", lambda n, name, clip: {
        "meeting_id": "EN2001a", "audio_id": name, "text": clip["text"], **times(n), "microphone_id": "H00",
        "speaker_id": str(n // 2),
    }, speakers=TWO_SPEAKERS),
    "tedlium": Layout("release3", lambda n, name, clip: {
        "text": clip["text"] if n < 3 else "ignore_time_segment_in_scoring",
        "speaker_id": [*"aaa", "inter_segment_gap"][n], "gender": n % 2 - 1, "file": "talk.sph", "id": name,
    }, labels={"gender": ["unknown", "female", "male"]}, speakers=[*"aaa", None], transcribed=3),
    "libritts_r": Layout("clean", lambda n, name, clip: {
        "text_normalized": clip["text"], "text_original": "Raw.", "speaker_id": str(n // 2),
        "path": f"/stale/{name}.wav", "chapter_id": "7", "id": name,
    }, ("dev.clean", "test.clean", "train.clean.100"), speakers=TWO_SPEAKERS),
    "lj_speech": Layout("main", lambda n, name, clip: {
        "id": name, "file": f"/stale/{name}.wav", "text": clip["text"], "normalized_text": "Normalised.",
    }, ("train",)),
    "vctk": Layout("main", lambda n, name, clip: {
        "speaker_id": "p225", "file": f"/stale/{name}_mic{n % 2 + 1}.flac", "text": clip["text"],
        "text_id": f"00{n // 2}", "age": "23", "gender": "F", "accent": "English",
        "region": "Southern England", "comment": "",
    }, ("train",), speakers=["p225"] * 4),
    "minds14": Layout("all", lambda n, name, clip: {
        "path": f"nl-NL~{n}/response.wav", "transcription": clip["text"], "english_transcription": "Translated.",
        "intent_class": 0, "lang_id": 1,
    }, ("train",), {"intent_class": ["abroad"], "lang_id": ["en-AU", "nl-NL"]}, language="nl"),
    "emilia": Emilia("default", emilia("id"), ("train",), id=lambda name: f"EN_{name}",
        speakers=["S0", "S0", "S1", "S1"], language="en"),
    "emilia_yodas": Emilia("default", emilia("_id"), ("train",), id=lambda name: f"EN_{name}",
        speakers=["S0", "S0", "S1", "S1"], language="en"),
    "yodas": Layout("ru000", lambda n, name, clip: {
        "id": str(n // 2), "utt_id": f"a-b-{name}-00000050-00000100", "text": clip["text"],
    }, ("train",), id=lambda name: f"a-b-{name}-00000050-00000100", language="ru"),
    "waxal": Layout("lug_asr", lambda n, name, clip: {
        "id": name, "speaker_id": str(n // 2), "transcription": clip["text"], "language": "lug", "gender": "",
    }, (*STANDARD, "unlabeled"), speakers=TWO_SPEAKERS, language="lg"),
    "indicvoices": Layout("tamil", lambda n, name, clip: {
        "text": clip["text"], "duration": clip["duration"], "speaker_id": str(n // 2),
    }, ("train", "valid"), audio="audio_filepath", speakers=TWO_SPEAKERS, language="ta"),
    "esb": Layout("common_voice", lambda n, name, clip: {
        "dataset": "common_voice", "text": clip["text"], "id": f"client{n // 3}", "audio_length_s": 1.5,
    }, ("test",)),
}
# fmt: on


def spontaneous_rows():
    """Common Voice's Spontaneous Speech, whose one table holds every split."""
    splits = ["test", "train", "", "dev"]
    return [
        {"client_id": f"c{n}", "audio_id": n, "audio_file": f"s{n}.wav", "duration_ms": 1500, "prompt": "Why?"}
        | {"transcription": TEXTS[n], "votes": 1, "language": "Welsh", "split": split}
        for n, split in enumerate(splits)
    ]
