"""What the scan does to every shard, put together from the recipe."""

import functools
import pickle
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tokenizers

from hfspeech import columns, gc_pause
from hfspeech.audio.decode import Clip
from hfspeech.columns import Column
from hfspeech.features.cmvn import cmvn_of
from hfspeech.features.front_end import FrontEnd
from hfspeech.manifests.rows import carried_name
from hfspeech.plan.planner import Plan
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.learning import tokenizer_for, vet_transcripts
from hfspeech.stages.added import AddedColumn
from hfspeech.stages.batch import Stage, Store
from hfspeech.stages.labelling import KnownTokens, Label, RequireText, Respell, needs_known_tokens
from hfspeech.stages.order import stages_for
from hfspeech.stages.waveforms import PRINTS, QUALITY_KINDS, MeasureQuality, measures_and_print
from hfspeech.stored.corpus import Shard
from hfspeech.text.encoding import Tokenizer, copy_to_verify
from hfspeech.text.units import UnitTokenizer


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its shard."""

    folder: Path
    front_end: FrontEnd
    stages: list[Stage]
    filters: list[Stage]  # follow the stages, on training rows
    breakdowns: dict[str, str]  # what the hours are counted by, and the column that holds it
    tokenizer: Tokenizer | None = None
    added: Sequence[AddedColumn] = ()
    columns: Sequence[Column] = ()  # to be stored
    renamed: dict[str, str] = field(default_factory=dict)  # the user's columns that give way to one of ours
    has_text: bool = False  # the rows have transcripts, with or without tokens
    for_synthesis: bool = False
    is_pretrained: bool = False  # the vocabulary is a model's, and none of our units
    by_speaker: bool = False  # whether the features are summed for each speaker
    portable_tokenizer: tokenizers.Tokenizer | None = None  # to be compared with ours on every text
    # Writes a shard's rows for good. It is None if they have to wait, as scratch, for the corpus's statistics.
    writer: Callable[["Job", Shard, Iterable[pa.Table]], None] | None = None

    def file(self, shard: Shard, kind: str) -> Path:
        return self.folder / f"{shard.path.name}.{kind}"

    def leave_to_forks(self) -> None:
        """From now on it goes only to workers that fork after this, which inherit it and are sent just its number."""
        _INHERITED[id(self)] = self

    def __reduce__(self) -> tuple[Callable[[Any], "Job"], tuple[object]]:
        """A large vocabulary is slow to pickle, so that is done at most once, and undone once in each worker."""
        return (_inherited, (id(self),)) if id(self) in _INHERITED else (_unpack, (self._packed,))

    @functools.cached_property
    def _packed(self) -> bytes:
        return pickle.dumps({part.name: getattr(self, part.name) for part in fields(self)})


_INHERITED = weakref.WeakValueDictionary[int, Job]()


def _inherited(number: int) -> Job:
    return _INHERITED[number]


@functools.lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Job:
    with gc_pause.loading():
        return Job(**pickle.loads(packed))


def make_job(recipe: Recipe, plan: Plan, folder: Path, *, stores: bool) -> Job:
    """Learn what the text can teach, and list the stages and the columns. Only `prepare` stores."""
    vet_transcripts(recipe, plan)
    tokenizer = tokenizer_for(recipe, plan)
    added = [replace(stage, learned=stage.learn(plan.rows())) for stage in recipe.added]
    breakdowns = {column.name: working for working, column in recipe.row_columns.items()}
    last: list[Stage] = [Store(*pair) for pair in recipe.row_columns.items() if stores]
    last += [Respell(recipe.respelling)] if recipe.respelling else []
    last += [] if tokenizer is None else [Label(tokenizer, rules=recipe.rows.text_rules), *recipe.limits]
    last += [RequireText()] if recipe.keeps_plain_text else []
    listed = stages_for(
        recipe.front_end,
        shows_local_paths=not stores,
        measures=True,
        judges_sound=not stores or recipe.keeps_plain_text or not QUALITY_KINDS.isdisjoint(recipe.drop),
        computes_features=stores,
        keeps_audio=stores and recipe.keep_audio,
        aligns=recipe.aligned,
        added=added if stores else [],
        last=last,
    )

    ours = [columns.ID, columns.SPEAKER, *(column for stage in listed for column in stage.adds)]
    has_text = tokenizer is not None or recipe.keeps_plain_text
    if has_text:
        ours.append(columns.TEXT)
    by_name = {column.name: column for column in ours}
    stored = [by_name.pop(column.name) for column in columns.STANDARD if column.name in by_name]
    stored += [by_name[column.name] for column in recipe.row_columns.values() if stores]
    stored += [column for column in by_name.values() if column not in stored]
    kept = list(dict.fromkeys(map(carried_name, recipe.kept_columns)))
    renamed = {name: f"manifest_{name}" for name in kept if name in by_name}
    stored += [Column(renamed.get(name, name), plan.schema.field(name).type, "From the manifest.") for name in kept]
    is_strict = tokenizer is not None and needs_known_tokens(tokenizer)
    is_strict |= (recipe.rows.for_synthesis or recipe.rows.appends) and isinstance(tokenizer, UnitTokenizer)
    return Job(
        folder=folder,
        front_end=recipe.front_end,
        tokenizer=tokenizer,
        added=added,
        stages=listed,
        filters=[KnownTokens(), *recipe.filters] if is_strict else recipe.filters,
        columns=stored if stores else [],
        renamed=renamed,
        breakdowns=breakdowns,
        has_text=has_text,
        for_synthesis=recipe.rows.for_synthesis,
        is_pretrained=recipe.settings["unit"] is None,
        by_speaker=recipe.cmvn == "speaker",
        portable_tokenizer=copy_to_verify(tokenizer) if stores else None,
    )


@gc_pause.loading()
def load_kernels(front_end: FrontEnd, *, stores: bool, compares: bool = True, judges_sound: bool = False) -> None:
    """Compile or load them once, before the workers fork, and not in each of them. `compares` looks for leaks."""
    from hfspeech.features import audio_prints

    silence = np.zeros(front_end.sampling_rate, np.float32)
    _, silent_print = measures_and_print(Clip(silence, front_end.sampling_rate, 1))
    prints = pa.chunked_array([[silent_print]], PRINTS)
    if compares:
        audio_prints.find_copies(prints, audio_prints.index_prints(prints))
    if judges_sound or not stores:
        MeasureQuality.load_kernels()
    if stores and front_end.has_features:
        features = front_end.spectrogram.compute(silence)
        cmvn_of(features).apply(features)
