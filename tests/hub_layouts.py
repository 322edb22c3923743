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

CLIPS = sorted(read_jsonl(SAMPLE / "train.jsonl"), key=lambda row: row["duration"])[:4]
TEXTS = [clip["text"] for clip in CLIPS]
STANDARD = ("train", "validation", "test")
GENDER = ["male", "female", "other"]


def audio_bytes(n):
    return (SAMPLE / CLIPS[n]["audio_filepath"]).read_bytes()


@dataclass
class Layout:
    """`row(n, name)` gives the fields, apart from its audio, of a split's row `n`, whose file is `name`.wav."""

    config: str
    row: Callable
    splits: tuple = STANDARD
    labels: dict = field(default_factory=dict)
    audio: str = "audio"
    # What reading should give. Without `id`, rows are named after their place.
    id: Callable | None = lambda name: name
    speakers: list = field(default_factory=lambda: [None] * 4)
    texts: list = field(default_factory=lambda: TEXTS)
    language: str | None = None

    def table(self, split):
        rows = [
            self.row(n, f"{split}{n}") | {self.audio: {"bytes": audio_bytes(n), "path": f"{split}{n}.wav"}}
            for n in range(4)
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
        for n in range(4):
            members[f"train{n}.json"] = json.dumps(self.row(n, f"train{n}"))
            members[f"train{n}.wav"] = audio_bytes(n)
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
    def row(n, name):
        said = {"text": f" {TEXTS[n]}", "speaker": f"S{n // 2}", "language": "en", "duration": CLIPS[n]["duration"]}
        return {key: f"EN_{name}", "wav": f"EN/mp3/{name}.mp3", "dnsmos": 3.2} | said

    return row


TWO_SPEAKERS = ["0", "0", "1", "1"]
# fmt: off
LAYOUTS = {
    "fleurs": Layout("de_de", lambda n, name: {
        "id": n // 2, "num_samples": 9, "path": f"/cache/{name}.wav", "transcription": TEXTS[n],
        "raw_transcription": "Raw.", "gender": 1, "lang_id": 1, "language": "German", "lang_group_id": 0,
    }, labels={"gender": GENDER, "lang_id": ["da_dk", "de_de"], "lang_group_id": ["western_european_we"]},
        language="de"),
    "common_voice": Layout("pt", lambda n, name: {
        "client_id": str(n // 2), "path": f"pt_train_0/{name}.mp3", "sentence": TEXTS[n], "up_votes": 2,
        "down_votes": 0, "age": "", "gender": "", "accents": "", "variant": "", "locale": "pt-BR", "segment": "",
    }, (*STANDARD, "validated", "invalidated", "other"), id=None, speakers=TWO_SPEAKERS, language="pt"),
    "mls": Layout("german", lambda n, name: {
        "original_path": "http://archive.example/book.mp3", **times(n), "transcript": TEXTS[n], "audio_duration": 0.5,
        "speaker_id": str(n // 2), "chapter_id": "7", "file": f"{name}.opus", "id": name,
    }, ("train", "dev", "test", "9_hours", "1_hours"), speakers=TWO_SPEAKERS, language="de"),
    "librispeech": Layout("clean", lambda n, name: {
        "file": f"/stale/{name}.flac", "text": TEXTS[n], "speaker_id": n // 2, "chapter_id": 7, "id": name,
    }, ("train.100", "train.360", "validation", "test"), speakers=TWO_SPEAKERS),
    "gigaspeech": Layout("xs", lambda n, name: {
        "segment_id": name, "speaker": "N/A", "text": TEXTS[n], **times(n), "audio_id": "POD1", "title": "A talk",
        "url": "", "source": 1, "category": 0, "original_full_path": "audio/POD1.opus",
    }, labels={"source": ["audiobook", "podcast"], "category": ["Arts"]}, id=None),
    "peoples_speech": Layout("clean_sa", lambda n, name: {
        "id": f"talk/{name}.flac", "duration_ms": 1500, "text": TEXTS[n],
    }, id=lambda name: f"talk/{name}.flac"),
    "voxpopuli": Layout("multilang", lambda n, name: {
        "audio_id": f"2019-{name}_09:00:01", "language": 1, "raw_text": "Raw.", "normalized_text": [*TEXTS[:3], ""][n],
        "gender": "male", "speaker_id": ["None", "7"][n // 2], "is_gold_transcript": True, "accent": "None",
    }, labels={"language": ["en", "fr"]}, id=None, speakers=[None, None, "7", "7"], texts=[*TEXTS[:3], ""],
        language="fr"),
    "ami": Layout("sdm", lambda n, name: {
        "meeting_id": "EN2001a", "audio_id": name, "text": TEXTS[n], **times(n), "microphone_id": "H00",
        "speaker_id": str(n // 2),
    }, id=None, speakers=TWO_SPEAKERS),
    "tedlium": Layout("release3", lambda n, name: {
        "text": [*TEXTS[:3], "ignore_time_segment_in_scoring"][n], "speaker_id": [*"aaa", "inter_segment_gap"][n],
        "gender": n % 2 - 1, "file": "talk.sph", "id": name,
    }, labels={"gender": ["unknown", "female", "male"]}, speakers=[*"aaa", None], texts=[*TEXTS[:3], ""]),
    "libritts_r": Layout("clean", lambda n, name: {
        "text_normalized": TEXTS[n], "text_original": "Raw.", "speaker_id": str(n // 2), "path": f"/stale/{name}.wav",
        "chapter_id": "7", "id": name,
    }, ("dev.clean", "test.clean", "train.clean.100"), speakers=TWO_SPEAKERS),
    "lj_speech": Layout("main", lambda n, name: {
        "id": name, "file": f"/stale/{name}.wav", "text": TEXTS[n], "normalized_text": "Normalised.",
    }, ("train",)),
    "vctk": Layout("main", lambda n, name: {
        "speaker_id": "p225", "file": f"/stale/{name}_mic{n % 2 + 1}.flac", "text": TEXTS[n], "text_id": f"00{n // 2}",
        "age": "23", "gender": "F", "accent": "English", "region": "Southern England", "comment": "",
    }, ("train",), id=None, speakers=["p225"] * 4),
    "minds14": Layout("all", lambda n, name: {
        "path": f"nl-NL~{n}/response.wav", "transcription": TEXTS[n], "english_transcription": "Translated.",
        "intent_class": 0, "lang_id": 1,
    }, ("train",), {"intent_class": ["abroad"], "lang_id": ["en-AU", "nl-NL"]}, id=None, language="nl"),
    "emilia": Emilia("default", emilia("id"), ("train",), id=lambda name: f"EN_{name}",
        speakers=["S0", "S0", "S1", "S1"], language="en"),
    "emilia_yodas": Emilia("default", emilia("_id"), ("train",), id=lambda name: f"EN_{name}",
        speakers=["S0", "S0", "S1", "S1"], language="en"),
    "yodas": Layout("ru000", lambda n, name: {
        "id": str(n // 2), "utt_id": f"a-b-{name}-00000050-00000100", "text": TEXTS[n],
    }, ("train",), id=lambda name: f"a-b-{name}-00000050-00000100", language="ru"),
    "waxal": Layout("lug_asr", lambda n, name: {
        "id": name, "speaker_id": str(n // 2), "transcription": TEXTS[n], "language": "lug", "gender": "",
    }, (*STANDARD, "unlabeled"), speakers=TWO_SPEAKERS, language="lg"),
    "indicvoices": Layout("tamil", lambda n, name: {
        "text": TEXTS[n], "duration": CLIPS[n]["duration"], "speaker_id": str(n // 2),
    }, ("train", "valid"), audio="audio_filepath", id=None, speakers=TWO_SPEAKERS, language="ta"),
    "esb": Layout("common_voice", lambda n, name: {
        "dataset": "common_voice", "text": TEXTS[n], "id": f"client{n // 3}", "audio_length_s": 1.5,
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
