"""The runs of `prepare` that would mend a kind of finding, each with what it costs these very rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.checking import phrases
from hfspeech.checking.findings import Group
from hfspeech.checking.kinds import BY_EXCLUDING, FOUND_BY, LEAKS, WARNINGS
from hfspeech.checking.verdict import MAX_COST, Advice
from hfspeech.columns import ROW, SPEED
from hfspeech.limits import NEARLY_ALL
from hfspeech.manifests.fields import COMMON
from hfspeech.options import Values
from hfspeech.scan.scanning import Scan
from hfspeech.splits import Role
from hfspeech.stages.batch import Batch, Stage, run_stages
from hfspeech.stages.labelling import KnownTokens, Label
from hfspeech.stages.text_rules import NormalizeText
from hfspeech.stored.figures import hours_by

_USUAL_LEVEL = "lufs:-23"
_PLACE = pa.schema({name: COMMON[name] for name in ("audio_path", "offset", "channel")})


def remedies(scan: Scan, groups: Sequence[Group], settings: Values) -> dict[str, Advice]:
    """By kind. One that loses no row takes the place of dropping."""
    found = {group.kind: _dropping(scan, group, settings) for group in groups if droppable_rows(scan, group)}
    found = {kind: advice for kind, advice in found.items() if kind not in FOUND_BY}  # `prepare` runs no model
    kinds = {*(group.kind for group in groups), *(reason for reasons in scan.reasons.values() for reason in reasons)}
    for kind, remedy in _LOSSLESS.items():
        if kind in kinds and (advice := remedy(scan, settings)):
            found[kind] = advice
    for group in (group for group in groups if group.by_model):
        found[group.kind] = Advice(f"{WARNINGS[group.kind]} To leave them out, {BY_EXCLUDING}")
    return found


def _droppable(scan: Scan) -> np.ndarray:
    return scan.of_shards(lambda shard: shard.role is Role.TRAINING or shard.carved)


def droppable_rows(scan: Scan, group: Group) -> int:
    """How many rows a build with `--drop` would lose. None, if that would be nearly all there are to train on."""
    rows = int(_droppable(scan)[group.positions].sum())
    return 0 if group.kind in LEAKS and rows >= NEARLY_ALL * np.count_nonzero(scan.training) else rows


def _dropping(scan: Scan, group: Group, settings: Values) -> Advice:
    rows, among = droppable_rows(scan, group), int(_droppable(scan).sum())
    cost = f"{rows:,} of {phrases.count(among, 'row')}"
    if rows > MAX_COST * among:
        return Advice(f"{WARNINGS[group.kind]} Leaving them out would cost {cost}.")
    spared = len(group.positions) - rows
    rest = f", and spares the {spared:,} in other splits than those for training." if spared else "."
    return Advice(f"--drop {group.kind} costs {cost}{rest}", {"drop": [*settings["drop"], group.kind]})


def _has_quota(settings: Values) -> bool:
    """Then other splits or ids would leave other rows."""
    return any(each.get("max_hours") or each.get("max_per_speaker") for each in (settings, *settings["inputs"]))


def _levelling(scan: Scan, settings: Values) -> Advice | None:
    if settings["level"]:
        return None
    return Advice(f"--level {_USUAL_LEVEL} brings all to one loudness, and costs no rows.", {"level": _USUAL_LEVEL})


def _splitting_by_speaker(scan: Scan, settings: Values) -> Advice | None:
    """Only carved splits can be made anew, and only small speakers leave the shares near what was asked."""
    shares, hours = settings["split"], list(hours_by(scan.table, "speaker").values())
    if not shares or settings["split_by"] == "speaker" or not _droppable(scan).all() or scan.job.for_synthesis:
        return None
    # Rows that were split by speaker keep their side, and any split goes by the speakers before their correction.
    is_corrected = any(entry.speaker is not None for entry in scan.plan.corrections.entries)
    if is_corrected or (scan.plan.sides and scan.plan.sides.keeps_apart("speaker")):
        return None
    if (
        _has_quota(settings)
        or scan.table["speaker"].null_count
        or len(shares) * max(hours) / sum(hours) > sum(shares.values()) + MAX_COST
    ):
        return None
    return Advice("--split-by speaker makes the splits anew, and costs no rows.", {"split_by": "speaker"})


def _writing_out_numbers(scan: Scan, settings: Values) -> Advice | None:
    label = next((stage for stage in scan.job.stages if isinstance(stage, Label)), None)
    if label is None or None in scan.plan.found.languages or "numbers" in settings["normalize"]:
        return None
    stages: list[Stage] = [NormalizeText(["numbers", *label.rules]), label, KnownTokens()]
    tried = (
        rows.filter(pc.match_substring_regex(rows["text"], r"\p{Nd}")) for rows in _rejected(scan, "unknown_token")
    )
    if not (mended := sum(len(run_stages(stages, Batch(rows)).table) for rows in tried)):
        return None
    text = f"--normalize numbers wins back {mended:,} of them, and costs no rows. Look over how it reads them."
    return Advice(text, {"normalize": ["numbers", *settings["normalize"]]})


def _rejected(scan: Scan, reason: str) -> Iterator[pa.Table]:
    """Those rows, as they were planned."""
    numbers = defaultdict(list)
    for shard, reject in scan.rejects():
        if reject["reason"] == reason:
            numbers[shard].append(reject[ROW])
    for shard, wanted in numbers.items():
        yield from (rows.filter(np.isin(rows[ROW].to_numpy(), wanted)) for rows in tables.load_batches(shard.path))


def _naming_by_path(scan: Scan, settings: Values) -> Advice | None:
    """It helps only if no clip is listed twice, and nothing chooses rows by their present ids."""
    has_own_options = any(each.keys() & {"columns", "where"} for each in settings["inputs"])
    if settings["columns"].get("id") == "" or has_own_options or _has_quota(settings):
        return None
    if settings["exclude"] or settings["corrections"] or settings["where"] or settings["split"]:
        return None
    places = pa.concat_tables(
        tables.conform(rows.filter(np.nan_to_num(tables.numbers(rows, SPEED), nan=1) == 1), _PLACE)
        for shard in scan.plan.shards
        for rows in tables.load_batches(shard.path)
    )
    if places["audio_path"].null_count or len(places.group_by(_PLACE.names, use_threads=False).aggregate([])) < len(
        places
    ):
        return None
    return Advice(
        "--column id= names every row by its path, and costs no rows.", {"columns": settings["columns"] | {"id": ""}}
    )


_LOSSLESS = {
    "uneven_level": _levelling,
    "speaker_leak": _splitting_by_speaker,
    "unknown_token": _writing_out_numbers,
    "duplicate_id": _naming_by_path,
}
