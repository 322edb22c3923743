"""What a column for `--add` has to provide."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from hfspeech.columns import Column
from hfspeech.features.front_end import FrontEnd
from hfspeech.stages.batch import Batch

Learned = dict[str, Any]  # JSON, which the feature extractor saves
STATISTICS = "statistics"  # its key for the mean and deviation, of a column that has them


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
