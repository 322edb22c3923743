"""From a request to a complete recipe. Only this package knows how options bear on one another."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfspeech import columns, gc_pause
from hfspeech.columns import Column
from hfspeech.errors import HfspeechError, warn
from hfspeech.features.cmvn import Cmvn, load_cmvn
from hfspeech.features.codec import AUDIO_CODES, Codec, local_files
from hfspeech.features.front_end import MEL_SETTINGS, FrontEnd, make_front_end
from hfspeech.features.spectrogram import PRESETS, praat
from hfspeech.files import expanded
from hfspeech.languages import language_code
from hfspeech.manifests.discover import name_inputs
from hfspeech.manifests.fields import channel
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.reading import read_options
from hfspeech.models.catalogue import Implied, implied_by, labeller_of, load_family
from hfspeech.models.ctc import CtcEncoder
from hfspeech.models.family import Family, Respelling
from hfspeech.models.recognition import RecognitionFamily
from hfspeech.options import CMVN_MODES, OPTIONS, ROWS, WITHOUT_TOKENS, Values, flag, overruled_by
from hfspeech.plan.planner import Plan
from hfspeech.plan.read_inputs import LISTED_FIELDS
from hfspeech.plan.row_recipe import Input, InputSummary, RowRecipe, parse_condition
from hfspeech.recipe import labels, record, text_choices
from hfspeech.recipe.request import Asked, Request, union
from hfspeech.splits import split_name
from hfspeech.stages.added import AddedColumn, added_stages
from hfspeech.stages.batch import Stage
from hfspeech.stages.known_languages import KnownLanguages
from hfspeech.stages.lengths import Bounds, CtcFeasible
from hfspeech.stored.corpus import CORRECTIONS, EXCLUDED, StoredCorpus
from hfspeech.stored.recipe_file import RecipeFile
from hfspeech.stored.sides import Sides
from hfspeech.text.automatic_rules import clean, uncapitalised
from hfspeech.text.normalize import Rule, has_automatic
from hfspeech.text.tokenizer_classes import STOCK_CHARACTERS, ToLearn

if TYPE_CHECKING:
    from hfspeech.text.encoding import Tokenizer


@dataclass(frozen=True)
class Recipe:
    rows: RowRecipe
    front_end: FrontEnd
    keep_audio: bool
    added: list[AddedColumn]
    row_columns: dict[str, Column]  # the working columns that are stored, by their names
    kept_columns: list[str]  # of the manifest
    family: Family | None
    tokenizer: Tokenizer | ToLearn | None  # None for a unit without tokens
    extends_vocabulary: bool
    replaces: StoredCorpus  # the one in the output folder, or one that is built anew from itself with its own recipe
    keeps_ids: bool  # it mends that corpus, so a vocabulary that is learned starts from that one's
    aligned: bool  # rows need their phones' durations
    respelling: Respelling | None
    language: str | None  # that the processor takes a text to be in
    limits: list[Stage]  # what the model cannot take, in any split
    filters: list[Stage]  # for training rows
    drop: list[str]
    cmvn: str | Cmvn  # a mode, or given statistics
    dtype: str
    settings: Values  # of the corpus: every option's value, with no local path
    file: RecipeFile  # that it saves
    files: list[Path]  # those that the result depends on, besides manifests and audio

    @property
    def keeps_plain_text(self) -> bool:
        """Whether the rows have transcripts and no tokens."""
        return bool(self.settings["unit"] == "text")


class Resolver:
    """Works out each setting once: on creation, all that the options decide alone, so that a mistake shows at once.

    `rows` then says what to read, and `resolve` adds the few settings that were left to what the inputs hold.
    """

    @gc_pause.loading()  # a given tokenizer, and its libraries
    def __init__(self, request: Request) -> None:
        self._request = request
        self._family = family = load_family(request.chosen["model"]) if request.chosen.get("model") else None
        _refuse_namesake(request.chosen.get("features"), family)
        if family and request.chosen.get("unit") == "text":
            raise HfspeechError("--model prepares that model's labels, and --unit text stores none. Leave one out.")
        implied = _implied(request, family)
        self.lines = implied.lines  # that tell the user what the model implies
        self.asked = asked = Asked(request.chosen, dict(implied.options))
        self._unit, self._tokenizer = unit, _ = labels.unit_and_tokenizer(asked, family)
        if family and unit and not request.corpus:
            family.check_unit(unit)
        elif family and self._tokenizer is not None and not request.corpus:
            family.adopt(self._tokenizer)
        self._labeller = labeller_of(self._tokenizer)
        self._labeller.check(asked)
        self._codec = codec = Codec.named(asked["codec"], asked["codebooks"]) if asked["codec"] else None
        self._add = union(family.added_columns if family else [], asked["add"])
        self.front_end = _audio_front_end(asked, unit, codec, self._add)  # for inputs that have audio
        if request.corpus and self.front_end.level:
            saved = request.corpus.extractor_settings
            self.front_end = replace(self.front_end, clips_peaks=saved.get("clips_peaks", True))
        self._added = _added(self._add, self.front_end, codec, request.corpus)
        self._given_cmvn = _given_cmvn(asked, self.front_end)
        self._limits = self._labeller.limits | (family.limits if family else {})
        self._bounds = _bounds(asked, self._limits)
        self.filters = _filters(asked, self._bounds, unit)
        self.rows = self._row_recipe()

    def _row_recipe(self) -> RowRecipe:
        request, asked, unit = self._request, self.asked, self._unit
        for_training = [name for name, option in OPTIONS.items() if option.group == ROWS and asked[name]]
        other_fields = ["transcribed_by", *self._labeller.manifest_fields(asked)]
        other_fields += self._family.kept_fields if self._family else ()
        other_fields += LISTED_FIELDS if unit == "phone" and not asked["g2p"] else ()
        for_synthesis = bool(unit in ("espeak", "phone", "text") or self.front_end.preset or self._codec)
        rules = self._text_rules(for_synthesis)
        as_spoken = not text_choices.writes_digits(unit, self._tokenizer, for_synthesis=for_synthesis)
        of_text = {
            "aligned": unit == "phone",
            "needs_text": unit != "none",
            "labels_speech": unit not in ("none", "phone"),
            "prefers_cased": has_automatic(rules, uncapitalised),
            "prefers_spoken": as_spoken and has_automatic(rules, clean),
        }
        return RowRecipe(
            inputs=_inputs(request, asked, of_text),
            corpus=request.corpus,
            previous=request.previous,
            sides=_remembered_sides(request),
            restores=request.restores,
            limit=asked["limit"],
            keep_columns=asked["keep_columns"],
            other_fields=other_fields,
            language=language_code(asked["language"][0]) if len(asked["language"]) == 1 else None,
            names_corpus=request.corpus.has_column("corpus") if request.corpus else bool(asked["inputs"]),
            text_rules=rules,
            needs_speaker=asked["cmvn"] == "speaker",
            corrections=asked["corrections"] or None,
            exclude=request.exclusion_lists,
            keeps_exclusions=request.flags.get("exclude") != "",
            where=list(map(parse_condition, asked["where"])),
            shares={split_name(name): share for name, share in asked["split"].items()},
            must_carve="split" in request.flags,
            split_by=asked["split_by"],
            for_synthesis=for_synthesis,
            keeps_rate=unit == "text" and not (asked["sampling_rate"] or self.front_end.has_features or self._codec),
            max_per_speaker=asked["max_per_speaker"],
            max_hours=asked["max_hours"],
            speeds=asked["speed_perturb"],
            training_flags=[
                flag(name) for name in for_training if name not in ("split_by", "where", "exclude", "corrections")
            ],
        )

    def _text_rules(self, for_synthesis: bool) -> list[Rule]:
        if self._request.corpus:
            return self._request.corpus.text_rules
        purpose = {"for_synthesis": for_synthesis, "is_ctc_model": isinstance(self._family, CtcEncoder)}
        return text_choices.text_rules(self.asked["normalize"], self._unit, self._tokenizer, **purpose)

    @gc_pause.loading()
    def resolve(self, plan: Plan) -> Recipe:
        asked, family, corpus = self.asked, self._family, plan.corpus
        found = _like_its_own(corpus) if corpus and not plan.new_shards else plan.found
        front_end = self.front_end if found.stored_width is None else _stored_front_end(asked, found, self._add)
        added = self._added
        if found.sampling_rate:
            front_end = replace(front_end, sampling_rate=found.sampling_rate)
            added = [replace(stage, front_end=front_end) for stage in added]
        unit = self._unit or (None if self._tokenizer is not None else "phone" if found.has_phones else "char")
        if self._tokenizer is not None and unit == "espeak" and not corpus:
            self._tokenizer = labels.for_languages(self._tokenizer, asked, found)
        tokenizer = self._tokenizer_for(unit)
        self._labeller.set_up(asked, found.languages, plan.rows())
        settings = self._settings(unit, front_end, plan)
        saved = self._portable(settings, is_the_models=self._tokenizer is None and not _is_absent(tokenizer))
        saved, file = record.after_append(corpus, saved) if corpus else (saved, record.recipe_file(asked, saved))
        if corpus:
            _check_fit(corpus, front_end, found)
        else:
            self._warn(settings, tokenizer)
        has_language = corpus.has_column("language") if corpus else any(found.languages)
        stored = {columns.ROW_LANGUAGE: has_language, columns.ROW_CORPUS: self.rows.names_corpus}
        kept_fields = [name for name in (family.kept_fields if family else ()) if name in plan.schema.names]
        copied = _copied_corpus(self._request, self.rows.inputs)
        return Recipe(
            rows=self.rows,
            front_end=front_end,
            keep_audio=settings["keep_audio"],
            added=added,
            row_columns={name: column for name, column in columns.OF_THE_ROW.items() if stored[name]},
            kept_columns=union(asked["keep_columns"], kept_fields),
            family=family,
            tokenizer=tokenizer,
            extends_vocabulary=bool(corpus) and asked["extend_vocab"],
            replaces=copied or self._request.previous,
            keeps_ids=bool(asked["corrections"] or copied) or self._request.follows_previous,
            aligned=_is_aligned(asked, unit, found, front_end, family),
            respelling=family.respelling(tokenizer) if family else None,
            language=next(iter(found.languages)) if len(found.languages) == 1 else self.rows.language,
            limits=([Bounds(**self._limits)] if self._limits else []) + self._language_limits(found),
            filters=self.filters,
            drop=asked["drop"],
            cmvn=settings["cmvn"] if self._given_cmvn is None else self._given_cmvn,
            dtype=asked["dtype"],
            settings=saved,
            file=file,
            files=self.files(),
        )

    def _language_limits(self, found: InputSummary) -> list[Stage]:
        if not isinstance(self._family, RecognitionFamily) or self._tokenizer is None:
            return []
        family = self._family.using(self._tokenizer)
        faults = {language: fault for language in found.languages if (fault := family.language_fault(language))}
        if found.languages == faults.keys() == {None}:
            raise HfspeechError(
                f"{family.title} must be told each row's language. Pass one, such as --language en; or, for several, "
                "name the manifest's column with --column language=NAME."
            )
        if faults and found.languages == faults.keys():
            raise HfspeechError(f"No row can be labelled: {faults[min(filter(None, faults))]}.")
        return [KnownLanguages(dict(sorted(faults.items(), key=str)))] if faults else []

    def _tokenizer_for(self, unit: str | None) -> Tokenizer | ToLearn | None:
        if self._tokenizer is not None or unit in (None, *WITHOUT_TOKENS):
            return self._tokenizer
        wanted = labels.to_learn(str(unit), self.asked)
        return self._family.tokenizer_for(wanted) if self._family else wanted

    def _settings(self, unit: str | None, front_end: FrontEnd, plan: Plan) -> Values:
        asked = self.asked
        return {name: asked[name] for name in OPTIONS} | {
            "unit": unit,
            "voice": getattr(self._tokenizer, "lang", None) if unit == "espeak" else None,
            "features": front_end.feature_type,
            "sampling_rate": front_end.sampling_rate,
            "num_mel_bins": front_end.num_mel_bins,
            **front_end.mel_settings,
            "keep_audio": asked["keep_audio"] or front_end.trains_on_audio,
            "cmvn": asked["cmvn"] or front_end.usual_cmvn,
            "add": self._add,
            "codec": self._codec and self._codec.model,
            **asdict(self._bounds),
            "corrections": CORRECTIONS if plan.corrections.entries else None,
            "exclude": EXCLUDED if self.rows.exclude or plan.exclusions.entries else None,
        }

    def _portable(self, settings: Values, *, is_the_models: bool) -> Values:
        has_own_model = bool(settings["model"]) and Path(settings["model"]).is_dir()
        is_local = bool(settings["tokenizer"]) and Path(settings["tokenizer"]).exists()
        from_files = settings["unit"] not in WITHOUT_TOKENS and bool(labels.vocabulary_files(self.asked))
        has_own_tokenizer = is_local or from_files or (is_the_models and has_own_model)
        return record.portable(settings, has_own_tokenizer=has_own_tokenizer, has_own_model=has_own_model)

    def _warn(self, settings: Values, tokenizer: Tokenizer | ToLearn | None) -> None:
        has_prompt = self._labeller.has_prompt
        is_stock = isinstance(tokenizer, ToLearn) and tokenizer.unit == STOCK_CHARACTERS
        for warning in record.without_effect(self._request, settings, has_prompt=has_prompt, pads_with_blank=is_stock):
            warn(warning)
        if "cmvn" not in self.asked.chosen and getattr(tokenizer, "cmvn", None) is not None:
            warn(
                "New statistics are computed. For the tokenizer's model to use this corpus, pass --cmvn with its "
                "cmvn.json."
            )

    def files(self) -> list[Path]:
        """Those that the result depends on, besides manifests and audio."""
        asked = self.asked
        files = list(map(Path, labels.vocabulary_files(asked)))
        files += [] if self._given_cmvn is None else [Path(asked["cmvn"])]
        if asked["tokenizer"]:
            folder = Path(asked["tokenizer"])
            files += sorted(path for pattern in ("*token*.json", "*.txt", "*.model") for path in folder.glob(pattern))
        files += Path(asked["model"]).glob("vocab.json") if asked["model"] else ()
        return files + local_files(self._codec.model if self._codec else None)


def _is_absent(tokenizer: Tokenizer | ToLearn | None) -> bool:
    return tokenizer is None or isinstance(tokenizer, ToLearn)


def _refuse_namesake(features: object, family: Family | None) -> None:
    if features == "parakeet" and family and family.title.startswith("Parakeet"):
        raise HfspeechError(
            "--features parakeet is the preset of PaddleSpeech's synthesis, and not for NVIDIA's Parakeet, whose "
            "inputs Collator computes from the audio. Leave it out."
        )


def _implied(request: Request, family: Family | None) -> Implied:
    """A saved recipe keeps what its model implied, and an append has the corpus's settings."""
    saved = request.recipe.implied
    if family is None and "model" in saved:
        warn("The recipe's `implied` has no effect without its `model`.")
    if family is None or request.corpus:
        return Implied({name: value for name, value in saved.items() if "model" not in saved}, ())
    if "model" not in saved:
        given = {*request.chosen, *overruled_by(request.chosen)}
        implied = implied_by(family, given, labelled=request.chosen.get("unit") != "none")
        return replace(implied, options={**saved, "model": request.chosen["model"], **implied.options})
    if saved["model"] != request.chosen["model"] and not load_family(saved["model"]).checkpoint.is_like(
        family.checkpoint
    ):
        raise HfspeechError(
            f"The recipe holds the settings of another model than {request.chosen['model']}. "
            "Leave out --model or --config."
        )
    return Implied(saved, ())


