"""`3d`: a red and cyan anaglyph from a stereo pair."""

from pathlib import Path

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, read_image, write_image
from darknet_cli.formats.lists import is_image_name

_MAX_SHIFT = 0.05  # Of the height.


def write_anaglyph(left: Path, right: Path, out: Path, horizontal: int) -> None:
    """Prints the vertical shift. As in Darknet, `out` may lack its ending."""
    first, second = read_image(left), read_image(right)
    (height, width, _), out = first.shape, out if is_image_name(out) else Path(f"{out}.jpg")
    if second.shape != first.shape:
        raise DarknetError(f"it is {second.shape[1]}×{len(second)}, but the left image is {width}×{height}", right)
    if abs(horizontal) >= width:
        raise DarknetError(f"a shift of {horizontal} is past the images' width of {width}")
    if out.exists() and any(map(out.samefile, (left, right))):
        raise DarknetError("this is one of the pair; choose another name for the result", out)
    vertical = best_vertical_shift(first, second)
    anaglyph = second.take(np.arange(height) + vertical, 0, mode="clip").take(
        np.arange(width) + horizontal, 1, mode="clip"
    )
    anaglyph[..., 0] = first[..., 0]
    write_image(out, anaglyph)
    print(vertical)


def best_vertical_shift(first: ImageArray, second: ImageArray) -> int:
    """How much lower the second image shows the scene.

    It matches the rows' mean brightness (integral projections), which the horizontal disparity hardly changes.
    """
    upper, lower, height = first.mean(axis=(1, 2)), second.mean(axis=(1, 2)), len(first)

    def mismatch(shift: int) -> float:
        rows = np.arange(max(0, -shift), min(height, height - shift))
        return float(np.var(upper[rows] - lower[rows + shift]))

    reach = int(_MAX_SHIFT * height)
    return min(sorted(range(-reach, reach + 1), key=abs), key=mismatch)
