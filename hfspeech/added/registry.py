"""The columns that can be added, by name."""

import pkgutil
from collections.abc import Iterable, Mapping, Sequence

from hfspeech.added.base import STATISTICS, AddedColumn, Learned
from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import cmvn_from_dict
from hfspeech.features.front_end import FrontEnd
from hfspeech.stages.audio import Condition
from hfspeech.stages.batch import Stage
from hfspeech.stages.statistics import Normalize

ADDED = {
    "speaker_id": "hfspeech.added.speaker_id:SpeakerId",
    "snr": "hfspeech.added.quality:Snr",
    "bandwidth": "hfspeech.added.quality:Bandwidth",
    "pitch": "hfspeech.added.prosody:Pitch",
    "energy": "hfspeech.added.prosody:Energy",
    "audio_codes": "hfspeech.added.audio_codes:AudioCodes",
}


def added_stages(names: Iterable[str], front_end: FrontEnd, learned: Mapping[str, Learned]) -> list[AddedColumn]:
    """A stage for each name, which knows what `learned` holds under that name."""
    stages = []
    for name in dict.fromkeys(names):
        if name not in ADDED:
            raise HfspeechError(f"There is no column {name!r} to add. Choose from: {', '.join(ADDED)}.")
        stages.append(pkgutil.resolve_name(ADDED[name])(front_end, learned.get(name, {})))
    return stages


def with_conditioning(added: Sequence[AddedColumn], front_end: FrontEnd, outputs: Sequence[Stage] = ()) -> list[Stage]:
    """`Condition`, then `outputs`, with each added column's stage before or after them, as it needs."""
    before = [stage for stage in added if stage.before_conditioning]
    return [*before, Condition(front_end), *outputs, *(stage for stage in added if not stage.before_conditioning)]


def normalizing(stages: Iterable[AddedColumn]) -> list[Normalize]:
    """The stages that apply the statistics which these have learned."""
    return [
        Normalize(cmvn_from_dict(stage.learned[STATISTICS]), stage.column.name)
        for stage in stages
        if STATISTICS in stage.learned
    ]
