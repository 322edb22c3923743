"""The rows that `--exclude` names: in a list of ids, one on each line, or in a saved `check --json`."""

import re
from collections import defaultdict

import pyarrow as pa

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.files import read_json, read_lines
from hfspeech.plan.perturbing import COPY_SUFFIX
from hfspeech.plan.spool import Chunk, losing

_OF_ONE_COPY = ("min_", "max_", "ctc_infeasible", "too_short")  # kinds that say nothing of the row at other speeds

_Listed = dict[str, set[tuple[str | None, str]]]  # by id: the split (None for a plain id) and the kind


def exclude(
    chunks: list[Chunk], path: str, spared_kinds: frozenset[str], all_splits: list[str], *, warns: bool
) -> list[str]:
    """Lose the listed rows of these chunks, and return their ids. A finding takes every perturbed copy of its row."""
    listed, matched = _read(path, spared_kinds), []
    for chunk in chunks:
        table = chunk.load()
        # A finding in another of this run's splits is about another row, even if its id is the same.
        faults = _faults(table, listed, other_splits=set(all_splits) - {chunk.split})
        matched += [table["id"][row].as_py() for row in faults]
        tables.save(chunk.path, losing(table, faults))
    if warns and (unmatched := listed.keys() - {*matched, *map(_original, matched)}):
        warn(f"{len(unmatched)} of the ids given to --exclude are not training rows, and change nothing.")
    return matched


def _original(name: str) -> str:
    return re.sub(COPY_SUFFIX, "", name) if "-sp" in name else name


def _read(path: str, spared_kinds: frozenset[str]) -> _Listed:
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    if not "".join(lines[:1]).startswith("{"):
        return {line: {(None, "an id")} for line in lines}
    listed: _Listed = defaultdict(set)
    try:
        for finding in read_json(path)["findings"]:
            name, kind = finding["id"], str(finding["kind"])
            if kind in spared_kinds:
                continue
            if kind != "duplicate_id" and name is not None:  # a repeated id is also the first row's, which is sound
                listed[name if kind.startswith(_OF_ONE_COPY) else _original(name)].add((finding["split"], kind))
    except (KeyError, TypeError):
        raise HfspeechError(f"{path} is neither the output of `check --json` nor a list of ids.") from None
    return listed


def _faults(table: pa.Table, listed: _Listed, other_splits: set[str]) -> dict[int, RowError]:
    faults = {}
    for row, name in enumerate(table["id"].fill_null("").to_pylist()):
        of_original = [(split, kind) for split, kind in listed.get(_original(name), ()) if split is not None]
        if kinds := {kind for split, kind in (*listed.get(name, ()), *of_original) if split not in other_splits}:
            faults[row] = RowError("excluded", f"listed as {', '.join(sorted(kinds))} in the file given to --exclude")
    return faults
