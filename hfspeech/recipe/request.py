"""What one call asks for: a recipe's options, overruled by the flags. For an append, the recipe is the corpus's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hfspeech.errors import HfspeechError, warn
from hfspeech.files import PathLike
from hfspeech.manifests.discover import split_and_source
from hfspeech.options import IN_SECONDS, OPTIONS, WITHOUT_TOKENS, Values, flag, overruled_by, parse_options
from hfspeech.plan.identity import source_name
from hfspeech.stored.corpus import EXCLUDED, NO_CORPUS, RECIPE, StoredCorpus
from hfspeech.stored.recipe_file import RecipeFile, located
from hfspeech.text.normalize import NONE

# Options that mean something for one unit only, and so imply it.
UNIT_OF = {
    **dict.fromkeys(("spm_model", "vocab_size"), "spm"),
    "voice": "espeak",
    **dict.fromkeys(("tones", "tones_vocab", "g2p"), "phone"),
}

# What an append may be given.
ADDING = ("where", "drop")  # to the corpus's own
REPLACING = ("max_hours", "max_per_speaker", "license")
_READING = ("inputs", "format", "audio_root", "columns", "channel", "alignments", "language", "limit")
_FOR_THIS_RUN = (*_READING, "extend_vocab", "corrections")
_FROM_FILES = ("tokenizer", "vocab", "spm_model", "tones_vocab", "voice", "codec")  # the corpus has its own


@dataclass(frozen=True)
class Request:
    manifests: Any  # None leaves them to the recipe's `inputs`
    flags: Values
    recipe: RecipeFile
    config: Path | None = None
    previous: StoredCorpus = field(default_factory=lambda: NO_CORPUS)  # in the output folder
    restores: bool = False  # it is the command that built the corpus, run as an append

    @classmethod
    def of(cls, manifests: Any, config: PathLike | None, options: Mapping[str, Any]) -> "Request":
        flags: Values = parse_options(options) | ({} if manifests is None else {"inputs": []})
        if not config:
            return cls(manifests, flags, RecipeFile())
        return cls(manifests, flags, RecipeFile.read(Path(config)).located(Path(config).parent), Path(config))

    @cached_property
    def overruled(self) -> list[str]:
        """The recipe's options for another unit than the flags ask for."""
        unit, from_recipe = self.flags.get("unit"), self.recipe.chosen.keys() - self.flags.keys()
        return [name for name, needed in UNIT_OF.items() if unit not in (None, needed) and name in from_recipe]

    @cached_property
    def chosen(self) -> Values:
        unused = [*self.overruled, *(["unit"] if "tokenizer" in self.flags else [])]  # a tokenizer has its own
        unused += overruled_by(self.flags)
        saved = {name: value for name, value in self.recipe.chosen.items() if name not in unused}
        if self.recipe.is_upgraded and "model" in self.flags and "model" not in saved and "normalize" in saved:
            saved["normalize"] = [rule for rule in saved["normalize"] if rule != NONE]  # a model always brought rules
        return saved | self.flags

    @property
    def corpus(self) -> StoredCorpus:
        """The one that it adds to."""
        return self.previous if self.chosen.get("append") else NO_CORPUS

    @property
    def follows_previous(self) -> bool:
        """Whether its recipe is that of the corpus in the output folder."""
        return bool(self.previous and self.config and self.config.parent.samefile(self.previous.folder))

    @property
    def exclusion_lists(self) -> list[str]:
        """A corpus's own list is added to, where a user's is overruled."""
        own = self.recipe.chosen.get("exclude") if self.recipe.is_a_corpus_own else None
        given = self.chosen.get("exclude")
        return [] if given == "" else list(dict.fromkeys(filter(None, [own, given])))

    def require_withheld(self, recipe: RecipeFile, path: Path | None) -> None:
        """A recipe from the Hub lacks its conditions and its list, without which the rows left out would come back."""
        names = {*self.chosen, *(name for entry in self.chosen.get("inputs", ()) for name in entry)}
        if lacking := [flag(name) for name in recipe.withheld if name not in names]:
            empty = " ".join(f"{name} ''" for name in lacking)
            raise HfspeechError(
                f"{path} is from a corpus that was built with {' and '.join(lacking)}, which the Hub is not told. "
                f"Give {'them' if lacking[1:] else 'it'} again, or pass {empty} to do without."
            )

    def appending_to(self, corpus: StoredCorpus, *, restores: bool = False) -> "Request":
        """The corpus's settings, with those of these that read and select the new inputs."""
        corpus.require_true_recipe()
        self.require_withheld(corpus.recipe, corpus.folder / RECIPE)
        given, settings, folder = self.chosen, corpus.settings, corpus.folder
        _refuse_other_settings(given, corpus)
        manifests, inputs = _with_own_selections(settings["inputs"], self.manifests, given.get("inputs", []))
        unused = ("split", "split_by", "unit", "corrections")  # the planner reads the corpus's own corrections
        options = {name: value for name, value in located(settings, folder).items() if name not in unused}
        options |= {name: given[name] for name in (*_FOR_THIS_RUN, *REPLACING) if name in given}
        options |= {name: given[name] and union(settings[name], given[name]) for name in ADDING if name in given}
        options |= {"unit": settings["unit"]} if settings["unit"] in WITHOUT_TOKENS else {"tokenizer": str(folder)}
        options |= {"cmvn": str(folder / "cmvn.json")} if (folder / "cmvn.json").exists() else {}
        options |= {"inputs": inputs, "exclude": str(folder / EXCLUDED) if (folder / EXCLUDED).exists() else None}
        flags = {"append": True} | ({"exclude": given["exclude"]} if given.get("exclude") else {})
        recipe = RecipeFile(options, is_a_corpus_own=True)
        return replace(self, manifests=manifests, flags=flags, recipe=recipe, previous=corpus, restores=restores)


