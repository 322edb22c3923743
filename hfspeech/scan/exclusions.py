"""The rows that `--exclude` names."""

import numpy as np
import pyarrow as pa

from hfspeech.errors import HfspeechError
from hfspeech.files import read_json, read_lines


class Exclusions:
    """From a list of ids, one on each line, or from a saved `check --json`."""

    def __init__(self, path: str) -> None:
        lines = [line.strip() for line in read_lines(path) if line.strip()]
        self._splits: dict[str, set[str | None]] = {}  # by id; None stands for any split
        self.matched: list[str] = []
        if not "".join(lines[:1]).startswith("{"):
            self._splits = {line: {None} for line in lines}
            return
        try:
            for finding in read_json(path)["findings"]:
                # A repeated id also belongs to the first row, which is sound.
                if finding["kind"] != "duplicate_id" and finding["id"] is not None:
                    self._splits.setdefault(finding["id"], set()).add(finding["split"])
        except (KeyError, TypeError):
            raise HfspeechError(f"{path} is neither the output of `check --json` nor a list of ids.") from None

    def __len__(self) -> int:
        return len(self._splits)

    def rows(self, table: pa.Table, split: str, other_splits: set[str]) -> np.ndarray:
        """A finding in another of this run's splits is about another row, even if its id is the same."""
        ids = table["id"].to_pylist()
        found = [row for row, name in enumerate(ids) if self._splits.get(name, set()) - (other_splits - {split})]
        self.matched += [ids[row] for row in found]
        return np.array(found, int)
