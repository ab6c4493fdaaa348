"""Running a fully convolutional network on images of any size, in tiles, and scoring its images by PSNR."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import MAX_PIXELS, ImageArray, as_image
from darknet_cli.graph.graph import Graph
from darknet_cli.inference.batching import BatchPlan
from darknet_cli.inference.forward import Forward
from darknet_cli.inference.pipeline import ImageResult, Predictor
from darknet_cli.integers import ceil_div
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.tasks.other.prediction import ImageWriter, print_answers, timing_line
from darknet_cli.tasks.samples import image_channels

_MIN_TILE = 256
_MIN_PATCHES_PER_TILE = 4  # Along each side, so that the margins take at most a quarter of it.
_ROUNDING_ERROR = 1 / 12  # The mean squared error of rounding to whole levels.


def tile_size(architecture: Architecture) -> tuple[int, int]:
    """A multiple of the cfg's size, which therefore fits the network's strides."""
    net = architecture.net
    times = max(_MIN_PATCHES_PER_TILE, ceil_div(_MIN_TILE, min(net.width, net.height)))
    return times * net.width, times * net.height


def check_gives_images(architecture: Architecture) -> None:
    image_channels(architecture.net)
    graph, output, (width, height) = Graph(), architecture.shapes[-1], tile_size(architecture)
    tile = architecture.lower(graph, graph.input("input", architecture.net.input_shape(1, width, height))).output.shape
    times = width // architecture.net.width
    if output.channels not in (1, 3, 4) or (tile.width, tile.height) != (times * output.width, times * output.height):
        message = "the output must be an image of 1, 3 or 4 channels that grows in step with the input"
        raise DarknetError(f"{message}; give the convolutions pad=1, and the last one such filters=", architecture.path)


class TiledPredictor(Predictor[ImageArray]):
    """Gives an image `zoom` times as wide and high as its input. Memory does not grow with the image.

    Tiles overlap, and half a training patch is dropped at each edge, so that each pixel has its context.
    """

    def __init__(self, network: Network, zoom: int = 1) -> None:
        super().__init__(network)
        check_gives_images(network.architecture)
        self._zoom, self._tile = zoom, tile_size(network.architecture)
        self._forward = Forward(network, 1, *self._tile)

    def prepare(self, count: int) -> BatchPlan:
        return BatchPlan()

    def run(self, plan: BatchPlan, images: list[ImageArray]) -> list[ImageArray]:
        return list(map(self._translate, images))

    def _translate(self, image: ImageArray) -> ImageArray:
        net, zoom, (rows, columns, _) = self.network.architecture.net, self._zoom, image.shape
        if rows * columns * zoom**2 > MAX_PIXELS:
            raise DarknetError(f"{zoom} times {columns}×{rows} is past the limit of {MAX_PIXELS:,} pixels")
        (width, height), left, top = self._tile, net.width // 2, net.height // 2
        across, down = width - net.width, height - net.height
        right, bottom = net.width - left + -columns % across, net.height - top + -rows % down
        padded = as_image(cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REFLECT))
        result = np.empty((rows * zoom, columns * zoom, self.network.architecture.shapes[-1].channels), np.uint8)
        for y, x in product(range(0, rows, down), range(0, columns, across)):
            output = self._forward.floats(padded[y : y + height, x : x + width] / np.float32(255))[0].transpose(1, 2, 0)
            output = as_image(cv2.resize(output, (width * zoom, height * zoom)))
            part = result[y * zoom : (y + down) * zoom, x * zoom : (x + across) * zoom]
            part[:] = np.rint(255 * output[top * zoom :, left * zoom :][: len(part), : part.shape[1]].clip(0, 1))
        return result


def save_results(predictor: TiledPredictor, images: Sequence[str], out_dir: Path | None) -> None:
    writer = ImageWriter(out_dir, "out.png")

    def describe(result: ImageResult[ImageArray]) -> str:
        return f"{timing_line(result)}Saved {writer.write(result.path, result.output)}\n"

    print_answers(predictor, images, describe)


def psnr(image: ImageArray, target: ImageArray) -> float:
    """Peak signal-to-noise ratio in dB, over all channels. It is capped, or an exact image would swamp a mean."""
    return 10 * math.log10(255**2 / max(cv2.norm(image, target, cv2.NORM_L2SQR) / target.size, _ROUNDING_ERROR))


def psnr_line(scores: Sequence[tuple[float, float]], baseline: str) -> str:
    """From the PSNR of the network and of a baseline, for each image."""
    if not scores:
        raise DarknetError("none of the images could be scored")
    ours, theirs = np.mean(scores, axis=0)
    return f"{len(scores)} images: PSNR = {ours:.2f} dB, {baseline} = {theirs:.2f} dB, gain = {ours - theirs:+.2f} dB"
