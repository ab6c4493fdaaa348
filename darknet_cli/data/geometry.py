"""Where a detector's training image lands in the sample: jitter, resize, letterbox, flip and the mosaic's shift."""

from random import Random
from typing import NamedTuple

from darknet_cli.data.pixels import Affine
from darknet_cli.data.settings import Augmentation

# A crop narrower than this share of the image shows nothing to learn from.
_SMALLEST_CROP = 0.02


class Cut(NamedTuple):
    """One side of a mosaic's dividing line."""

    at: int
    beyond: bool


class Axis(NamedTuple):
    """In pixels of the sample, along one axis."""

    # A point at the fraction u of the image lands at origin + u · scale. A mirrored image has a negative scale.
    origin: float
    scale: float
    # The pixels that this image fills.
    start: int
    stop: int
    # Its boxes are clipped to these.
    low: float
    high: float

    @property
    def covered(self) -> bool:
        ends = self.origin, self.origin + self.scale
        return min(ends) <= self.start and max(ends) >= self.stop


class CropGeometry(NamedTuple):
    x: Axis
    y: Axis

    def source(self, width: int, height: int) -> Affine:
        """The map from the filled pixels to an image of this size."""
        across, down = width / self.x.scale, height / self.y.scale
        return across, 0, (self.x.start - self.x.origin) * across, 0, down, (self.y.start - self.y.origin) * down


def random_geometry(
    settings: Augmentation, generator: Random, aspect: float, width: int, height: int, cuts: tuple[Cut, Cut] | None
) -> CropGeometry:
    """Frame an image whose width is `aspect` times its height. With `cuts`, it fills one quadrant of a mosaic."""
    zoom_before, zoom_after = _zoom(settings.resize, generator), _zoom(settings.resize, generator)
    to_corner = generator.random() < 0.5
    excess = aspect * height / width if settings.letter_box else 1
    axes = []
    for length, widening, cut in zip((width, height), (1 / excess, excess), cuts or (None, None), strict=True):
        # How far each edge moves inwards, as a share of the image.
        margin = max(0, widening - 1) / 2
        before = generator.uniform(-settings.jitter, settings.jitter) + zoom_before - margin
        after = generator.uniform(-settings.jitter, settings.jitter) + zoom_after - margin
        if 1 - before - after < _SMALLEST_CROP:
            before = after = -margin
        if cut and to_corner:
            before, after = (before + after, 0) if cut.beyond else (0, before + after)
        axes.append(_axis(before, after, length, cut, settings.mosaic_bound))
    x, y = axes
    if settings.flip and generator.random() < 0.5:
        x = Axis(x.origin + x.scale, -x.scale, *x[2:])
    return CropGeometry(x, y)


def _zoom(resize: float, generator: Random) -> float:
    """`resize` above 1 zooms in or out by up to that factor; below 1 it only zooms out."""
    if resize == 1 or resize <= 0:
        return 0
    return generator.uniform((1 - max(resize, 1 / resize)) / 2, (1 - 1 / max(resize, 1)) / 2)


def _axis(before: float, after: float, length: int, cut: Cut | None, bound: bool) -> Axis:
    scale = length / (1 - before - after)
    origin = -before * scale
    if cut is None:
        return Axis(origin, scale, 0, length, 0, length)
    # The crop keeps its full size. Its edge meets the cut, or passes it so that no padding shows there.
    if cut.beyond:
        edge = max(0, cut.at + min(0, before) * length)
        return Axis(origin + edge, scale, cut.at, length, cut.at if bound else edge, length)
    edge = min(length, cut.at - min(0, after) * length)
    return Axis(origin + edge - length, scale, 0, cut.at, 0, cut.at if bound else edge)
