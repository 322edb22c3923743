"""What a recipe for a model can settle only once the rows are known."""

from dataclasses import replace

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError
from hfspeech.models import whisper
from hfspeech.models.fastspeech2 import FastSpeech2
from hfspeech.models.whisper import has_timestamps
from hfspeech.plan.planner import Plan
from hfspeech.recipe.model import SPEAKER_EMBEDDINGS
from hfspeech.recipe.resolver import Recipe
from hfspeech.text.encoding import Tokenizer


def fit_to_rows(recipe: Recipe, plan: Plan) -> Recipe:
    """Refuse rows that the model cannot train on, and store their speaker embeddings if they have any."""
    if isinstance(recipe.model.family, FastSpeech2) and not recipe.aligned:
        raise HfspeechError(
            "FastSpeech2Conformer trains on the duration of each phone, and these rows have none. "
            "Align them, for example with the Montreal Forced Aligner, and pass the TextGrids with --alignments DIR."
        )
    if whisper.is_whisper(recipe.tokenizer):
        languages = plan.languages()
        if not languages:  # every row is lost already, and the scan will say why
            return recipe
        _settle_language(recipe.tokenizer, languages)
        if recipe.saved.get("timestamps"):
            _require_times(plan)
    if SPEAKER_EMBEDDINGS in recipe.model.fields and SPEAKER_EMBEDDINGS in plan.schema.names:
        kept = [*recipe.rows.keep_columns, SPEAKER_EMBEDDINGS]
        recipe = replace(recipe, rows=replace(recipe.rows, keep_columns=kept))
    return recipe


def _settle_language(tokenizer: Tokenizer, languages: set[str | None]) -> None:
    """A corpus of one language saves a tokenizer that names it."""
    if not whisper.is_multilingual(tokenizer):
        return
    if not any(languages) and not tokenizer.language:
        raise HfspeechError(
            "This Whisper is multilingual, so its labels must name each row's language. Pass one, such as "
            "--language en; or, for several, name the manifest's column with --column language=NAME."
        )
    if len(languages) == 1 and (language := next(iter(languages))):
        try:
            tokenizer.set_prefix_tokens(whisper.whisper_language(tokenizer, language))
        except RowError as fault:
            raise HfspeechError(f"No row can be labelled: {fault}.") from None


def _require_times(plan: Plan) -> None:
    for table in plan.rows():
        if any(tables.values(table, "segments")) or any(map(has_timestamps, table["text"].to_pylist())):
            return
    raise HfspeechError(
        "--timestamps needs `segments` in the manifest: for each row, a list of {text, start, end}. "
        "`hfspeech segment` writes them. Or leave the flag out."
    )
