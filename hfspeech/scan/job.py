"""The scan's list of stages, built from the recipe."""

import functools
import pickle
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import tokenizers

from hfspeech import collector, columns
from hfspeech.audio.decode import Clip
from hfspeech.columns import Column
from hfspeech.features.cmvn import cmvn_of
from hfspeech.features.front_end import FrontEnd
from hfspeech.manifests.rows import carried_name
from hfspeech.plan.planner import Plan
from hfspeech.plan.sharding import Shard
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.for_model import fit_to_rows
from hfspeech.scan.learning import learn_tokenizer
from hfspeech.scan.transcripts import vet_transcripts
from hfspeech.stages.added import AddedColumn, with_conditioning
from hfspeech.stages.alignment import Align
from hfspeech.stages.audio import PRINTS, Decode, Identify, KeepAudio, Measure
from hfspeech.stages.batch import Batch, Stage, Store
from hfspeech.stages.features import Features, LoadFeatures
from hfspeech.stages.labels import Label
from hfspeech.stages.quality import QUALITY_KINDS, MeasureQuality
from hfspeech.text.encoding import Tokenizer, copy_to_verify


def stages(recipe: Recipe, tokenizer: Tokenizer | None, added: list[AddedColumn], *, stores: bool) -> list[Stage]:
    """What is done to every row, in order. Without `stores`, the outputs that only a corpus needs are left out."""
    front_end = recipe.front_end
    spares_stored = front_end.reads_stored_features and not recipe.keep_audio
    decode = Decode(spares_stored, prefers_audio=front_end.reads_audio, shows_local_paths=not stores)
    outputs: list[Stage] = [LoadFeatures(front_end)]
    if stores and front_end.has_features:
        outputs.append(Features(front_end))
    if stores and recipe.keep_audio:
        outputs.append(KeepAudio(front_end))
    if recipe.aligned:
        outputs.append(Align(front_end))
    outputs += recipe.model.stages
    if stores and recipe.stores_language:
        outputs.append(Store(columns.ROW_LANGUAGE, columns.LANGUAGE))
    if stores and recipe.rows.names_corpus:
        outputs.append(Store(columns.ROW_CORPUS, columns.CORPUS))
    label = [] if tokenizer is None else [Label(tokenizer)]
    judges_sound = not stores or QUALITY_KINDS.intersection(recipe.drop)
    quality = [MeasureQuality(front_end.trim_silence)] if judges_sound else []
    return [
        decode,
        Measure(),
        Identify(),
        *quality,
        *with_conditioning(added if stores else [], front_end, outputs),
        *label,
    ]


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its shard."""

    folder: Path
    front_end: FrontEnd
    tokenizer: Tokenizer | None
    added: list[AddedColumn]
    stages: list[Stage]
    filters: list[Stage]  # follow the stages, on training rows
    columns: list[Column]  # to be stored
    renamed: dict[str, str]  # the user's columns that give way to one of ours
    breakdowns: dict[str, str]  # what the hours are counted by, and the column that holds it
    by_speaker: bool  # whether the features are summed for each speaker
    portable_tokenizer: tokenizers.Tokenizer | None  # to be compared with ours on every text
    # Writes a shard's rows for good. It is None if they have to wait, as scratch, for the corpus's statistics.
    writer: Callable[["Job", Shard, Iterable[pa.Table]], None] | None = None

    def file(self, shard: Shard, kind: str) -> Path:
        return self.folder / f"{shard.path.name}.{kind}"

    def leave_to_forks(self) -> None:
        """Workers that fork from now on inherit this job, and so need not unpickle it."""
        _INHERITED[self._packed] = self

    def __reduce__(self) -> tuple[Callable[[bytes], "Job"], tuple[bytes]]:
        """A large vocabulary is slow to pickle, so that is done once, and undone at most once in each worker."""
        return _unpack, (self._packed,)

    @functools.cached_property
    def _packed(self) -> bytes:
        return pickle.dumps({field.name: getattr(self, field.name) for field in fields(self)})


_INHERITED = weakref.WeakValueDictionary[bytes, Job]()


@functools.lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Job:
    if packed in _INHERITED:
        return _INHERITED[packed]
    with collector.loading():
        return Job(**pickle.loads(packed))


def make_job(recipe: Recipe, plan: Plan, folder: Path, *, stores: bool) -> Job:
    """Learn what the text can teach, and list the stages and the columns."""
    recipe = replace(recipe, stores_language=recipe.stores_language and plan.has_language)
    recipe = fit_to_rows(recipe, plan)
    vet_transcripts(recipe, plan)
    tokenizer = learn_tokenizer(recipe.tokenizer, plan)
    added = [replace(stage, learned=stage.learn(plan.rows())) for stage in recipe.added]
    listed = stages(recipe, tokenizer, added, stores=stores)

    ours = [columns.ID, columns.SPEAKER, *(column for stage in listed for column in stage.adds)]
    if tokenizer is not None:
        ours.append(columns.TEXT)
    by_name = {column.name: column for column in ours}
    stored = [by_name.pop(column.name) for column in columns.STANDARD if column.name in by_name]
    stored += by_name.values()
    kept = list(dict.fromkeys(map(carried_name, recipe.rows.keep_columns)))
    renamed = {name: f"manifest_{name}" for name in kept if name in by_name}
    stored += [Column(renamed.get(name, name), plan.schema.field(name).type, "From the manifest.") for name in kept]
    breakdowns = {"corpus": columns.ROW_CORPUS} if recipe.rows.names_corpus else {}
    if recipe.stores_language:
        breakdowns["language"] = columns.ROW_LANGUAGE
    return Job(
        folder=folder,
        front_end=recipe.front_end,
        tokenizer=tokenizer,
        added=added,
        stages=listed,
        filters=recipe.filters,
        columns=stored if stores else [],
        renamed=renamed,
        breakdowns=breakdowns,
        by_speaker=recipe.cmvn == "speaker",
        portable_tokenizer=copy_to_verify(tokenizer) if stores else None,
    )


@collector.loading()
def load_kernels(front_end: FrontEnd, *, stores: bool, compares: bool = True) -> None:
    """Compile or load them once, before the workers fork, and not in each of them. `compares` looks for leaks."""
    from hfspeech.features import audio_prints

    silence = np.zeros(front_end.sampling_rate, np.float32)
    Measure()(Batch(pa.table({"duration": [1.0]}), clips=[Clip(silence, front_end.sampling_rate, 1)]))
    prints = pa.chunked_array([[audio_prints.audio_print(silence, front_end.sampling_rate)]], PRINTS)
    if compares:
        audio_prints.find_copies(prints, audio_prints.index_prints(prints))
    if not stores:
        MeasureQuality.load_kernels()
    if stores and front_end.has_features:
        features = front_end.spectrogram.compute(silence)
        cmvn_of(features).apply(features)
