"""Between the passes: from the shards' sums to what each column is normalised with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hfspeech.columns import INPUT_FEATURES
from hfspeech.errors import warn
from hfspeech.features.cmvn import Cmvn, cmvn_from_dict, cmvn_to_dict
from hfspeech.pool import Pool
from hfspeech.scan.result import Scan
from hfspeech.scan.shard import Sums, load_sums, sum_remaining
from hfspeech.stages.added import STATISTICS, AddedColumn, Learned
from hfspeech.stages.statistics import EVERYONE, Normalize, accumulate


@dataclass(frozen=True)
class Statistics:
    features: Cmvn | str | None  # as the feature extractor takes it: statistics, "speaker", "utterance" or None
    speakers: dict[str, dict[str, Cmvn]]  # by split, if the features go by speaker
    added: dict[str, Learned]  # by column

    @property
    def cmvn(self) -> Cmvn | None:
        """The features' statistics, if one set serves all rows."""
        return self.features if isinstance(self.features, Cmvn) else None

    def normalizers(self, split: str, speakers: set[str]) -> list[Normalize]:
        """The stages for a shard. Only its own speakers' statistics need travel to the worker."""
        stages = [
            Normalize(cmvn_from_dict(learned[STATISTICS]), name)
            for name, learned in self.added.items()
            if STATISTICS in learned
        ]
        if self.features == "speaker":
            stages.append(Normalize({speaker: self.speakers[split][speaker] for speaker in speakers}))
        elif self.features is not None:
            stages.append(Normalize(self.features))
        return stages


def known_statistics(cmvn: str | Cmvn, added: Sequence[AddedColumn]) -> Statistics | None:
    """The statistics, unless some of them have to come from the rows themselves."""
    if cmvn in ("global", "speaker"):
        return None
    if any(stage.column.has_statistics and STATISTICS not in stage.learned for stage in added):
        return None
    return Statistics(None if cmvn == "none" else cmvn, {}, {stage.column.name: stage.learned for stage in added})


def take_statistics(scan: Scan, cmvn: str | Cmvn, pool: Pool) -> Statistics:
    """`cmvn` is the recipe's: a mode, or statistics that were given."""
    by_split = _merge_sums(scan, pool)
    training: Sums = {}
    for split in scan.learned_from:
        accumulate(training, by_split[split].items())

    added = {stage.column.name: dict(stage.learned) for stage in scan.job.added}
    for name, learned in added.items():
        if (name, EVERYONE) in training:
            learned.setdefault(STATISTICS, cmvn_to_dict(training[name, EVERYONE]))
    for stage in scan.job.added:
        added[stage.column.name] = stage.published(added[stage.column.name], scan.table)
    match cmvn:
        case "none":
            return Statistics(None, {}, added)
        case "global":
            return Statistics(training[INPUT_FEATURES.name, EVERYONE], {}, added)
        case "speaker":
            speakers = {
                split: {speaker: part for (name, speaker), part in sums.items() if name == INPUT_FEATURES.name}
                for split, sums in by_split.items()
            }
            return Statistics(cmvn, speakers, added)
        case Cmvn() if (INPUT_FEATURES.name, EVERYONE) in training:
            _warn_if_foreign(cmvn, training[INPUT_FEATURES.name, EVERYONE])
    return Statistics(cmvn, {}, added)


def _merge_sums(scan: Scan, pool: Pool) -> dict[str, Sums]:
    """Add up each split's sums. Going in shard order makes the result the same for any number of workers."""
    dropped = {} if scan.job.writer else scan.dropped  # whose statistics were given
    list(pool.each(sum_remaining, [(scan.job, shard, set(rows)) for shard, rows in dropped.items()]))
    by_split: dict[str, Sums] = defaultdict(dict)
    for shard in scan.plan.shards:
        path = scan.job.file(shard, "remaining" if shard in dropped else "sums")
        accumulate(by_split[shard.split], load_sums(path).items())
    return by_split


def _warn_if_foreign(given: Cmvn, own: Cmvn) -> None:
    shifts = (own.mean - given.mean) * given.istd
    if abs(shift := shifts.mean()) > 1 or np.median(np.abs(shifts)) > 1:
        warn(
            f"With the statistics given to --cmvn, the normalised features have a mean of {shift:+.2f}, not 0. They "
            "probably came from other features: check the type, rate and scale, or use --cmvn global."
        )
