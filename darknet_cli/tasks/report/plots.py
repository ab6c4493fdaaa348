"""Line plots on the unit square, as inline SVG. Importing a plotting library would take longer than the report."""

from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

from darknet_cli.tasks.report.markup import tag

INK, FAINT = "#1c2430", "#c3cbd6"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b5ea7", "#8c8c00")

_LEFT, _BOTTOM, _WIDTH, _HEIGHT = 60, 370, 520, 355


def line(xs: ArrayLike, ys: ArrayLike, colour: str, width: float = 2) -> Element:
    """Points that are NaN are left out."""
    points = np.column_stack([_LEFT + _WIDTH * np.asarray(xs), _BOTTOM - _HEIGHT * np.asarray(ys)])
    text = " ".join(f"{x:.1f},{y:.1f}" for x, y in points[~np.isnan(points).any(axis=1)].tolist())
    return tag("polyline", points=text, style=f"stroke:{colour};stroke-width:{width}")


def plot(across: str, up: str, *lines: Element) -> Element:
    parts = [
        tag("text", across, x=str(_LEFT + _WIDTH // 2), y=str(_BOTTOM + 42)),
        tag("text", up, transform=f"translate(18 {_BOTTOM - _HEIGHT // 2}) rotate(-90)"),
    ]
    for tick in np.linspace(0, 1, 6).tolist():
        colour = FAINT if tick else INK
        parts += [line([tick, tick], [0, 1], colour, 0.6), line([0, 1], [tick, tick], colour, 0.6)]
        parts.append(tag("text", f"{tick:.1f}", x=f"{_LEFT + _WIDTH * tick:.0f}", y=str(_BOTTOM + 20)))
        parts.append(tag("text", f"{tick:.1f}", x=str(_LEFT - 20), y=f"{_BOTTOM + 5 - _HEIGHT * tick:.0f}"))
    return tag("svg.plot", *parts, *lines, viewBox="0 0 600 420", role="img")
