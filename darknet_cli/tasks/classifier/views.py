"""The ways in which Darknet's verbs show a picture to a classifier."""

from collections.abc import Callable
from typing import NamedTuple

from darknet_cli.network.pictures import Placement, centre_crop, letterbox, stretch

Size = tuple[int, int]  # Width and height.

_SHIFT = 32
_SHORT_SIDES = (224, 288, 320, 352, 384)


class View(NamedTuple):
    size: Size  # At which the network runs.
    placement: Placement


Views = Callable[[Size, Size], list[View]]  # From the sizes of the picture and of the network.


def centre(picture: Size, network: Size) -> list[View]:
    return [View(network, centre_crop(*picture, *network))]


def stretched(picture: Size, network: Size) -> list[View]:
    return [View(network, stretch(*picture, *network))]


def letterboxed(picture: Size, network: Size) -> list[View]:
    return [View(network, letterbox(*picture, *network))]


def ten_crops(picture: Size, network: Size) -> list[View]:
    """Darknet's five windows on a slightly larger picture (not centred on it), and the same on its mirror image."""
    offsets = (-_SHIFT, -_SHIFT), (_SHIFT, -_SHIFT), (0, 0), (-_SHIFT, _SHIFT), (_SHIFT, _SHIFT)
    larger = network[0] + _SHIFT, network[1] + _SHIFT
    plain = [Placement(*larger, -x, -y) for x, y in offsets]
    mirrored = [Placement(*larger, x - _SHIFT, -y, mirrored=True) for x, y in offsets]
    return [View(network, window) for window in plain + mirrored]


def whole(picture: Size, network: Size) -> list[View]:
    return stretched(picture, _with_short_side(picture, network[0]))


def scales(picture: Size, network: Size) -> list[View]:
    plain = [view for side in _SHORT_SIDES for view in stretched(picture, _with_short_side(picture, side))]
    return plain + [View(size, placement._replace(mirrored=True)) for size, placement in plain]


def _with_short_side(picture: Size, side: int) -> Size:
    return picture[0] * side // min(picture), picture[1] * side // min(picture)


BY_VERB: dict[str, Views] = {
    "valid": centre,
    "valid10": ten_crops,
    "validcrop": stretched,
    "validfull": whole,
    "validmulti": scales,
}
