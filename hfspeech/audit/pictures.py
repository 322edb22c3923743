"""The pictures that cannot be SVG. Each has the same bytes on every run."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hfspeech.audit import charts

_COLOURS = ("#3b6fd4", "#e08a1e", "#2a9d78", "#b9529f", "#7a7f8a", "#c9453c")  # as in report.css
_INK, _RULE = "#5b6270", "#e1e4ea"
_ZOOM, _HEADING, _FOOT = 2, 22, 20
_QUIET_TO_LOUD = np.array([(8, 6, 24), (70, 18, 110), (180, 54, 112), (250, 138, 90), (253, 248, 190)])
_MAX_FRAMES, _MAX_BINS = 600, 128


def chart_png(chart: charts.Chart, legend: Sequence[str]) -> bytes:
    """For the dataset card, with its title, legend and caption drawn in."""

    def placed(points: Iterable[charts.Point]) -> list[charts.Point]:
        return [(x * _ZOOM, (y + _HEADING) * _ZOOM) for x, y in points]

    image = Image.new("RGB", (chart.width * _ZOOM, (_HEADING + charts.HEIGHT + _FOOT) * _ZOOM), "white")
    draw, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(10 * _ZOOM)
    for rule in chart.rules:
        draw.line(placed(rule), _RULE, _ZOOM)
    for shape in chart.shapes:
        draw.polygon(placed(shape.points), f"{_COLOURS[shape.series]}45")
        draw.line(placed(shape.points), _COLOURS[shape.series], _ZOOM)
    for label in chart.labels:
        draw.text(placed([(label.x, label.y)])[0], label.text, _INK, font, "rs" if label.anchor == "end" else "ms")
    draw.text(placed([(6, charts.HEIGHT + 12)])[0], chart.caption, _INK, font, "ls")
    x, y = placed([(6, -6)])[0]
    for text, colour in [(chart.title, _INK), *zip(legend, _COLOURS, strict=False)]:
        draw.text((x, y), text, colour, font, "ls")
        x += font.getlength(text) + 12 * _ZOOM
    return _encoded(image, "PNG")


def spectrogram(features: np.ndarray) -> bytes:
    """`(frames, bins)` as a JPEG, with the lowest bin at the bottom."""
    low, high = np.percentile(features, [2, 100])
    loudness = np.clip((features.T[::-1] - low) / max(high - low, 1e-6), 0, 1)
    image = Image.fromarray((255 * loudness).astype(np.uint8))
    image = image.resize((min(image.width, _MAX_FRAMES), min(image.height, _MAX_BINS)), Image.Resampling.BOX)
    stops = np.linspace(0, 255, len(_QUIET_TO_LOUD))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in _QUIET_TO_LOUD.T], axis=1)
    image.putpalette(palette.astype(np.uint8).tobytes())
    return _encoded(image.convert("RGB"), "JPEG")


def _encoded(image: Image.Image, format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format)
    return buffer.getvalue()
