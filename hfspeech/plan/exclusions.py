"""The rows that `--exclude` names: in a list of ids, one on each line, or in a saved `check --json`."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.files import PathLike, read_json, read_lines
from hfspeech.limits import NEARLY_ALL
from hfspeech.manifests.fields import FORMER_ID
from hfspeech.plan.spool import STORED, Chunk, losing
from hfspeech.splits import Role, roles_in
from hfspeech.stages.segments import COPY_SUFFIX
from hfspeech.stored.corpus import EXCLUDED, RECIPE, StoredCorpus

_APPENDED = "# Added by --append. These stay out when the corpus is built again."
_OF_ONE_COPY = ("min_", "max_", "ctc_infeasible", "too_short")  # kinds that say nothing of the row at other speeds
_SHARED_WITH_HELD_OUT = ("speaker_leak", "text_leak")
_OUTSIDE_ID = re.compile(r"[0-9a-f]{8}/")  # as made for audio outside the manifest's folder


@dataclass(frozen=True)
class Exclusion:
    id: str
    split: str | None = None  # of a finding, since another split may use its id for another row
    kind: str = "an id"
    is_standing: bool = False  # an append added it, so the command that built the corpus does not name it
    is_new: bool = True  # it is not from a corpus's own list
    place: str | None = None  # of its row's file, if the id would pass to a namesake that came before the row
    manifest: str | None = None  # of a finding that has no split, as a lone manifest is checked as `train`


@dataclass
class Exclusions:
    entries: list[Exclusion]
    places: dict[str, str] = field(default_factory=dict)  # by id
    matched: dict[Exclusion, dict[str, None]] = field(
        default_factory=lambda: defaultdict(dict)
    )  # the ids that each took
    spared: set[Exclusion] = field(default_factory=set)  # whose id another split has too

    @classmethod
    def read(cls, paths: list[str], previous: StoredCorpus, *, appends: bool) -> "Exclusions":
        """Of the list of `previous`, only what appends have added counts."""
        entries = [entry for path in paths for entry in _read(path)]
        entries = [replace(entry, is_standing=True) if appends and entry.is_new else entry for entry in entries]
        earlier = _read(previous.folder / EXCLUDED) if previous and (previous.folder / EXCLUDED).exists() else []
        earlier += [Exclusion(name, is_standing=True, is_new=False) for name in previous.unlisted_exclusions]
        places = {entry.id: entry.place for entry in (*earlier, *entries) if entry.place}
        return cls(list(dict.fromkeys([*entries, *(entry for entry in earlier if entry.is_standing)])), places)

    def apply(
        self, chunks: list[Chunk], apart: dict[str, set[str]], rejected: Collection[str], old: Collection[str]
    ) -> None:
        """Lose the listed rows, with their copies at other speeds.

        `apart` has, for each split, the others whose rows are not its own. An id that no row has, nor a row in
        `rejected`, also names one that has since gone under a prefix; first of all one that is not among the `old`.
        """
        if not self.entries:
            return
        if any(entry.manifest for entry in self.entries):
            self.entries = _with_splits(self.entries, chunks)
        by_id = _by_id(self.entries)
        exact, under_prefix = set(rejected), defaultdict(set)
        for chunk in chunks:
            for names in _names(chunk.load()):
                exact.update(by_id.keys() & names)
                for prefix, _, rest in (name.partition("/") for name in names):
                    if prefix == chunk.prefix and rest in by_id:
                        under_prefix[rest].add((prefix, chunk.input == STORED))
        for name, places in under_prefix.items():
            if name not in exact:
                prefixes = {prefix for prefix, _ in places}
                for prefix in prefixes.difference(old) or prefixes:
                    by_id[f"{prefix}/{name}"] += by_id[name]
            elif any(chunk.input == STORED for chunk in chunks) and any(entry.is_new for entry in by_id[name]):
                prefix = min(places)[0]
                if prefix not in old:
                    raise HfspeechError(
                        f"--exclude names {name!r}, which both the corpus and the new input have. For the new row, "
                        f"write {prefix}/{name}. For the old one, run --append --exclude without an input first."
                    )
        self._follow_places(chunks, by_id.keys())
        for chunk in chunks:
            table = chunk.load()
            if faults := self._faults(table, by_id, apart[chunk.split]):
                tables.save(chunk.path, losing(table, faults))

    def _follow_places(self, chunks: list[Chunk], listed: Collection[str]) -> None:
        """Refuse an id that has passed to another row, and note the places of those that might."""
        earlier = {place: name for name, place in self.places.items() if name in listed}
        for chunk in chunks:
            for name, _, place in _names(chunk.load()):
                if place in earlier and name not in listed and not name.endswith(f"/{earlier[place]}"):
                    raise HfspeechError(
                        f"The row that --exclude took as {earlier[place]!r} is now {name!r}. Their files have the "
                        "same name, so the ids go by the manifest's order. Correct the list, or restore the order."
                    )
                if name in listed and place != name and _OUTSIDE_ID.match(name):
                    self.places[name] = place

    def lose_copies(self, table: pa.Table) -> pa.Table:
        """For rows that have just been copied at other speeds, of which a list may name one."""
        by_id = _by_id(entry for entry in self.entries if entry.id != _original(entry.id))
        return losing(table, self._faults(table, by_id, set())) if by_id else table

    def warn_of_unmatched(self) -> None:
        names = {entry.id for entry in self.entries if entry.is_new} - {entry.id for entry in self.matched}
        if names:
            warn(f"{len(names):,} of the ids given to --exclude, such as {min(names)!r}, match no row.")

    @property
    def taken_by_command(self) -> list[str]:
        return sorted({name for entry, names in self.matched.items() if not entry.is_standing for name in names})

    @property
    def text(self) -> str:
        """The list that the corpus keeps. Ids that match no row stay in it, as their rows may be appended later."""
        sections: dict[bool, dict[str, None]] = {False: {}, True: {}}
        for entry in sorted(self.entries, key=lambda entry: entry.is_standing):
            for name in self.matched.get(entry) or [entry.id]:
                split = entry.split if entry in self.spared else ""
                line = f"{name}\t{split}\t{self.places.get(name, '')}".rstrip("\t")
                if line not in sections[False]:
                    sections[entry.is_standing][line] = None
        lines = [*sections[False], *([_APPENDED, *sections[True]] if sections[True] else [])]
        return "".join(f"{line}\n" for line in lines)

    def _faults(
        self, table: pa.Table, by_id: dict[str, list[Exclusion]], other_splits: set[str]
    ) -> dict[int, RowError]:
        faults = {}
        for row, names in enumerate(_names(table)):
            kinds = set()
            for name, entry in [(each, entry) for each in names for entry in by_id.get(each, ())]:
                if entry.split in other_splits:
                    self.spared.add(entry)
                else:
                    kinds.add(entry.kind)
                    self.matched[entry][names[0] if name in (names[0], names[-1]) else name] = None
            if kinds:
                faults[row] = RowError(
                    "excluded", f"listed as {', '.join(sorted(kinds))} in the file given to --exclude"
                )
        return faults


def _with_splits(entries: list[Exclusion], chunks: list[Chunk]) -> list[Exclusion]:
    """Each entry that names a manifest gets the split which was read from that, if there is only one."""
    splits = defaultdict(set)
    for chunk in chunks:
        for manifest in set(map(_manifest_of, chunk.load()["source"].to_pylist())):
            splits[manifest].add(chunk.split)
    only = {manifest: min(own) for manifest, own in splits.items() if len(own) == 1}
    return [replace(entry, split=only[entry.manifest]) if entry.manifest in only else entry for entry in entries]


def _manifest_of(source: str | None) -> str:
    return (source or "").rpartition(":")[0]


def _by_id(entries: Iterable[Exclusion]) -> dict[str, list[Exclusion]]:
    by_id = defaultdict(list)
    for entry in entries:
        by_id[entry.id].append(entry)
    return by_id


def _names(table: pa.Table) -> Iterator[tuple[str, str, str]]:
    """For each row: its id, that of its original, and the one that version 0.1.0 gave it."""
    for name, former in zip(table["id"].fill_null("").to_pylist(), tables.values(table, FORMER_ID), strict=True):
        yield name, _original(name), former or name


def _original(name: str) -> str:
    return re.sub(COPY_SUFFIX, "", name) if "-sp" in name else name


def _read(path: PathLike) -> list[Exclusion]:
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    if "".join(lines[:1]).startswith("{"):
        try:
            return _from_findings(read_json(path))
        except (AttributeError, KeyError, TypeError):
            raise HfspeechError(f"{path} is neither the output of `check --json` nor a list of ids.") from None
    is_new = Path(path).name != EXCLUDED or not Path(path).with_name(RECIPE).exists()
    entries, is_standing = [], False
    for line in lines:
        name, split, place, *_ = *line.split("\t"), "", ""
        is_standing |= line == _APPENDED
        if line != _APPENDED:
            entries.append(
                Exclusion(name.strip(), split or None, is_standing=is_standing, is_new=is_new, place=place or None)
            )
    return entries


def _from_findings(result: dict[str, Any]) -> list[Exclusion]:
    # A repeated id is also the first row's, which is kept.
    spared = {"duplicate_id", *(remark["kind"] for remark in result.get("remarks", ()) if remark["rows"])}
    splits, counts = result.get("splits", {}), Counter(finding["kind"] for finding in result["findings"])
    training = sum(splits[name]["written"] for name, role in roles_in(splits).items() if role is Role.TRAINING)
    for kind in _SHARED_WITH_HELD_OUT:
        if kind not in spared and counts[kind] >= NEARLY_ALL * training > 0:
            warn(f"--exclude leaves {kind} alone, since it is true of nearly every training row.")
            spared.add(kind)
    entries = []
    for finding in result["findings"]:
        name, kind = finding["id"], str(finding["kind"])
        if kind not in spared and name is not None:
            entry = Exclusion(name if kind.startswith(_OF_ONE_COPY) else _original(name), finding["split"], kind)
            is_lone = [*splits] == ["train"]
            entries.append(replace(entry, split=None, manifest=_manifest_of(finding["source"])) if is_lone else entry)
    return entries
