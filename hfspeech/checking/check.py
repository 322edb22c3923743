"""`hfspeech check`: the scan of `prepare`, without features and without a corpus."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from hfspeech.audio.opening import decoded_cache
from hfspeech.checking import findings, phrases
from hfspeech.checking import report as reporting
from hfspeech.checking.commands import prepare_command, unused_folder
from hfspeech.checking.findings import Group
from hfspeech.checking.kinds import NOTES
from hfspeech.checking.listen import ListeningCheck
from hfspeech.checking.review import Review, review
from hfspeech.checking.stored_rows import scan_stored, scope_of, stored_corpus
from hfspeech.checking.verdict import Situation
from hfspeech.checking.voices import VoiceCheck
from hfspeech.errors import HfspeechError, recording_warnings, warn
from hfspeech.files import PathLike, absolute, write_text
from hfspeech.options import OPTIONS, Options, Values, flag
from hfspeech.plan.planner import make_plan
from hfspeech.plan.row_recipe import Input
from hfspeech.pool import Pool
from hfspeech.recipe.request import Request
from hfspeech.recipe.resolver import Resolver
from hfspeech.scan.job import load_kernels, make_job
from hfspeech.scan.leaks import find_twins, same_audio_as, without_leaks
from hfspeech.scan.scanning import Scan, run_scan
from hfspeech.stored.corpus import NO_CORPUS, StoredCorpus

NAMELESS = "The corpus"


def check(
    manifests: Any = None,
    *,
    report: PathLike | None = None,
    listen: str | None = None,
    speakers: bool = False,
    speaker_model: PathLike | None = None,
    device: str | None = None,
    config: PathLike | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Decode every row. Returns the corpus's `name`, `verdict`, `splits`, `warnings`, `remarks` and `findings`.

    `manifests` and `options` are those of `prepare`; a finished corpus is checked as it is stored. Each finding has
    `kind`, `severity`, `split`, `id`, `source` and `detail`, and a remark is what holds for nearly every row. `report`
    is an HTML file to write, and `listen` a recogniser that checks the transcripts. `speakers` checks the voices, with
    the ONNX embedder `speaker_model` if one is given. The models run on `device`, by default a GPU if there is one.

    >>> check("sample")["verdict"]["ready"]
    True
    """
    with recording_warnings() as warned:
        request = Request.of(manifests, config, options)
        resolver = Resolver(request)
        if report is not None:
            reporting.check_destination(Path(report))
        if (listen or speakers) and (stored := stored_corpus(resolver.rows.inputs)) and not stored.has_column("audio"):
            raise HfspeechError(
                "The corpus kept no audio for --listen or --speakers to hear. Check its manifests instead."
            )
        listening_check = ListeningCheck(listen, device) if listen else None
        if speaker_model and not speakers:
            raise HfspeechError("--speaker-model is for --speakers. Pass that too, or leave it out.")
        voice_check = VoiceCheck(os.fspath(speaker_model or ""), device) if speakers else None
        load_kernels(resolver.front_end, stores=False)
        with tempfile.TemporaryDirectory(prefix="hfspeech-") as scratch, Pool(workers, executor=executor) as pool:
            scan, situation, scope, more = _scan(request, resolver, Path(scratch), pool)
            unheard: list[str] = []
            for model_check in filter(None, [listening_check, voice_check]):
                groups, untold = model_check(scan)
                more, unheard = more + groups, unheard + untold
            situation = replace(situation, warned=warned, has_listened=bool(listen), has_told_voices=speakers)
            reviewed = review(scan, situation, more, unheard)
            name = corpus_name(resolver.rows.inputs)
            if report is not None:
                write_text(Path(report), reporting.render(reviewed, name, None, with_audio=True, scope=scope))
            decoded_cache.clear()
            return {
                "name": name,
                "scope": scope,
                "verdict": reviewed.verdict,
                "splits": reviewed.splits,
                "warnings": warned,
                "remarks": reviewed.remarks,
                "findings": _every_finding(reviewed),
            }


def _scan(
    request: Request, resolver: Resolver, scratch: Path, pool: Pool
) -> tuple[Scan, Situation, str | None, list[Group]]:
    """With a sentence on which rows it covers, and any findings that only this kind of scan has."""
    if stored := _as_stored(request, resolver):
        stored.warn_of_old_faults()
        scan = scan_stored(stored, resolver.filters, scratch, pool)
        return scan, Situation("stored corpus"), scope_of(stored), [_stored_leaks(scan, pool)]
    plan, limit = make_plan(resolver.rows, scratch, pool), resolver.rows.limit
    recipe = resolver.resolve(plan)
    scan = without_leaks(run_scan(make_job(recipe, plan, scratch, stores=False), plan, pool), pool)
    scan = findings.drop(scan, recipe.drop)
    settings = None if limit else recipe.settings  # what a remedy costs a sample, it does not cost the whole
    return scan, Situation("manifests", settings, _commands(request, resolver.rows.inputs)), phrases.sample(limit), []


def _stored_leaks(scan: Scan, pool: Pool) -> Group:
    twins = find_twins(scan, scan.training, scan.held_out, pool)
    return Group("audio_leak", np.array([*twins], int), lambda position: same_audio_as(scan, twins[position]))


def _as_stored(request: Request, resolver: Resolver) -> StoredCorpus:
    """The finished corpus that is to be checked as it is. With other options, its audio is the input for a new one."""
    stored = stored_corpus(resolver.rows.inputs)
    given = [name for name, value in request.chosen.items() if value != OPTIONS[name].default]
    others = [flag(name) for name in given if not name.endswith(("_len", "_duration", "_ratio", "subsampling"))]
    if stored and others:
        if stored.has_column("audio"):
            return NO_CORPUS
        warn(f"A corpus without audio is checked as it is stored. These cannot change it: {', '.join(others)}.")
    return stored


def _every_finding(reviewed: Review) -> list[findings.Finding]:
    scan = reviewed.scan
    found = [
        findings.finding(reject["reason"], shard.split, reject)
        for shard, reject in scan.rejects()
        if reject["reason"] not in NOTES
    ]
    for group in reviewed.groups:
        for position in group.positions.tolist():
            found.append(findings.describe(scan, group, position) | (group.fields(position) if group.fields else {}))
    return found


def corpus_name(inputs: Sequence[Input]) -> str:
    """The inputs' own names, and never that of a folder above them, which would give away a local path."""
    sources = [os.fspath(entry.source) for entry in inputs if isinstance(entry.source, str | os.PathLike)]
    on_hub = [source.split("/", 3)[-1] for source in sources if source.startswith("hf://")]
    if names := [entry.name for entry in inputs if entry.name] or on_hub:
        return ", ".join(dict.fromkeys(names))
    # A home's name is the user's.
    names = list(dict.fromkeys(path.name for path in map(absolute, sources) if not Path.home().is_relative_to(path)))
    if len(names) > 3:
        return f"{', '.join(names[:3])} and {len(names) - 3:,} more"
    return ", ".join(names) or NAMELESS


def _commands(request: Request, named: Sequence[Input]) -> Callable[[Values], str | None]:
    """For building these inputs with these options. A sample may have been checked, but all is to be built."""
    inputs = [
        f"{entry.split}={os.fspath(entry.source)}"
        if entry.split and isinstance(entry.source, str | os.PathLike)
        else entry.source
        for entry in (named if request.manifests is not None else ())
    ]
    flags = {name: value for name, value in request.flags.items() if name != "limit"}
    return lambda changed: prepare_command(inputs, request.config, flags | changed, ["--out", unused_folder()])