def _audio_front_end(asked: Asked, unit: str | None, codec: Codec | None, add: list[str]) -> FrontEnd:
    features, rate = (
        asked.chosen.get("features", "none") if unit in WITHOUT_TOKENS else asked["features"],
        asked["sampling_rate"],
    )
    if codec and asked["features"] is None and {"pitch", "energy"}.isdisjoint(add):  # the codes are the features
        features, rate = "none", rate or codec.sampling_rate
    mel_settings = {name: asked[name] for name in MEL_SETTINGS}
    options = {"trim_silence": asked["trim_silence"], "mel_settings": mel_settings}
    return make_front_end(features or "fbank", rate, asked["num_mel_bins"], asked["level"], **options)


def _stored_front_end(asked: Asked, found: InputSummary, add: list[str]) -> FrontEnd:
    """For inputs that have stored features and no audio."""
    features = asked.chosen.get("features", "stored")
    for_audio = ("model", "keep_audio", "level", "speed_perturb", "trim_silence", "codec")
    unusable = [flag(name) for name in for_audio if asked[name]]
    unusable += [f"--add {name}" for name in add if name in ("pitch", "energy")]
    unusable += ["--unit text"] if asked["unit"] == "text" else []
    unusable += [] if features in ("stored", "parakeet") else ["--features"]
    if unusable:
        raise HfspeechError(
            f"The manifest has stored features and no audio. Leave out {', '.join(unusable)}, or give a manifest of "
            "the audio."
        )
    rate, mel_settings = asked["sampling_rate"], {name: asked[name] for name in MEL_SETTINGS}
    if found.has_phones and features == "stored":  # a Parakeet dump, which does not say how long its frames are
        rate = rate or PRESETS["parakeet"].sampling_rate
        mel_settings["hop_length"] = asked["hop_length"] or PRESETS["parakeet"].hop_length
    return make_front_end(features, rate, found.stored_width, mel_settings=mel_settings)


