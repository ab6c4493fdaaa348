"""Object-centred mosaic: training samples for detectors that spend their pixels on objects.

A sample is a window at about the scale at which the network will see images. It is a mosaic (Bochkovskiy and others,
2020) of four crops, most of them around an object. The run ends on plain windows with weaker distortion, as in YOLOX
(Ge and others, 2021), so that the network also learns whole scenes.
"""

import math
from random import Random

import cv2
import numpy as np

from darknet_cli.data import pixels
from darknet_cli.data.detection import Boxes, DetectionSampler, LabelledImage, write_ground_truth
from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.data.order import SampleRng
from darknet_cli.formats.images import ImageArray, as_image

ON_OBJECT = 0.8  # The share of a mosaic's crops that are placed on an object.
FINAL_STRENGTH = 0.4  # Of zoom, stretch and colour, once the mosaics have ended.
MIN_VISIBLE = 0.3  # A box with less of its area in the crop is dropped.
MAX_SHIFT = 0.15  # How far a window may reach past an image's edge, as a share of its side.
MOSAIC = 1.0


class ObjectMosaicSampler(DetectionSampler):
    @property
    def images_per_sample(self) -> int:
        return 4

    def fill(self, batch: Batch, row: int, request: BatchRequest) -> None:
        canvas, number, settings = batch["pixels"][row], request.first + row, self._settings
        rng = self._order.rng_for(number, request.frames)
        first, early = self._cache[self._order.image(rng)], number < settings.object_mosaic * settings.total_samples
        if early and min(request.width, request.height) > 1 and rng.mixing.random() < MOSAIC:
            y, x = (max(1, int(length * rng.mixing.uniform(0.35, 0.65))) for length in canvas.shape[:2])
            sources = [first, *(self._partner(first, rng) for _ in range(3))]
            tiles = [(0, 0, x, y), (x, 0, request.width, y), (0, y, x, request.height), (x, y, *request[2:4])]
            boxes = np.concatenate(
                [
                    self._crop(canvas, tile, source, rng, 1, ON_OBJECT)
                    for tile, source in zip(tiles, sources, strict=True)
                ]
            )
        else:
            boxes = self._crop(
                canvas, (0, 0, request.width, request.height), first, rng, 1 if early else FINAL_STRENGTH, 0.5
            )
        write_ground_truth(batch["boxes"][row, 0], boxes, request, rng.mixing)

    def _crop(
        self,
        canvas: ImageArray,
        tile: tuple[int, int, int, int],
        source: LabelledImage,
        rng: SampleRng,
        strength: float,
        on_object: float,
    ) -> Boxes:
        """Fill a tile of the canvas. Gives the boxes that it shows, in the canvas's pixels."""
        settings, random, (left, top, right, bottom) = self._settings, rng.geometry, tile
        rows, columns, _ = source.image.shape
        zoom, stretch = (_log_uniform(random, limit) ** strength for limit in (settings.resize, settings.aspect))
        width, height = float(settings.width), float(settings.height)
        if settings.letter_box:
            fit = min(width / columns, height / rows)
            width, height = fit * columns, fit * rows
        width, height = width * zoom * stretch**0.5, height * zoom / stretch**0.5
        target = None
        if len(source.boxes) and random.random() < on_object:
            target = source.boxes[random.randrange(len(source.boxes))].tolist()
        x = _offset(random, width, right - left, target and target[0:4:2], strength)
        y = _offset(random, height, bottom - top, target and target[1:4:2], strength)
        if settings.flip and random.random() < 0.5:
            x, width = right - left - x, -width
        across, down = columns / width, rows / height
        view = pixels.warp(
            source.image, (across, 0, -x * across, 0, down, -y * down), right - left, bottom - top, source.mean
        )
        canvas[top:bottom, left:right] = _jitter_colour(
            view, settings.hue * strength, settings.saturation**strength, settings.exposure**strength, rng.colour
        )

        boxes = source.boxes * (width, height, width, height, 1, 1) + (left + x, top + y, left + x, top + y, 0, 0)
        if width < 0:
            boxes = boxes.take((2, 1, 0, 3, 4, 5), axis=1)
        whole = boxes[:, 2:4] - boxes[:, :2]
        np.minimum(np.maximum(boxes[:, :4], (left, top, left, top)), (right, bottom, right, bottom), out=boxes[:, :4])
        shown = boxes[:, 2:4] - boxes[:, :2]
        # A box that is larger than the tile counts by the share of the tile that it covers.
        least = MIN_VISIBLE * np.minimum(whole[:, 0] * whole[:, 1], (right - left) * (bottom - top))
        return boxes.compress(shown[:, 0] * shown[:, 1] > least, axis=0)


def _log_uniform(random: Random, limit: float) -> float:
    return math.pow(limit or 1, random.uniform(-1, 1))


def _offset(random: Random, length: float, window: int, target: list[float] | None, strength: float) -> float:
    """Where an image of this length starts in a window. The window holds the target's edges, or lies between them."""
    slack = MAX_SHIFT * strength * window
    low, high = min(0, window - length) - slack, max(0, window - length) + slack
    offset = random.uniform(-target[0] * length, window - target[1] * length) if target else random.uniform(low, high)
    return min(max(offset, low), high)


_GREY = np.full((3, 3), 1 / 3)
_CHROMA = np.eye(3) - _GREY
_QUARTER_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def _jitter_colour(image: ImageArray, hue: float, saturation: float, exposure: float, random: Random) -> ImageArray:
    """As one colour matrix about the grey axis, which takes a single pass where HSV takes three."""
    turn = 2 * math.pi * random.uniform(-hue, hue)
    gain, chroma = _log_uniform(random, exposure), _log_uniform(random, saturation)
    matrix = np.eye(image.shape[2])
    if image.shape[2] == 1:
        matrix *= gain
    else:
        matrix[:3, :3] = gain * (_GREY + chroma * (math.cos(turn) * _CHROMA + math.sin(turn) * _QUARTER_TURN))
    return as_image(cv2.transform(image, matrix))
