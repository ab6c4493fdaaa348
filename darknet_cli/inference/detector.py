"""The predictor for detectors: from a batch of images to their boxes, whole or in tiles."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from darknet_cli import defaults
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.batching import BatchPlan, plan_batches
from darknet_cli.inference.boxes import rows
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.pipeline import Predictor, predict
from darknet_cli.inference.postprocess import suppress, suppress_across_classes
from darknet_cli.inference.tiling import merge_tiles, tile_pyramid
from darknet_cli.network.network import Network

_TYPICAL_TILE_COUNT = 8
_MIN_TILE_SIDE = 32


@dataclass(frozen=True)
class DetectOptions:
    """Which boxes to keep."""

    thresh: float = defaults.THRESH
    nms: float = defaults.NMS
    hier: float = defaults.HIER
    in_pixels: bool = False  # Whether NMS measures distances in pixels, as `valid` does, or in fractions.
    classes: Sequence[int] | None = None
    tile: tuple[int, int] | None = None  # The width and height of the smallest tiles.
    agnostic_nms: bool = False  # Whether a box suppresses those of other classes too.


class DetectionPredictor(Predictor[Detections]):
    """It compiles at once for a list of `count` images. `program_options` are DetectProgram's."""

    def __init__(self, network: Network, options: DetectOptions, count: int = 1, **program_options: Any) -> None:
        super().__init__(network)
        self.options = options
        self._program = cache(partial(DetectProgram, network, **program_options))
        self.classes = self._program(*plan_batches(network, _TYPICAL_TILE_COUNT if options.tile else count)).classes

    def with_options(self, options: DetectOptions) -> Self:
        """A predictor that shares this one's compiled programs."""
        other = copy(self)
        other.options = options
        return other

    def prepare(self, count: int) -> BatchPlan:
        if self.options.tile:
            return BatchPlan()  # One image at a time, whose tiles are batched.
        plan = plan_batches(self.network, count)
        self._program(*plan)
        return plan

    def run(self, plan: BatchPlan, images: list[ImageArray]) -> list[Detections]:
        options = self.options
        if options.tile:
            return [self._run_tiled(image, options.tile) for image in images]
        program = self._program(*plan)
        nms = 0 if options.agnostic_nms else options.nms
        outputs = program.detect(images, options.thresh, nms, hier=options.hier, in_pixels=options.in_pixels)
        if options.classes is not None:
            outputs = [rows(detections, np.isin(detections.classes, options.classes)) for detections in outputs]
        return [suppress_across_classes(each, options.nms) for each in outputs] if options.agnostic_nms else outputs

    def _run_tiled(self, image: ImageArray, tile: tuple[int, int]) -> Detections:
        height, width = image.shape[:2]
        tiles, untiled = list(tile_pyramid(width, height, *tile)), self.with_options(replace(self.options, tile=None))
        outputs = predict(untiled, [image[y : y + h, x : x + w] for x, y, w, h in tiles])
        if len(tiles) == 1:
            return outputs[0]
        merged, nms = merge_tiles(tiles, outputs, width, height), self.options.nms
        if self.options.agnostic_nms:
            return suppress_across_classes(merged, nms)
        return suppress(merged, nms, self.network.store.backend)


def tile_shape(network: Network, tile: bool | int) -> tuple[int, int] | None:
    """For a side in pixels, or True for tiles that the network sees at their own scale."""
    if not tile:
        return None
    if network.architecture.is_recurrent:
        raise DarknetError("a recurrent network cannot work on tiles, as it would take them for a sequence of frames")
    if tile is True:
        return network.architecture.net.width, network.architecture.net.height
    if tile < _MIN_TILE_SIDE:
        raise DarknetError(f"a tile's side is at least {_MIN_TILE_SIDE} pixels, not {tile}")
    return tile, tile
