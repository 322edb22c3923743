"""Which speakers' names stand for a person only within one recording, as `agent` and `customer` do."""

import re
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ROLE = re.compile(
    r"(?:agent|customer|client|caller|callee|operator|rep|representative|advis[eo]r|interviewer|interviewee|respondent"
    r"|moderator|host|guest|doctor|clinician|nurse|therapist|patient|teacher|student|user|assistant|left|right)"
)
_COUNTED = re.compile(r"(?:speaker|spkr?|s|person|participant|channel|ch)?[ _-]?(?:\d{1,2}(?:\.0)?|[a-h])")


def names_a_role(speakers: pa.ChunkedArray, recordings: pa.ChunkedArray) -> np.ndarray:
    """For each row. Any of these names may be one person's throughout, so the recordings decide."""
    names = speakers.drop_null().unique().to_pylist()
    roles = _mostly_in_talks([name for name in names if _ROLE.fullmatch(_bare(name))], speakers, recordings)
    counted = _is_in(speakers, [name for name in names if _COUNTED.fullmatch(_bare(name))])
    pairs = pa.table({"name": speakers, "recording": recordings}).filter(counted).drop_null()
    by_input: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for pair in pairs.group_by(pairs.column_names, use_threads=False).aggregate([]).to_pylist():
        by_input[pair["name"].rpartition("/")[0]].append((pair["name"], pair["recording"]))
    roles += [name for own in by_input.values() if _starts_anew(own) for name, _ in own]
    return _is_in(speakers, roles)


def _mostly_in_talks(names: list[str], speakers: pa.ChunkedArray, recordings: pa.ChunkedArray) -> list[str]:
    """Those of the names most of whose recordings have another speaker too."""
    if not names:
        return []
    pairs = pa.table({"name": speakers, "recording": recordings}).drop_null()
    pairs = pairs.group_by(pairs.column_names, use_threads=False).aggregate([])
    _, recording_of, voices = np.unique(pairs["recording"].to_numpy(), return_inverse=True, return_counts=True)
    votes = np.where(voices[recording_of] > 1, 1, -1)
    return [name for name in names if votes[_is_in(pairs["name"], [name])].sum() > 0]


def _starts_anew(pairs: list[tuple[str, int]]) -> bool:
    """Whether there are several conversations, and one name is in most, and the largest has about all the names."""
    voices = Counter(recording for _, recording in pairs)
    talks = {recording for recording, number in voices.items() if number > 1}
    heard_in = Counter(name for name, recording in pairs if recording in talks)
    recurs = max(heard_in.values(), default=0) > max(len(talks) / 2, 1)
    return recurs and len({name for name, _ in pairs}) <= max(voices.values()) + 1


def _bare(name: str) -> str:
    return name.rpartition("/")[2].strip().lower()


def _is_in(speakers: pa.ChunkedArray, names: list[str]) -> np.ndarray:
    return pc.is_in(speakers, pa.array(names, pa.string())).to_numpy()
