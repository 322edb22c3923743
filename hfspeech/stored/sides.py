"""What a corpus remembers of `--split`: the side of each row and of each group, by hashes that hold no name."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.stages.segments import key_of, originals
from hfspeech.stored.people import names_a_role
from hfspeech.text.normalize import sentence_key, wording

FILE = "sides.arrow"
TRAINING, UNKNOWN = -1, -2  # any other side is a carved split's position
NO_KEY = 0

# The ways to group rows, by the keys that two sides may not share. Their order is part of the stored format.
GROUPINGS = {
    "speaker and recording": ("speaker", "recording"),
    "speaker": ("speaker",),
    "recording": ("recording",),
    "text": ("text",),
}
GROUP_KEYS = ("speaker", "recording", "text")
_SCHEMA = pa.schema({"key": pa.int64(), "side": pa.int16(), "by": pa.int8(), "stored": pa.bool_()})


class Keys(NamedTuple):
    """A hash of each kind for each row. A row is known again by its `clip`, or by its `label` if its audio changed."""

    clip: np.ndarray
    label: np.ndarray  # its id, speaker and sentence together
    speaker: np.ndarray
    recording: np.ndarray
    text: np.ndarray
    unnamed: np.ndarray  # the voices of its recording that have no name, or only a role

    @classmethod
    def of(
        cls,
        ids: pa.ChunkedArray,
        speakers: pa.ChunkedArray,
        sentences: np.ndarray,
        clips: pa.ChunkedArray,
        recordings: pa.ChunkedArray,
    ) -> "Keys":
        people, names = name_keys(speakers), name_keys(originals(ids))
        recording = recordings.fill_null(NO_KEY).to_numpy()
        return cls(
            clip=clips.fill_null(NO_KEY).to_numpy(),
            label=(names * 31 + people) * 31 + sentences,
            speaker=people,
            recording=recording,
            text=sentences ^ 1,  # or a speaker could be taken for a sentence
            unnamed=np.where(recording == NO_KEY, NO_KEY, recording ^ 1),
        )

    def without_speakers(self, rows: np.ndarray) -> "Keys":
        return self._replace(speaker=np.where(rows, NO_KEY, self.speaker))

    def take(self, rows: np.ndarray) -> "Keys":
        return Keys(*(keys[rows] for keys in self))


def name_keys(names: pa.ChunkedArray) -> np.ndarray:
    encoded = names.combine_chunks().dictionary_encode()
    distinct = np.array([*map(key_of, encoded.dictionary.to_pylist()), NO_KEY], np.int64)
    return distinct[encoded.indices.fill_null(-1).to_numpy()]


def sentence_keys(texts: pa.ChunkedArray) -> np.ndarray:
    return np.fromiter(map(sentence_key, map(wording, texts.fill_null("").to_pylist())), np.int64, len(texts))


@dataclass(frozen=True)
class Sides:
    shares: dict[str, float]  # of the carved splits
    table: pa.Table = field(default_factory=_SCHEMA.empty_table)  # sorted by key
    is_trial: bool = False  # chosen among the few rows of a --limit, so they bind no later run

    @classmethod
    def load(cls, folder: Path) -> "Sides | None":
        if not (path := folder / FILE).exists():
            return None
        try:
            table = tables.load(path)
            about = table.schema.metadata
            return cls(json.loads(about[b"shares"]), table.cast(_SCHEMA), json.loads(about[b"is_trial"]))
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            raise HfspeechError(f"{path} is damaged. Fetch it again, or delete it to split the rows anew.") from None

    def save(self, folder: Path, stored: Iterable[np.ndarray]) -> None:
        """`stored` are the keys of the rows that the corpus holds. No other is pushed."""
        is_stored = np.isin(self.table["key"].to_numpy(), np.concatenate([*stored]))
        table = tables.put(self.table, stored=is_stored).combine_chunks()
        about = {"shares": json.dumps(self.shares), "is_trial": json.dumps(self.is_trial)}
        tables.save(folder / FILE, table.replace_schema_metadata(about))

    def keeps_apart(self, group: str) -> bool:
        """Whether all its rows were split by this, so that to ask for it changes no row's side."""
        return all(list(GROUPINGS)[number].startswith(group) for number in self.table["by"].unique().to_pylist())

    def look_up(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each key's side, and the position in GROUPINGS of how that was decided."""
        found = pc.index_in(pa.array(keys, pa.int64()), self.table["key"].combine_chunks())
        side, by = (self.table[name].take(found).fill_null(UNKNOWN).to_numpy().astype(int) for name in ("side", "by"))
        return side, by

    def with_rows(self, keys: Keys, sides: np.ndarray, by: np.ndarray) -> "Sides":
        """Remember these rows and their groups too. A known key keeps its side; of a new one's, a held-out one wins."""
        parts = [(keys.clip, sides, by), (keys.label, sides, by)]
        for number, kinds in enumerate(GROUPINGS.values()):
            parts += [(getattr(keys, kind)[by == number], sides[by == number], by[by == number]) for kind in kinds]
        is_unnamed = (by == list(GROUPINGS).index("speaker")) & (keys.speaker == NO_KEY)  # so it went by its recording
        parts.append((keys.unnamed[is_unnamed], sides[is_unnamed], by[is_unnamed]))
        key, side, how = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-side, kind="stable")
        order = order[key[order] != NO_KEY]
        new = {"key": key[order], "side": side[order], "by": how[order], "stored": np.zeros(len(order), bool)}
        return self._followed_by(pa.table(new).cast(_SCHEMA))

    def joined(self, other: "Sides") -> "Sides":
        """With all that `other` remembers, if the two agree wherever both do."""
        if self.is_trial or other.is_trial:
            return other if self.is_trial else self
        ours, _ = self.look_up(other.table["key"].to_numpy())
        agree = self.shares == other.shares and ((ours == UNKNOWN) | (ours == other.table["side"].to_numpy())).all()
        return self._followed_by(other.table) if agree else self

    def for_shares(self, shares: dict[str, float]) -> "Sides":
        """Forget as little as other shares need: a split that shrinks, and the training side if any split grows."""
        names = list(shares)
        moved = [names.index(name) if shares.get(name, 0) >= share else UNKNOWN for name, share in self.shares.items()]
        kept = [name for name, side in zip(self.shares, moved, strict=True) if side != UNKNOWN]
        needs_rows = any(name not in kept or share > self.shares[name] for name, share in shares.items())
        side = np.array([*moved, UNKNOWN if needs_rows else TRAINING], np.int16)[self.table["side"].to_numpy()]
        return Sides(shares, tables.put(self.table, side=side).filter(side != UNKNOWN))

    def _followed_by(self, table: pa.Table) -> "Sides":
        both = pa.concat_tables([self.table, table])
        return replace(self, table=both.take(np.unique(both["key"].to_numpy(), return_index=True)[1]))


def has_only_a_role(speakers: pa.ChunkedArray, recordings: pa.ChunkedArray, memory: Sides | None) -> np.ndarray:
    """Which rows' speakers are other people in each recording. A name that has been given a side is one person's."""
    is_role = names_a_role(speakers, recordings)
    return is_role & (memory.look_up(name_keys(speakers))[0] == UNKNOWN) if memory and is_role.any() else is_role