def _added(names: list[str], front_end: FrontEnd, codec: Codec | None, corpus: StoredCorpus) -> list[AddedColumn]:
    if "pitch" in names:
        praat()  # fails now if the extra is missing
    learned = dict(corpus.extractor_settings.get("added", {})) if corpus else {}
    if codec is None:
        return added_stages(names, front_end, learned)
    return added_stages([*names, AUDIO_CODES], front_end, learned | {AUDIO_CODES: asdict(codec)})


def _given_cmvn(asked: Asked, front_end: FrontEnd) -> Cmvn | None:
    if not front_end.has_features and asked["cmvn"] not in (None, "none"):
        raise HfspeechError("--features none leaves nothing for --cmvn to normalise. Leave one out.")
    return None if asked["cmvn"] in (None, "", *CMVN_MODES) else load_cmvn(asked["cmvn"])


def _bounds(asked: Asked, limits: dict[str, float]) -> Bounds:
    given = {bound.name: asked[bound.name] for bound in fields(Bounds)}
    capped = {name: most if given[name] is None else min(most, given[name]) for name, most in limits.items()}
    return Bounds(**given | capped)


def _filters(asked: Asked, bounds: Bounds, unit: str | None) -> list[Stage]:
    if unit in WITHOUT_TOKENS:
        return [replace(bounds, **dict.fromkeys(record.BOUNDS_ON_LABELS))]
    if asked["ctc_subsampling"] is not None:
        return [bounds, CtcFeasible(asked["ctc_subsampling"])]
    if "ctc_infeasible" in asked["drop"]:
        raise HfspeechError("To drop ctc_infeasible rows, pass --ctc-subsampling.")
    return [bounds]


