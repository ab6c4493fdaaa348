"""The flags for tracking and counting."""

import math
import re
from typing import Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import FILE, together

_FARTHEST = 100_000  # In pixels.

NamedPoints = tuple[str, list[tuple[float, float]]]


def _regions(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> list[NamedPoints]:
    """From "NAME=X,Y,X,Y...". Brackets and spaces may stand between the numbers, as drawing tools give them."""
    regions, kind = [], param.opts[0][1:]
    for number, text in enumerate(reversed(texts), 1):  # The root command reverses the line's flags.
        name, _, listed = text.rpartition("=")
        try:
            values = [float(word) for word in re.findall(r"[^\s,()\[\]]+", listed)]
        except ValueError:
            values = []
        points = list(zip(values[::2], values[1::2], strict=False))
        is_shape = len(points) == len(set(points)) == 2 if kind == "line" else len(set(points)) > 2
        if len(values) % 2 or not is_shape or not all(math.fabs(value) < _FARTHEST for value in values):
            wanted = (
                "two points, as in 0,300,640,300" if kind == "line" else "three or more points, as in 0,0,90,0,0,90"
            )
            raise click.BadParameter(f"expected {wanted}, not {text[:60]!r}.")
        regions.append((name.strip() or f"{kind} {number}", points))
    return regions


def _region_option(flag: str, name: str, summary: str) -> Any:
    return click.option(flag, name, multiple=True, callback=_regions, metavar="[NAME=]X,Y,...", help=summary)


tracking_options = together(
    click.option("-track", is_flag=True, help="Give each object an id that it keeps from frame to frame."),
    click.option(
        "-lost_sec",
        type=click.FloatRange(0, 3600),
        default=defaults.LOST_SEC,
        help="An unseen object keeps its id so long.",
    ),
    click.option("-mot", type=FILE, help="Save the tracks in MOTChallenge's format, as a .txt file."),
    _region_option("-line", "lines", "Count what crosses the line between two points, in pixels or fractions."),
    _region_option("-zone", "zones", "Count what is inside a polygon, and for how long."),
    click.option(
        "-count_at", type=click.Choice(["centre", "bottom"]), default="centre", help="The point of a box that counts."
    ),
    click.option("-events", type=FILE, help="Save each crossing, entry and exit as CSV."),
)
