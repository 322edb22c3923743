"""`hfspeech evaluate`: a recogniser's errors on a corpus's held-out splits, or on any input."""

import functools
import heapq
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from hfspeech import tables
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.audio.opening import decoded_cache
from hfspeech.checking import phrases
from hfspeech.checking.check import corpus_name
from hfspeech.checking.report import check_destination
from hfspeech.checking.stored_rows import stored_corpus, stored_plan
from hfspeech.columns import ROW_CORPUS, ROW_INPUT, ROW_LANGUAGE
from hfspeech.errors import HfspeechError, RowError, import_extra, recording_warnings, warn
from hfspeech.evaluating import page
from hfspeech.evaluating.hearing import Hearing
from hfspeech.evaluating.scores import Scored, has_words, score, summed
from hfspeech.files import PathLike, expanded, write_text
from hfspeech.languages import language_code
from hfspeech.options import FOR_READING
from hfspeech.plan.planner import make_plan
from hfspeech.plan.row_recipe import Input
from hfspeech.plan.spool import DETAIL, REASON
from hfspeech.pool import Pool
from hfspeech.progress import progress_bar
from hfspeech.recipe.request import Request
from hfspeech.recipe.resolver import Resolver
from hfspeech.splits import Role
from hfspeech.stages.segments import segments
from hfspeech.stored.corpus import Shard, StoredCorpus
from hfspeech.text.differences import differences

_AS_IT_IS = {"features": "none", "normalize": "none", "unit": "char"}
_GROUPINGS = ("speaker", "language", "input")
_SECONDS_AT_ONCE = 600  # of audio that is read ahead, so that clips of like length can share a batch


class _Waiting(NamedTuple):
    split: str
    row: pa.Table
    clip: Clip
    language: str | None


@dataclass(frozen=True)
class _Row:
    described: dict[str, Any]  # as it is returned
    scored: Scored


