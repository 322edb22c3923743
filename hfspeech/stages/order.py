"""The one order of the stages. The scan, the steps and the processor each say which they want."""

from collections.abc import Sequence

from hfspeech.features.front_end import FrontEnd
from hfspeech.stages.added import AddedColumn
from hfspeech.stages.alignment import Align
from hfspeech.stages.batch import Stage
from hfspeech.stages.waveforms import (
    ConditionAudio,
    Decode,
    DecodeAndMeasure,
    Features,
    KeepAudio,
    LoadFeatures,
    MeasureQuality,
)


def stages_for(
    front_end: FrontEnd,
    *,
    decodes: bool = True,
    audio_column: str | None = None,
    shows_local_paths: bool = False,
    measures: bool = False,
    judges_sound: bool = False,
    conditions: bool = True,
    computes_features: bool = False,
    keeps_audio: bool = False,
    aligns: bool = False,
    added: Sequence[AddedColumn] = (),
    last: Sequence[Stage] = (),
) -> list[Stage]:
    """`last` are those that need no audio, such as labelling and normalising."""
    spares_stored = front_end.reads_stored_features and not keeps_audio
    decode = Decode(spares_stored, audio_column, front_end.reads_audio, shows_local_paths)
    wanted: list[tuple[bool, Stage]] = [
        (decodes, DecodeAndMeasure(decode) if measures else decode),
        (judges_sound, MeasureQuality(front_end.trim_silence)),
        *((stage.before_conditioning, stage) for stage in added),
        (conditions, ConditionAudio(front_end)),
        (conditions and decodes, LoadFeatures(front_end)),
        (computes_features and front_end.has_features, Features(front_end)),
        (keeps_audio, KeepAudio(front_end, audio_column)),
        (aligns, Align(front_end)),
        *((not stage.before_conditioning, stage) for stage in added),
    ]
    return [*(stage for is_wanted, stage in wanted if is_wanted), *last]
