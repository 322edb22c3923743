"""The options under which rows are appended: the corpus's own, but for those that say how the new inputs are read."""

from pathlib import Path

from hfspeech.errors import HfspeechError, warn
from hfspeech.recipe.choices import Values
from hfspeech.recipe.files import read_recipe, read_saved_options
from hfspeech.recipe.options import OPTIONS, flag

_FREE = ("inputs", "format", "audio_root", "columns", "alignments", "language", "exclude", "drop", "extend_vocab")
_FROM_FILES = ("tokenizer", "vocab", "spm_model", "tones_vocab", "voice", "codec")  # the corpus has its own
_DONE_ONCE = ("split", "split_by", "where", "max_hours", "max_per_speaker", "limit")
_NEED_OLD_AUDIO = ("audio_leak", "text_leak", "speaker_leak", "duplicate_audio", "speaking_rate", "rare_character")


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
        if name not in ("append", *_FREE) and value != saved[name] and not is_copied:
            raise HfspeechError(
                f"--append goes by the corpus's own recipe, and never splits or selects. Leave out {flag(name)}, or "
                "build the corpus again with --overwrite."
            )
        if is_copied and value != saved[name]:
            warn(f"{flag(name)} has no effect with --append, which uses the corpus's own.")
    if any("where" in entry or "max_hours" in entry for entry in given.get("inputs", ())):
        raise HfspeechError("--append never selects. Leave `where` and `max_hours` out of the inputs.")
    if skipped := [flag(name) for name in _DONE_ONCE if name != "split_by" and saved[name]]:
        warn(f"The corpus was built with {', '.join(skipped)}, which --append does not apply to the new rows.")

    own, remembered = read_recipe(corpus / "recipe.yaml")
    options = {name: value for name, value in (remembered | own).items() if name not in (*_DONE_ONCE, "inputs")}
    options |= {name: value for name, value in given.items() if name in _FREE}
    if saved["unit"] != "none":
        options["tokenizer"] = str(corpus)
    options["cmvn"] = str(corpus / "cmvn.json") if has_statistics else saved["cmvn"]
    if comparing := [kind for kind in options.get("drop", ()) if kind in (*_NEED_OLD_AUDIO, "narrow_band")]:
        raise HfspeechError(
            f"--append cannot drop {comparing[0]}, which compares a row with all the others. Pass --drop with the "
            "other kinds, or --drop '' for none."
        )
    return options