def evaluate(
    source: Any,
    model: PathLike,
    *,
    language: str | None = None,
    device: str | None = None,
    int8: bool = False,
    report: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score a recogniser on a finished corpus's held-out splits, or on every split of any input of `prepare`.

    Args:
        source: A corpus folder, manifests or datasets.
        model: A recogniser on the Hub or in a folder.
        language: For the rows that name none. Numbers are written out only in a known language.
        device: Such as `"cpu"`. By default a GPU, if there is one.
        int8: Run the model in 8 bits, which is faster on some CPUs, and changes a few of its words.
        report: An HTML file to write, which plays the worst rows.
        options: Those of `prepare` that say how to read the input, such as `columns` and `limit`.

    Returns:
        `splits`, each with `wer`, `cer`, their 95% intervals, `exact_wer` and `exact_cer` (which keep case and
        punctuation), and the same `by` speaker, language and input. `rows`, each with `split`, `id`, `text`, `heard`,
        `wer`, `cer` and `differences`. `unscored`, the rows that could not be scored, each with its `reason`.
        `int8`, whether the model ran in 8 bits.

    >>> evaluate("corpus", "openai/whisper-small", language="en")["splits"]["test"]["wer"]
    """
    if unknown := sorted(options.keys() - {*FOR_READING}):
        raise HfspeechError(f"evaluate does not take {unknown[0]}=. It takes: {', '.join(FOR_READING)}.")
    if language is not None and language_code(language) is None:
        raise HfspeechError(f"--language {language!r} names no language. Give one code, such as de.")
    for module in ("torch", "jiwer", "scipy"):
        import_extra(module, "train", "evaluate")
    if report is not None:
        check_destination(expanded(report))
    with recording_warnings() as warned, tempfile.TemporaryDirectory(prefix="hfspeech-") as scratch:
        stated = {"language": language} if language else {}
        recipe = Resolver(Request.of(source, None, _AS_IT_IS | stated | options)).rows
        if (corpus := stored_corpus(recipe.inputs)) and options.keys() - {"limit"}:
            raise HfspeechError("A finished corpus is scored as it is stored. Of those options, pass only --limit.")
        task = corpus.settings.get("task") if corpus else None
        with (hearing := Hearing(os.fspath(model), device, task, int8=int8)):
            with Pool(None) as pool:
                shards = _held_out(corpus, Path(scratch)) if corpus else make_plan(recipe, Path(scratch), pool).shards
            run = _Run(hearing, language, [] if corpus else recipe.inputs, keeps_clips=report is not None)
            run.hear(shards, recipe.limit)
        decoded_cache.clear()
        run.tell_of_gaps()
        result = {
            "name": corpus_name(recipe.inputs),
            "model": os.fspath(model),
            "int8": hearing.is_int8,
            "splits": {split: _figures(rows) for split, rows in run.rows.items()},
            "rows": [row.described for rows in run.rows.values() for row in rows],
            "unscored": run.unscored,
            "warnings": warned,
        }
    if report is not None:
        write_text(expanded(report), page.render(result, [entry[2:] for entry in sorted(run.worst, reverse=True)]))
    return result


def _held_out(corpus: StoredCorpus, scratch: Path) -> list[Shard]:
    if lacking := [name for name in ("audio", "text") if not corpus.has_column(name)]:
        raise HfspeechError(f"The corpus holds no {lacking[0]}. Give the manifests that it was made from.")
    splits = [split for split, role in corpus.roles.items() if role is Role.HELD_OUT]
    if not splits:
        warn(
            "The corpus has no held-out split, so all its rows are scored. A model that trained on them looks too good."
        )
    return stored_plan(corpus, scratch, splits or list(corpus.roles)).shards


class _Run:
    def __init__(self, hearing: Hearing, language: str | None, inputs: Sequence[Input], *, keeps_clips: bool) -> None:
        self._hearing, self._language, self._keeps_clips = hearing, language, keeps_clips
        self._input_names = [corpus_name([entry]) if entry.name else _name_of(entry) for entry in inputs]
        self.rows: dict[str, list[_Row]] = defaultdict(list)
        self.unscored: list[dict[str, Any]] = []
        self.worst: list[tuple[tuple[float, int], int, dict[str, Any], page.Player]] = []  # a heap
        self._unfinished = self._with_digits = 0

    def hear(self, shards: Sequence[Shard], limit: int | None) -> None:
        taken, waiting, seconds = Counter[str](), list[_Waiting](), 0.0
        with progress_bar("Listening", sum(shard.rows for shard in shards)) as advance, AudioReader() as reader:
            for split, row in _each_row(shards):
                taken[split] += 1
                if (limit and taken[split] > limit) or not (ready := self._read(split, row, reader)):
                    advance(1)
                    continue
                waiting.append(ready)
                if (seconds := seconds + ready.clip.seconds) >= _SECONDS_AT_ONCE:
                    self._listen(waiting, advance)
                    waiting, seconds = [], 0.0
            self._listen(waiting, advance)

    def _read(self, split: str, row: pa.Table, reader: AudioReader) -> _Waiting | None:
        try:
            if _cell(row, REASON):
                raise RowError(_cell(row, REASON), _cell(row, DETAIL))
            if not has_words(_cell(row, "text") or ""):
                raise RowError("empty_text", "its transcript has no words")
            language = language_code(_cell(row, ROW_LANGUAGE, "language") or self._language)
            return _Waiting(split, row, segments(row)[0].read(reader), language)
        except RowError as fault:
            self._leave_out(split, row, fault)
            return None

    def _leave_out(self, split: str, row: pa.Table, fault: RowError) -> None:
        names = {name: _cell(row, name) for name in ("id", "source")}
        self.unscored.append({"split": split, **names, "reason": fault.reason, "detail": fault.detail})

    def _listen(self, waiting: Sequence[_Waiting], advance: Callable[[int], None]) -> None:
        results = {}
        for place, heard in self._hearing.texts([each.clip for each in waiting], [each.language for each in waiting]):
            results[place] = heard
            advance(1)
        for place, each in enumerate(waiting):
            if isinstance(heard := results[place], RowError):
                self._leave_out(each.split, each.row, heard)
            else:
                self._add(*each, heard)

    def _add(self, split: str, row: pa.Table, clip: Clip, language: str | None, heard: str | None) -> None:
        cell = functools.partial(_cell, row)
        text = cell("text")
        self._unfinished += heard is None
        scored = score(text, heard := heard or "", language)
        self._with_digits += language is None and any(map(str.isdecimal, text + heard))
        place = cell(ROW_INPUT)
        described = {"split": split, "id": cell("id"), "speaker": cell("speaker"), "language": language}
        described |= {"input": self._input_names[place] if self._input_names else cell("corpus", ROW_CORPUS)}
        described |= {"text": text, "heard": heard, "scored_text": scored.text, "scored_heard": scored.heard}
        described |= {name: scored.errors[name].rate for name in ("wer", "cer")}
        found = differences(scored.text, scored.heard)
        described["differences"] = [[each.written.strip(), each.heard.strip()] for each in found if each.differs]
        self.rows[split].append(_Row(described, scored))

        badness = scored.errors["cer"].rate, scored.errors["cer"].wrong
        if self._keeps_clips and badness[1] and (len(self.worst) < page.PLAYED or badness > self.worst[0][0]):
            entry = badness, -sum(map(len, self.rows.values())), described, page.player(clip)
            (heapq.heappush if len(self.worst) < page.PLAYED else heapq.heapreplace)(self.worst, entry)

    def tell_of_gaps(self) -> None:
        if not self.rows:
            cause = f"{self.unscored[0]['source']}: {self.unscored[0]['detail']}" if self.unscored else "it is empty"
            raise HfspeechError(f"No row of the input can be scored: {cause}.")
        for reason, count in Counter(row["reason"] for row in self.unscored).items():
            first = next(row for row in self.unscored if row["reason"] == reason)
            example = f"{first['source']}: {first['detail']}"
            warn(f"Not scored: {phrases.count(count, 'row')} with {reason}, such as {example}.")
        unfinished, with_digits = (phrases.count(rows, "row") for rows in (self._unfinished, self._with_digits))
        if self._unfinished:
            warn(f"The model did not come to an end on {unfinished}, so all their words count as missed.")
        if self._with_digits:
            warn(f"Numbers in {with_digits} are compared as they are written. Pass --language.")


def _cell(row: pa.Table, *names: str) -> Any:
    return next((value for name in names if (value := tables.values(row, name)[0]) is not None), None)


def _each_row(shards: Sequence[Shard]) -> Iterator[tuple[str, pa.Table]]:
    for shard in shards:
        for batch in tables.load_batches(shard.path):
            yield from ((shard.split, batch.slice(line, 1)) for line in range(len(batch)))


def _name_of(entry: Input) -> str:
    return os.fspath(entry.source) if isinstance(entry.source, str | os.PathLike) else "dataset"


def _figures(rows: Sequence[_Row]) -> dict[str, Any]:
    def of(own: Sequence[_Row]) -> dict[str, Any]:
        return summed([row.scored for row in own], [row.described["speaker"] for row in own])

    by: dict[str, dict[str, list[_Row]]] = {grouping: defaultdict(list) for grouping in _GROUPINGS}
    for row in rows:
        for grouping in (grouping for grouping in _GROUPINGS if row.described[grouping] is not None):
            by[grouping][row.described[grouping]].append(row)
    return of(rows) | {"by": {grouping: {name: of(own) for name, own in by[grouping].items()} for grouping in by}}
