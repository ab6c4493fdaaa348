"""EXIF orientation: how an image's stored pixels lie to the upright image."""

import warnings
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import read_image
from darknet_cli.formats.text import PathName

_WIDTH, _HEIGHT, _ORIENTATION = 0x100, 0x101, 0x112


class Layout(NamedTuple):
    stored_size: tuple[int, int]
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation > 4 else self.stored_size

    def upright_point(self, x: float, y: float) -> tuple[float, float]:
        """Both are in fractions of their image."""
        if self.orientation > 4:
            x, y = y, x
        return 1 - x if self.orientation in (2, 3, 6, 7) else x, 1 - y if self.orientation in (3, 4, 7, 8) else y


def read_layout(path: PathName) -> Layout | None:
    """From the header alone, as a rule. None for a bad image."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            exif = Image.Image.getexif(image)  # The PNG reader's own method decodes the pixels first.
            # Pillow gives a TIFF's upright size, but any other format's stored size.
            size = (exif[_WIDTH], exif[_HEIGHT]) if image.format == "TIFF" else image.size
            return Layout(size, exif[_ORIENTATION] if exif.get(_ORIENTATION) in range(1, 9) else 1)
    except Exception:  # Pillow's many readers raise many kinds of error.
        pass
    try:
        height, width = read_image(path).shape[:2]  # It takes larger images than Pillow does.
    except DarknetError:
        return None
    return Layout((width, height), 1)
