"""The columns that `--add` offers. `prepare`, `add_columns` and the processor all run their stages."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.audio.decode import Clip
from hfspeech.columns import DURATION_LABELS, SPEED, Column
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features import spectrogram
from hfspeech.features.cmvn import cmvn_from_dict
from hfspeech.features.codec import AUDIO_CODES, Codec
from hfspeech.features.front_end import FrontEnd
from hfspeech.stages.batch import Batch
from hfspeech.stages.normalizing import Normalize

Learned = dict[str, Any]  # JSON, which the feature extractor saves
STATISTICS = "statistics"  # its key for the mean and deviation, of a column that has them

_FLOATS = pa.list_(pa.float32())


@dataclass(frozen=True)
class AddedColumn:
    """A stage that adds one column. `prepare`, `add_columns` and the processor all run it."""

    front_end: FrontEnd
    learned: Learned = field(default_factory=dict)

    column: ClassVar[Column]
    needs: ClassVar[str] = "audio"  # the conditioned clips, or the name of a column
    before_conditioning: ClassVar[bool] = False  # it takes the clips as they were decoded

    @property
    def adds(self) -> tuple[Column, ...]:
        return (self.column,)

    def learn(self, rows: Iterable[pa.Table]) -> Learned:
        """`learned`, extended by what these rows teach before their audio is decoded. Training rows come first."""
        return self.learned

    def published(self, learned: Learned, rows: pa.Table) -> Learned:
        """`learned`, without what only rows other than these, the stored ones, would tell."""
        return learned

    def __call__(self, batch: Batch) -> Batch:
        """Add the column. If it has statistics, they are applied afterwards."""
        raise NotImplementedError


class SpeakerId(AddedColumn):
    column = Column("speaker_id", pa.int32(), "The speaker's number. The processor holds the list.", padding=0)
    needs = "speaker"

    def learn(self, rows: Iterable[pa.Table]) -> Learned:
        """Speakers are numbered as they first appear, so a known one never changes number."""
        speakers = dict.fromkeys(self.learned.get("speakers", ()))
        for table in rows:
            speakers.update(dict.fromkeys(map(tables.as_text, tables.values(table, "speaker"))))
        return {"speakers": [speaker for speaker in speakers if speaker is not None]}

    def published(self, learned: Learned, rows: pa.Table) -> Learned:
        """A speaker whose rows were all left out gives up the name, and not the number."""
        stored = set(rows["speaker"].unique().to_pylist())
        return {
            "speakers": [name if name in stored else f"(unused {at})" for at, name in enumerate(learned["speakers"])]
        }

    def __call__(self, batch: Batch) -> Batch:
        numbers = {speaker: number for number, speaker in enumerate(self.learned["speakers"])}

        def look_up(speaker: str | None) -> int:
            if speaker is None:
                raise RowError("no_speaker", "speaker_id needs the row's speaker")
            if speaker not in numbers:
                raise RowError("no_speaker", f"{speaker!r} is not among the {len(numbers)} numbered speakers")
            return numbers[speaker]

        batch, ids = batch.map_rows(look_up, map(tables.as_text, tables.values(batch.table, "speaker")))
        return batch.with_columns({self.column.name: pa.array(ids, self.column.type)})


class Snr(AddedColumn):
    column = Column("snr", pa.float32(), "The estimated signal-to-noise ratio, in dB.", padding=0)

    def __call__(self, batch: Batch) -> Batch:
        from hfspeech.audio import measure  # loads Numba

        values = [clip and measure.snr(clip.samples, clip.rate) for clip in batch.clips]
        return batch.with_columns({self.column.name: pa.array(values, self.column.type)})


class Bandwidth(AddedColumn):
    column = Column("bandwidth", pa.float32(), "The highest frequency that holds sound, in Hz.", padding=0)

    def __call__(self, batch: Batch) -> Batch:
        from hfspeech.audio import measure  # loads Numba

        values = [clip and measure.bandwidth(clip.samples, clip.rate) for clip in batch.clips]
        return batch.with_columns({self.column.name: pa.array(values, self.column.type)})


@dataclass(frozen=True)
class _Contour(AddedColumn):
    def __post_init__(self) -> None:
        if not (self.front_end.has_features and self.front_end.reads_audio):
            raise HfspeechError(
                f"{self.column.name} is measured in the audio, on the frames of its features, so it cannot go with "
                f"--features {self.front_end.feature_type}. Give audio, and a preset such as --features parakeet."
            )

    def by_frame(self, samples: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, batch: Batch) -> Batch:
        batch, rows = batch.map_rows(self._measure, batch.clips, tables.values(batch.table, DURATION_LABELS.name))
        return batch.with_columns({self.column.name: pa.array(rows, self.column.type)})

    def _measure(self, clip: Clip | None, durations: list[int] | None) -> np.ndarray:
        if clip is None:
            raise RowError("missing_audio", f"{self.column.name} needs audio, but the row names only stored features")
        values = self.by_frame(clip.samples)
        if durations is None:
            return values.astype(np.float32)
        if sum(durations) != len(values) or min(durations) < 0:
            raise RowError("bad_alignment", f"durations that sum to {sum(durations)} do not fit {len(values)} frames")
        return spectrogram.phone_means(values, durations).astype(np.float32)


class Pitch(_Contour):
    column = Column(
        "pitch", _FLOATS, "Log pitch, normalised, for each phone or else each frame.", padding=0, has_statistics=True
    )

    def by_frame(self, samples: np.ndarray) -> np.ndarray:
        return spectrogram.log_pitch(samples, self.front_end.sampling_rate, self.front_end.spectrogram.framing)


class Energy(_Contour):
    column = Column(
        "energy", _FLOATS, "Energy, normalised, for each phone or else each frame.", padding=0, has_statistics=True
    )

    def by_frame(self, samples: np.ndarray) -> np.ndarray:
        return spectrogram.energy(samples, self.front_end.spectrogram.framing)


class AudioCodes(AddedColumn):
    """`learned` is the codec: its `model` and, once that is looked up, its `codebooks` and `sampling_rate`."""

    column = Column(
        AUDIO_CODES,
        pa.list_(pa.list_(pa.int32())),
        "The codec's (frames, codebooks) array.",
        padding=0,
        mask="audio_codes_mask",
    )
    before_conditioning = True  # by way of the features' rate, a clip could lose its upper frequencies

    @property
    def adds(self) -> tuple[Column, ...]:
        return (replace(self.column, width=self._codec.codebooks),)

    @property
    def _codec(self) -> Codec:
        if not self.learned.get("model"):
            raise HfspeechError(
                "audio_codes needs a codec. Pass --codec MODEL or, in Python, the feature extractor of "
                "hfspeech.load_processor(corpus)."
            )
        if "sampling_rate" in self.learned:
            return Codec(**self.learned)
        return Codec.named(self.learned["model"], self.learned.get("codebooks"))

    def learn(self, rows: Iterable[pa.Table]) -> Learned:
        return asdict(self._codec)

    def __call__(self, batch: Batch) -> Batch:
        codec = self._codec

        def encode(clip: Clip | None, speed: float | None) -> np.ndarray:
            if clip is None:
                raise RowError("missing_audio", "a codec needs audio, but the row names only stored features")
            samples = self.front_end.condition(clip.samples, clip.rate * (speed or 1.0), codec.sampling_rate)
            if not len(samples):
                raise RowError("too_short", "the clip has no samples")
            return codec.encode(samples)

        batch, codes = batch.map_rows(encode, batch.clips, tables.values(batch.table, SPEED))
        frames = np.concatenate([np.empty((0, codec.codebooks), np.int32), *codes])
        return batch.with_columns({self.column.name: tables.matrices_to_column(frames, map(len, codes))})


ADDED = {kind.column.name: kind for kind in (SpeakerId, Snr, Bandwidth, Pitch, Energy, AudioCodes)}


def added_stages(names: Iterable[str], front_end: FrontEnd, learned: Mapping[str, Learned]) -> list[AddedColumn]:
    """A stage for each name, which knows what `learned` holds under that name."""
    stages: list[AddedColumn] = []
    for name in dict.fromkeys(names):
        if name not in ADDED:
            raise HfspeechError(f"There is no column {name!r} to add. Choose from: {', '.join(ADDED)}.")
        stages.append(ADDED[name](front_end, learned.get(name, {})))
    return stages


def normalizing(stages: Iterable[AddedColumn]) -> list[Normalize]:
    """The stages that apply the statistics which these have learned."""
    return [
        Normalize(cmvn_from_dict(stage.learned[STATISTICS]), stage.column.name)
        for stage in stages
        if STATISTICS in stage.learned
    ]
