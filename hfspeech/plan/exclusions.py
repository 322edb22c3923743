"""The rows that `--exclude` names."""

import re

import pyarrow as pa

from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_json, read_lines

_COPY = re.compile(r"-sp\d\.\d+\Z")  # how the id of a perturbed copy ends
_OF_ONE_COPY = ("min_", "max_", "ctc_infeasible", "too_short")  # kinds that say nothing of the row at other speeds


class Exclusions:
    """From a list of ids, one on each line, or from a saved `check --json`. A finding takes every copy of its row."""

    def __init__(self, path: str) -> None:
        lines = [line.strip() for line in read_lines(path) if line.strip()]
        self._findings: dict[str, set[tuple[str | None, str]]] = {}  # by id: split (None for any) and kind
        self.matched: list[str] = []
        if not "".join(lines[:1]).startswith("{"):
            self._findings = {line: {(None, "an id")} for line in lines}
            return
        try:
            for finding in read_json(path)["findings"]:
                # A repeated id also belongs to the first row, which is sound.
                if finding["kind"] != "duplicate_id" and finding["id"] is not None:
                    name, kind = finding["id"], str(finding["kind"])
                    name = name if kind.startswith(_OF_ONE_COPY) else _COPY.sub("", name)
                    self._findings.setdefault(name, set()).add((finding["split"], kind))
        except (KeyError, TypeError):
            raise HfspeechError(f"{path} is neither the output of `check --json` nor a list of ids.") from None

    def __len__(self) -> int:
        return len(self._findings)

    def faults(self, table: pa.Table, split: str, all_splits: set[str]) -> dict[int, RowError]:
        """A finding in another of this run's splits is about another row, even if its id is the same."""
        faults, others = {}, all_splits - {split}
        for row, name in enumerate(table["id"].to_pylist()):
            listed = self._findings.get(name, set())
            if name and "-sp" in name:  # a finding, unlike an id, also stands for the copies
                listed = listed | {found for found in self._findings.get(_COPY.sub("", name), ()) if found[0]}
            if kinds := {kind for where, kind in listed if where not in others}:
                faults[row] = RowError(
                    "excluded", f"listed as {', '.join(sorted(kinds))} in the file given to --exclude"
                )
                self.matched.append(name)
        return faults
