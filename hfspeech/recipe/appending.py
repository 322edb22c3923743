"""The options under which rows are appended: the corpus's own, with those that read and select the new inputs."""

from pathlib import Path
from typing import Any

from hfspeech.errors import HfspeechError, warn
from hfspeech.manifests.discover import split_and_source
from hfspeech.options import OPTIONS, Values, flag
from hfspeech.plan.identity import source_name
from hfspeech.recipe.files import read_recipe, read_saved_options, selects

_FOR_THIS_RUN = ("inputs", "format", "audio_root", "columns", "alignments", "language", "limit", "extend_vocab")
_ADDING = ("where", "drop")  # to the corpus's own
_REPLACING = ("max_hours", "max_per_speaker", "license")
_FROM_FILES = ("tokenizer", "vocab", "spm_model", "tones_vocab", "voice", "codec")  # the corpus has its own


def options_to_append(corpus: Path, given: Values) -> Values:
    """Refuses what would make the new rows differ in kind from the old."""
    saved = {name: option.default for name, option in OPTIONS.items()} | read_saved_options(corpus)
    has_statistics = (corpus / "cmvn.json").exists()
    if saved["cmvn"] == "speaker":
        raise HfspeechError(
            "--append cannot add to a corpus with --cmvn speaker: new rows would change the statistics of old ones. "
            "Build it again from all its inputs, with --overwrite."
        )
    for name, value in given.items():
        is_copied = name in _FROM_FILES or (name == "cmvn" and has_statistics and Path(value).is_file())
        is_free = name in ("append", "exclude", *_FOR_THIS_RUN, *_ADDING, *_REPLACING)
        if not is_free and value != saved[name] and not is_copied:
            raise HfspeechError(
                f"--append goes by the corpus's own recipe. Leave out {flag(name)}, or build the corpus again with "
                "--overwrite."
            )
        if is_copied and value != saved[name]:
            warn(f"{flag(name)} has no effect with --append, which uses the corpus's own.")

    own, remembered = read_recipe(corpus / "recipe.yaml")
    unused = ("split", "split_by", "inputs", "exclude")
    options = {name: value for name, value in (remembered | own).items() if name not in unused}
    options |= {name: given[name] for name in (*_FOR_THIS_RUN, *_REPLACING) if name in given}
    options |= {name: given[name] and _union(saved[name], given[name]) for name in _ADDING if name in given}
    if saved["unit"] != "none":
        options["tokenizer"] = str(corpus)
    options["cmvn"] = str(corpus / "cmvn.json") if has_statistics else saved["cmvn"]
    return options


def with_own_selections(corpus: Path, manifests: Any, inputs: list[Values]) -> tuple[Any, list[Values]]:
    """The manifests or inputs. One that the corpus has selected from by its own `where` or `max_hours` gets those."""
    selecting = [entry for entry in read_saved_options(corpus).get("inputs", ()) if selects(entry)]
    if not selecting:
        return manifests, inputs
    if manifests is not None:
        inputs = [{"path": source, "split": split} for split, source in split_and_source(manifests)]
    if any("name" not in entry for entry in selecting) and not any(map(selects, inputs)) and inputs:
        warn("The corpus's recipe has a `where` or `max_hours` for an input with no name. It does not hold for these.")
    by_name = {entry.get("name"): entry for entry in selecting}

    def selected(entry: Values) -> Values:
        earlier = by_name.get(entry.get("name") or source_name(entry.get("path")), {})
        where = _union(earlier.get("where", []), entry.get("where", []))
        return (
            {key: earlier[key] for key in ("name", "max_hours") if key in earlier}
            | entry
            | ({"where": where} if where else {})
        )

    return None, list(map(selected, inputs))


def saved_after_append(saved: Values, used: Values) -> Values:
    """The corpus's recipe with the selections that an append `used`, so that they hold from then on."""
    changed = {name: _union(saved.get(name, []), used[name]) for name in _ADDING if used.get(name)}
    changed |= {name: used[name] for name in _REPLACING if used.get(name)}
    if new := {entry["name"]: entry for entry in used.get("inputs", ()) if selects(entry)}:
        updated = [entry | new.pop(entry.get("name"), {}) for entry in saved.get("inputs", ())]
        changed["inputs"] = [*updated, *new.values()]
    return saved | changed


def _union(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
