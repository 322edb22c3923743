"""A corpus on disk: its files, and the one reader of them."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from hfspeech import tables
from hfspeech.errors import HfspeechError, warn
from hfspeech.features import codec
from hfspeech.features.spectrogram import PRESETS
from hfspeech.files import PathLike, read_json
from hfspeech.manifests.rows import carried_name
from hfspeech.models.checkpoint import CHAT_TEMPLATE, SAVED_CONFIG, SAVED_GENERATION
from hfspeech.models.family import our_processor_config
from hfspeech.options import OPTIONS, Values
from hfspeech.splits import Role, split_name
from hfspeech.stored import upgrades
from hfspeech.stored.recipe_file import RecipeFile
from hfspeech.stored.sides import Sides
from hfspeech.text.normalize import NONE, Rule
from hfspeech.version import CORPUS_FORMAT, check_format_version

Summary = dict[str, Any]

GENERATOR = "hfspeech"
CARD, SUMMARY, RECIPE, EXCLUDED = "README.md", "summary.json", "recipe.yaml", "exclude.txt"
CORRECTIONS = "saved-corrections.jsonl"  # not the name that a user would give theirs, which we must never replace
JOURNAL = ".hfspeech-push.json"  # in a dataset repo, until a push of several commits has made its last
ONLY_IN_THE_RECIPE = ("where", "exclude", "corrections", "inputs")  # the summary's `settings` have every other option
# They only read or select rows, or go on the card, so a person may change them in the recipe.
EDITABLE = (*ONLY_IN_THE_RECIPE, "drop", "max_hours", "max_per_speaker", "license", "language", "format", "columns")
PROCESSOR_FILES = (
    *("vocab.txt", "tones.txt", "spm.model", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "normalizer.json", "cmvn.json", "speaker_cmvn.json", "processor_config.json"),
    *(SAVED_CONFIG, SAVED_GENERATION, CHAT_TEMPLATE, "spm_char.model", "sentencepiece.bpe.model", "spiece.model"),
    *codec.COPIES,
)
OTHER_FILES = (
    "recipe.yaml",
    "rejects.jsonl",
    "exclude.txt",
    "report.html",
    "durations.png",
    "sides.arrow",
    CORRECTIONS,
)

# Without a card, load_dataset takes any lone shard or text file for a corpus. This one sends it nowhere.
UNFINISHED_CARD = """---
configs:
- config_name: default
  data_files: .work/unfinished