def _refuse_other_settings(given: Values, corpus: StoredCorpus) -> None:
    """Those would make the new rows differ in kind from the old."""
    saved, has_statistics = corpus.settings, (corpus.folder / "cmvn.json").exists()
    if saved["cmvn"] == "speaker":
        raise HfspeechError(
            "--append cannot add to a corpus with --cmvn speaker: new rows would change the statistics of old ones. "
            "Build it again from all its inputs, with --overwrite."
        )
    for name, value in given.items():
        is_copied = name in _FROM_FILES or (name == "cmvn" and has_statistics and Path(value).is_file())
        is_free = name in ("append", "exclude", *_FOR_THIS_RUN, *ADDING, *REPLACING)
        is_the_same = value in (saved[name], saved[IN_SECONDS.get(name, name)])
        is_the_same |= name == "normalize" and saved[name] == [NONE, *value]  # as a corpus of version 0.1.0 has it
        if not is_free and not is_the_same and not is_copied:
            raise HfspeechError(
                f"--append goes by the corpus's own recipe. Leave out {flag(name)}, or build the corpus again with "
                "--overwrite."
            )
        if is_copied and value != saved[name]:
            warn(f"{flag(name)} has no effect with --append, which uses the corpus's own.")


def _with_own_selections(saved: list[Values], manifests: Any, inputs: list[Values]) -> tuple[Any, list[Values]]:
    """The manifests or inputs. One that the corpus has selected from by its own `where` or `max_hours` gets those."""
    selecting = [entry for entry in saved if selects(entry)]
    if not selecting:
        return manifests, inputs
    if manifests is not None:
        inputs = [{"path": source, "split": split} for split, source in split_and_source(manifests)]
    if any("name" not in entry for entry in selecting) and not any(map(selects, inputs)) and inputs:
        warn("The corpus's recipe has a `where` or `max_hours` for an input with no name. It does not hold for these.")
    by_name = {entry.get("name"): entry for entry in selecting}

    def selected(entry: Values) -> Values:
        earlier = by_name.get(entry.get("name") or source_name(entry.get("path")), {})
        where = union(earlier.get("where", []), entry.get("where", []))
        return (
            {key: earlier[key] for key in ("name", "max_hours") if key in earlier}
            | entry
            | ({"where": where} if where else {})
        )

    return None, list(map(selected, inputs))


def selects(entry: Values) -> bool:
    return bool(entry.get("where") or entry.get("max_hours"))


def union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


@dataclass(frozen=True)
class Asked:
    """Each option's value: what was chosen, or else what the model implies, or else the default."""

    chosen: Values
    implied: Values

    def __getitem__(self, name: str) -> Any:
        if name in overruled_by(self.chosen):
            return None
        return self.chosen.get(name, self.implied.get(name, OPTIONS[name].default))
