"""EXIF orientation: how an image's stored pixels lie to the upright image."""

from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import stored_size_and_orientation
from darknet_cli.formats.text import PathName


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
    """None for a bad image."""
    try:
        size, orientation = stored_size_and_orientation(path)
    except DarknetError:
        return None
    return Layout(size, next((each for each in range(2, 9) if each == orientation), 1)) if min(size) else None