---
hfspeech was stopped while publishing this corpus. Run the same command again to finish it.
"""

# A shard's index has a row for each of its rows: what was measured of the source audio, which the corpus need not hold.
INDEX = pa.schema(
    {
        **dict.fromkeys(("level", "clipped", "speed", "stated", "in_turn", "short_of_level"), pa.float32()),
        **dict.fromkeys(("audio_hash", "rate", "channels", "recording", "clip", "input"), pa.int64()),
        "transcribed_by": pa.string(),
        "corrected": pa.bool_(),
        "print": pa.list_(pa.uint32()),
    }
)


@dataclass(frozen=True)
class Shard:
    split: str
    index: int  # within its split
    path: Path  # its rows, numbered by ROW, in batches
    rows: int
    role: Role
    carved: bool = False  # its rows were training rows until this run held them out
    stored_in: Path | None = None  # the corpus that has its rows already

    @property
    def name(self) -> str:
        """In its corpus."""
        return f"data/{self.split}/{self.index:05d}.parquet"

    @property
    def index_name(self) -> str:
        return f"index/{self.split}/{self.index:05d}.arrow"

    @property
    def filtered(self) -> bool:
        """Whether the bounds act on it."""
        return self.role is Role.TRAINING and not self.stored_in

    @property
    def droppable(self) -> bool:
        return self.filtered or self.carved


class InputRecord(TypedDict, total=False):
    """What a summary remembers of an input, so that a later run knows it."""

    name: str | None
    prefix: str | None  # what its ids and speakers were put under
    speaker_prefix: str  # what its speakers alone were put under; empty if they keep their names beside a `prefix`
    name_key: int  # a hash of its name, given or not
    numbering: list[int]  # if its speakers are only counted: hashes of its name and of its folder's
    appended: bool


@dataclass(frozen=True)
class StoredCorpus:
    """A corpus in today's format, whichever version wrote it. A folder without one gives an empty corpus."""

    folder: Path
    as_written: Summary  # its summary.json

    @classmethod
    def find(cls, folder: Path) -> "StoredCorpus":
        """Whatever is there, even if it has lost files."""
        summary = None if is_being_published(folder) else read_ours(folder / SUMMARY)
        if summary:
            check_format_version(summary.get("format_version"), CORPUS_FORMAT, f"The corpus {folder}")
            needed = {"build", "columns", "files", "splits"}
            needed |= {"settings"} if summary["format_version"] > 1 else set()
            if lacking := sorted(needed - summary.keys()):
                raise HfspeechError(
                    f"{folder / SUMMARY} is damaged: it has no `{lacking[0]}`. Restore it, or delete the corpus."
                )
        return cls(folder, summary or {})

    @classmethod
    def open(cls, folder: PathLike) -> "StoredCorpus":
        """A whole corpus, whose `files` all lie inside it."""
        corpus = cls.find(Path(folder))
        if not corpus and any(corpus.folder.glob(".work/run-*")):
            raise HfspeechError(f"{folder} is unfinished. Run the same `hfspeech prepare` command again first.")
        if not corpus:
            raise HfspeechError(f"{folder} is not a corpus: it has no summary.json from `hfspeech prepare`.")
        if (read_ours(corpus.folder / JOURNAL) or {}).get("breaks") == corpus.as_written["build"]:
            raise HfspeechError(
                f"{folder} was downloaded during a push, and holds shards of two corpora. Download it to a new folder "
                "once that push has been finished."
            )
        if lacking := corpus.lacking_files():
            raise HfspeechError(f"{folder} is unfinished: it lacks {lacking[0]}. Run `hfspeech prepare` again.")
        return corpus

    def __bool__(self) -> bool:
        return bool(self.as_written)

    def lacking_files(self) -> list[str]:
        return [name for name in self.as_written["files"] if not (lies_inside(name) and (self.folder / name).is_file())]

    @property
    def _is_outdated(self) -> bool:
        return self.as_written.get("format_version") == 1

    @cached_property
    def summary(self) -> Summary:
        if not self:
            return {"splits": {}, "columns": [], "inputs": [], "files": [], "settings": {}}
        return upgrades.summary(self.as_written, self.recipe) if self._is_outdated else self.as_written

    @cached_property
    def recipe(self) -> RecipeFile:
        """Empty if it was lost, so that the corpus can still be replaced."""
        return RecipeFile.read(self.folder / RECIPE) if self and (self.folder / RECIPE).exists() else RecipeFile()

    @cached_property
    def settings(self) -> Values:
        """The value of every option: as it was in force or, if it may be edited, as the recipe has it now."""
        settings = {name: self.summary["settings"].get(name, option.default) for name, option in OPTIONS.items()}
        editable = EDITABLE if self.recipe.is_a_corpus_own else ()
        return settings | {name: self.recipe.chosen.get(name, OPTIONS[name].default) for name in editable}

    def require_true_recipe(self) -> None:
        """New rows must be made as the old ones were, and the recipe that is pushed must say how."""
        path = self.folder / RECIPE
        if not self.recipe.is_a_corpus_own:
            raise HfspeechError(f"{path} has no `format_version`, so it is not the one that was saved. Restore it.")
        for name, value in (self.recipe.implied | self.recipe.chosen).items():
            if value != self.settings[name]:
                raise HfspeechError(
                    f"{path} has `{name}: {value}`, but the corpus was built with {self.settings[name]}. Undo that "
                    "edit, or build the corpus again with --config and --overwrite."
                )

    @property
    def how_to_rebuild(self) -> str:
        """For a message. The recipe brings the splits and the rules, which a bare --overwrite would not."""
        return f"from all its inputs, with --config {self.folder / RECIPE} --overwrite"

    @property
    def without_its_inputs(self) -> str:
        """For a message: what is left to someone who would change rows, but lacks what another person appended."""
        if self.has_column("audio"):
            return f"If you lack some inputs, give {self.folder} itself as the input, with that recipe and a new --out."
        return "If you lack some inputs, you can only drop rows, with --append: it was built without --keep-audio."

    def warn_of_old_faults(self) -> None:
        if faults := upgrades.old_faults(self):
            warn(f"hfspeech 0.1.0 made this corpus, so {', and '.join(faults)}. Build it again with --overwrite.")

    @property
    def text_rules(self) -> list[Rule]:
        """All that its rows went through. Version 0.1.0 saved them there as for one language, but added none."""
        if NONE in self.settings["normalize"]:
            return [rule for rule in self.settings["normalize"] if rule != NONE]
        return our_processor_config(self.folder).get("text_rules", [])

    @cached_property
    def extractor_settings(self) -> dict[str, Any]:
        return our_processor_config(self.folder)["feature_extractor"]

    @property
    def splits(self) -> dict[str, dict[str, Any]]:
        """Each one's figures."""
        return self.summary["splits"]

    @cached_property
    def roles(self) -> dict[str, Role]:
        return {name: Role(split["role"]) for name, split in self.splits.items()}

    @property
    def carved(self) -> list[str]:
        return [name for name in map(split_name, self.settings["split"]) if name in self.splits]

    @property
    def inputs(self) -> list[InputRecord]:
        return self.summary["inputs"]

    @property
    def prefixes(self) -> list[str]:
        """That its inputs' ids are under."""
        return list(dict.fromkeys(prefix for record in self.inputs if (prefix := record["prefix"])))

    @property
    def kept_columns(self) -> dict[str, str]:
        """The user's own, each with the name that it is stored under. One may have given way to one of ours."""
        names = list(map(carried_name, self.settings["keep_columns"]))
        others = set(self.summary["columns"]).difference(names)
        return {name: f"manifest_{name}" if f"manifest_{name}" in others else name for name in names}

    def has_column(self, name: str) -> bool:
        """One of ours."""
        return name in self.summary["columns"] and name not in self.kept_columns.values()

    @cached_property
    def shards(self) -> list[Shard]:
        paths = [self.folder / name for name in self.summary["files"] if name.endswith(".parquet")]
        splits = [path.parent.name for path in paths]
        return [
            Shard(split, int(path.stem), path, count_rows(path), self.roles[split], stored_in=self.folder)
            for split, path in zip(splits, paths, strict=True)
        ]

    def read(self, shard: Shard, names: Sequence[str]) -> pa.Table:
        """Those of these columns that it has."""
        with reading(self.folder / shard.name) as file:
            wanted = [name for name in names if name in file.schema_arrow.names]
            return file.read(wanted, use_threads=False)  # a thread pool would not survive the workers' fork

    def row_groups(self, split: str, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A split's rows, a few at a time."""
        for shard in (shard for shard in self.shards if shard.split == split):
            with reading(shard.path) as file:
                wanted = names and [name for name in names if name in file.schema_arrow.names]
                yield from (file.read_row_group(group, wanted) for group in range(file.num_row_groups))

    @cached_property
    def rejects(self) -> list[tables.Reject]:
        """Empty for a copy from the Hub, which has only their counts."""
        if not self or not (self.folder / "rejects.jsonl").exists():
            return []
        with (self.folder / "rejects.jsonl").open(encoding="utf-8", newline="\n") as lines:
            return list(map(json.loads, lines))

    @cached_property
    def sides(self) -> Sides | None:
        """Also beside a recipe that was copied out of its corpus."""
        if self is NO_CORPUS:
            return None
        return upgrades.sides(self) if self._is_outdated else Sides.load(self.folder)

    @property
    def unlisted_exclusions(self) -> list[str]:
        """The ids that stay out as if an append had added them to its list."""
        return upgrades.unlisted_exclusions(self) if self._is_outdated else []

    @cached_property
    def unindexed_figures(self) -> dict[str, dict[str, Counter[str]]]:
        """By split, what only the summary knows of the source audio."""
        return upgrades.unindexed_figures(self, read_index)


NO_CORPUS = StoredCorpus(Path(), {})


def read_ours(path: Path) -> dict[str, Any] | None:
    """A JSON file that hfspeech wrote. None if it is absent or someone else's."""
    with contextlib.suppress(HfspeechError):
        content = read_json(path)
        return content if isinstance(content, dict) and content.get("generator") == GENERATOR else None
    return None


def builds(summary: Summary) -> list[str]:
    """The corpus's `build`, after those of the corpora that it grew from or replaced."""
    return [*summary.get("lineage", ()), summary["build"]]


def is_for_synthesis(summary: Summary, settings: Values) -> bool:
    by_text = "phone_ids" in summary["columns"] or settings["unit"] == "text"
    return by_text or settings["features"] in PRESETS or bool(settings["codec"])


def is_being_published(folder: Path) -> bool:
    return (folder / CARD).is_file() and b"data_files: .work/unfinished" in (folder / CARD).read_bytes()


def lies_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def read_index(shard: Shard) -> pa.Table:
    """All null for a shard from before there were indexes."""
    assert shard.stored_in is not None
    path = shard.stored_in / shard.index_name
    if not path.exists():
        return pa.Table.from_arrays([pa.nulls(shard.rows, kind) for kind in INDEX.types], schema=INDEX)
    try:
        index = tables.load(path)
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(path, error) from None
    if len(index) != shard.rows:
        raise _unreadable(path, f"it has {len(index)} rows, and its shard {shard.rows}")
    return tables.conform(index, INDEX)


def save_index(path: Path, rows: pa.Table) -> None:
    """Built anew from the values, since what lies under a null or past a slice would differ from run to run."""
    columns = {
        name: pa.array(rows[name].to_pylist(), INDEX.field(name).type) for name in INDEX.names if name != "print"
    }
    prints = [each.values.to_numpy() if each.is_valid else None for each in rows["print"]]
    tables.save(path, pa.table(columns | {"print": pa.array(prints, INDEX.field("print").type)}))


def count_rows(path: Path) -> int:
    with reading(path) as file:
        return int(file.metadata.num_rows)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, cause: object) -> HfspeechError:
    return HfspeechError(
        f"{path} is damaged ({cause}). Fetch the corpus again, or run `hfspeech prepare` with --overwrite."
    )