def _is_aligned(
    asked: Asked, unit: str | None, found: InputSummary, front_end: FrontEnd, family: Family | None
) -> bool:
    has_grids = asked["alignments"] or any(entry.get("alignments") for entry in asked["inputs"])
    aligned = unit == "phone" and bool(found.has_times or has_grids)
    if aligned and (asked["speed_perturb"] or not front_end.has_features):
        raise HfspeechError(
            "Alignments are counted in the frames of unchanged audio. Leave out --speed-perturb and --features none."
        )
    if family and family.needs_alignment and not aligned:
        raise HfspeechError(
            f"{family.title} trains on the duration of each phone, and these rows have none. Align them, for example "
            "with the Montreal Forced Aligner, and pass the TextGrids with --alignments DIR."
        )
    return aligned


def _like_its_own(corpus: StoredCorpus) -> InputSummary:
    """For an append that adds no rows."""
    width = corpus.extractor_settings["feature_size"] if corpus.settings["features"] == "stored" else None
    return InputSummary(width, corpus.has_column("duration_labels"), corpus.has_column("duration_labels"))


def _check_fit(corpus: StoredCorpus, front_end: FrontEnd, found: InputSummary) -> None:
    if front_end.width != (width := corpus.extractor_settings["feature_size"]):
        raise HfspeechError(
            f"The new features have {front_end.width} columns, and the corpus's {width}. Compute them with the "
            "corpus's settings."
        )
    corpus.warn_of_old_faults()
    known = {None, *map(language_code, corpus.settings["language"])}
    if "language" not in corpus.summary["columns"] and (others := ", ".join(sorted(map(str, found.languages - known)))):
        warn(f"The corpus has no `language` column, so it will not record that new rows are in {others}.")


