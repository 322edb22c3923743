"""The stage that measures how each clip sounds. `check` always runs it, and `prepare` only for `--drop`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hfspeech.stages.batch import Batch

QUALITY_KINDS = frozenset({"noisy", "narrow_band", "long_silence", "cut_off", "flat_topped"})  # findings that need it
_PREFIX = "@quality_"


@dataclass(frozen=True)
class MeasureQuality:
    """Adds each field of the source audio's `Quality`, as a working column."""

    trimmed: bool = False  # the clips are about to lose the silence at their ends
    adds = ()

    @staticmethod
    def load_kernels() -> None:
        from hfspeech.audio.quality import measure_quality

        measure_quality(np.sin(np.arange(8000, dtype=np.float32)), 8000)

    def __call__(self, batch: Batch) -> Batch:
        from hfspeech.audio.quality import Quality, measure_quality  # loads Numba

        measured = [clip and measure_quality(clip.samples, clip.rate, trimmed=self.trimmed) for clip in batch.clips]
        return batch.with_columns(
            {
                _PREFIX + name: pa.array([quality and quality[field] for quality in measured], pa.float32())
                for field, name in enumerate(Quality._fields)
            }
        )


def quality_columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """What the stage added, by the fields' own names. Empty if it did not run."""
    return {name.removeprefix(_PREFIX): table[name] for name in table.column_names if name.startswith(_PREFIX)}
