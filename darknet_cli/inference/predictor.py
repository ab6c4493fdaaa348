"""From images or their paths to detections: the one way in for every detector command."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.inference import tiling as tiles
from darknet_cli.inference.batching import Pace, Skipped, pace_for, paced, readable
from darknet_cli.inference.boxes import rows
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.postprocess import suppress
from darknet_cli.inference.sharding import spread
from darknet_cli.network.network import Network
from darknet_cli.progress import progress
from darknet_cli.ranks import ranks

Tag = TypeVar("Tag")

_USUAL_TILES = 8
_SMALLEST_TILE = 32


@dataclass(frozen=True)
class DetectOptions:
    """Which boxes to keep."""

    thresh: float = 0.25
    nms: float = 0.45
    hier: float = 0.5
    in_pixels: bool = False  # Whether NMS measures distances in pixels, as `valid` does, or in fractions.
    classes: Sequence[int] | None = None
    tile: tuple[int, int] | None = None  # The width and height of the smallest tiles.


class ImageResult(NamedTuple):
    position: int  # In the list, from 0, with skipped images counted.
    path: str
    image: ImageArray
    detections: Detections
    seconds: float


class Predictor:
    """A network compiled for a search. `images` is how many will come first, and `options` are DetectProgram's."""

    def __init__(self, network: Network, search: DetectOptions, images: int = 1, **options: Any) -> None:
        self.network, self.search = network, search
        self._finder = cache(partial(DetectProgram, network, **options))
        self.classes = self._finder(*pace_for(network, _USUAL_TILES if search.tile else images)).classes

    def find(self, images: Sequence[ImageArray], search: DetectOptions | None = None) -> list[Detections]:
        return [found for _, found, _ in self.find_each(enumerate(images), len(images), search)]

    def find_each(
        self, tagged: Iterable[tuple[Tag, ImageArray]], count: int, search: DetectOptions | None = None
    ) -> Iterator[tuple[tuple[Tag, ImageArray], Detections, float]]:
        """About `count` images, in order, each with what is found and the seconds that it took."""
        search = search or self.search
        pace = Pace() if search.tile else pace_for(self.network, count)
        find = self._find_in_tiles if search.tile else partial(_find_whole, self._finder(*pace))
        for batch, found, seconds in paced(lambda images: find(images, search), tagged, pace):
            for item, detections in zip(batch, found, strict=True):
                yield item, detections, seconds

    def find_in_files(self, paths: Sequence[str], skipped: Skipped) -> Iterator[ImageResult]:
        """Decodes ahead while the network runs. Where ranks share the list, images keep only their size."""
        return spread(self.network, len(paths), partial(self._find_at, paths), skipped)

    def _find_at(self, paths: Sequence[str], positions: range, skipped: Skipped) -> Iterator[tuple[int, ImageResult]]:
        def read(position: int) -> tuple[int, ImageArray]:
            return position, read_image(paths[position], self.network.architecture.net.channels)

        ahead = 1 if self.search.tile else pace_for(self.network, len(positions)).batch
        images = readable(read, progress(positions), skipped, ahead)
        for (position, image), found, seconds in self.find_each(images, len(positions)):
            kept = image if ranks().world_size == 1 else image[..., :0]
            yield position, ImageResult(position, paths[position], kept, found, seconds)

    def _find_in_tiles(self, images: list[ImageArray], search: DetectOptions) -> list[Detections]:
        assert search.tile
        (image,), backend = images, self.network.store.backend
        height, width = image.shape[:2]
        cover = list(tiles.cover(width, height, *search.tile))
        found = self.find([image[y : y + h, x : x + w] for x, y, w, h in cover], replace(search, tile=None))
        return (
            found if len(cover) == 1 else [suppress(tiles.assemble(cover, found, width, height), search.nms, backend)]
        )


def _find_whole(finder: DetectProgram, images: list[ImageArray], search: DetectOptions) -> list[Detections]:
    found = finder.find(images, search.thresh, search.nms, hier=search.hier, in_pixels=search.in_pixels)
    return [_wanted(each, search) for each in found]


def _wanted(found: Detections, search: DetectOptions) -> Detections:
    return found if search.classes is None else rows(found, np.isin(found.classes, search.classes))


def tile_shape(network: Network, tile: bool | int) -> tuple[int, int] | None:
    """For a side in pixels, or True for tiles that the network sees at their own scale."""
    if not tile:
        return None
    if network.architecture.is_recurrent:
        raise DarknetError("a recurrent network cannot work on tiles, as it would take them for a sequence of frames")
    if tile is True:
        return network.architecture.net.width, network.architecture.net.height
    if tile < _SMALLEST_TILE:
        raise DarknetError(f"a tile's side is at least {_SMALLEST_TILE} pixels, not {tile}")
    return tile, tile


def shown_classes(names: Sequence[str], wanted: str | None) -> list[int] | None:
    """The ids in a list such as "person,car,16". Without one, all but Darknet's hidden `dont_show` names."""
    if wanted is None:
        shown = [number for number, name in enumerate(names) if not name.startswith("dont_show")]
        return shown if len(shown) < len(names) else None
    words = [wanted] if wanted in names else [word.strip() for word in wanted.split(",") if word.strip()]
    return [number for word in words for number in class_ids(names, word)]


def class_ids(names: Sequence[str], word: str | int) -> list[int]:
    """A number is an id. Text is a name if it can be, which several classes may share, and else an id."""
    if word in names:
        return [number for number, name in enumerate(names) if name == word]
    word = str(word)
    if word.isdecimal() and int(word) < len(names):
        return [int(word)]
    from difflib import get_close_matches

    advice = "".join(f" Did you mean '{name}'?" for name in get_close_matches(word, names, n=1))
    raise DarknetError(f"'{word}' is neither a class name nor an id from 0 to {len(names) - 1}.{advice}")