def _copied_corpus(request: Request, inputs: list[Input]) -> StoredCorpus | None:
    """The corpus whose recipe is followed, if it is an input too."""
    paths = {expanded(entry.source).resolve() for entry in inputs if isinstance(entry.source, str | Path)}
    if request.config and request.config.parent.resolve() in paths:
        return StoredCorpus.find(request.config.parent)
    return None


def _remembered_sides(request: Request) -> Sides | None:
    """Those of the corpus whose recipe is followed, and of the one in the output folder."""
    theirs = StoredCorpus.find(request.config.parent).sides if request.config and not request.corpus else None
    ours = request.previous.sides
    return theirs.joined(ours) if theirs and ours else theirs or ours


def _inputs(request: Request, asked: Asked, of_text: dict[str, Any]) -> list[Input]:
    if request.manifests is not None:
        named = name_inputs(request.manifests, _reading(asked, {}, of_text))
        return [Input(source, options, split, channel=channel(asked["channel"])) for split, source, options in named]
    if not asked["inputs"] and not (request.corpus and ("exclude" in request.flags or asked["corrections"])):
        raise HfspeechError("No manifest was given. Pass at least one file or folder, or a recipe with `inputs`.")
    entries = ({"channel": asked["channel"]} | entry for entry in asked["inputs"])
    return [_input(entry, number, _reading(asked, entry, of_text)) for number, entry in enumerate(entries, 1)]


def _input(entry: Values, number: int, reading: ReadOptions) -> Input:
    if "path" not in entry:
        raise HfspeechError(f"Input {number} of the recipe has no `path`. A saved recipe leaves them out: add it.")
    language = language_code(entry.get("language"))
    if "language" in entry and language is None:
        raise HfspeechError(f"Input {number}'s language {entry['language']!r} is not a code such as en or pt-BR.")
    return Input(
        source=entry["path"],
        reading=reading,
        split=entry.get("split", ""),
        name=entry.get("name"),
        language=language,
        channel=channel(entry["channel"]),
        where=list(map(parse_condition, entry.get("where", ()))),
        max_hours=entry.get("max_hours"),
    )


def _reading(asked: Asked, entry: Values, of_text: dict[str, Any]) -> ReadOptions:
    def own(name: str) -> Any:
        return entry.get(name, asked[name])

    columns = asked["columns"] | entry.get("columns", {})
    stated = [entry["language"]] if "language" in entry else asked["language"]
    options = read_options(own("format"), own("audio_root"), columns, own("alignments"))
    return replace(options, languages=list(filter(None, map(language_code, stated))), **of_text)
