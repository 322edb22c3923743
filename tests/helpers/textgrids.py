"""Writing the TextGrids that tests align with."""

from praatio import textgrid


def write_grid(path, tier, intervals):
    grid, starts = textgrid.Textgrid(), [0, *(end for _, end in intervals)]
    grid.addTier(
        textgrid.IntervalTier(
            tier, [(start, end, label) for start, (label, end) in zip(starts, intervals, strict=False)]
        )
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    grid.save(str(path), "long_textgrid", includeBlankSpaces=False)
