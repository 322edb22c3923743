"""The report's pictures. Each has the same bytes on every run."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

COLOURS = ("#3b6fd4", "#e08a1e", "#2a9d78", "#b9529f", "#7a7f8a", "#c9453c")
_STYLE: Any = {
    "font.size": 10,
    "font.family": "sans-serif",
    "svg.fonttype": "none",
    "svg.hashsalt": "hfspeech",
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), "#5b6270"),
}


def _axes(width: float, label: str) -> Axes:
    # Fixed margins: automatic layout would draw everything twice.
    axes = Figure((width, 2.5)).add_axes((0.55 / width, 0.2, 1 - 0.7 / width, 0.75))
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    return axes


def _render(axes: Axes, kind: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a split may be named in any script
        axes.figure.savefig(buffer, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else None)  # type: ignore[union-attr]
    return buffer.getvalue()


@matplotlib.rc_context(_STYLE)
def histogram(by_split: Mapping[str, np.ndarray], label: str, *, standalone: bool = False) -> bytes:
    """Each split as a share of its own rows. SVG for the report; `standalone`, a PNG with a legend for the card."""
    axes = _axes(6.4 if standalone else 3.7, label)
    finite = {split: values[np.isfinite(values)] for split, values in by_split.items()}
    everything = np.concatenate(list(finite.values()))
    # The outermost bins take in the tails, or one outlier would flatten the picture.
    low, high = np.percentile(everything, [0.2, 99.8]) if len(everything) else (0, 1)
    edges = np.histogram_bin_edges([low, high + 1e-3], int(np.clip(np.sqrt(len(everything)) * 1.5, 8, 40)))
    for index, (split, values) in enumerate(finite.items()):
        shares = np.histogram(np.clip(values, low, high), edges)[0] * 100 / max(len(values), 1)
        colour = COLOURS[index % len(COLOURS)]
        axes.stairs(
            shares, edges, fill=True, facecolor=f"{colour}45", edgecolor=colour, linewidth=1.3, label=f" {split}"
        )
    axes.set_ylabel("% of rows")
    if standalone:
        axes.legend(frameon=False, loc="upper right")
    return _render(axes, "png" if standalone else "svg")


@matplotlib.rc_context(_STYLE)
def curve(values: np.ndarray, label: str) -> bytes:
    axes = _axes(5.6, "Feature bin")
    axes.plot(values, color=COLOURS[0], linewidth=1.8)
    axes.set_ylabel(label)
    return _render(axes, "svg")


def spectrogram(features: np.ndarray) -> bytes:
    """`(frames, bins)` to a JPEG of one pixel for each value."""
    buffer = io.BytesIO()
    imsave(
        buffer,
        features.T,
        np.percentile(features, 2),
        features.max(),
        cmap="magma",
        format="jpeg",
        origin="lower",
        pil_kwargs={"quality": 92},
    )
    return buffer.getvalue()
