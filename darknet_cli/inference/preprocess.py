"""Preprocessing: images of any size enter a graph through Darknet's resize on the device."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.program import Program
from darknet_cli.formats.images import from_opencv
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.movement import ResizeBilinear
from darknet_cli.graph.values import Shape

ImageArray = NDArray[np.uint8]
Table = NDArray[np.int32]


class ResizeGeometry(NamedTuple):
    """The image is resized to `width` × `height` and laid with its corner at (left, top) of the network's input."""

    width: int
    height: int
    left: int = 0
    top: int = 0
    grey_border: bool = False  # What it leaves uncovered is grey, or else repeats its edge.
    mirrored: bool = False  # The network's input is then flipped left to right.


def stretch(image_width: int, image_height: int, width: int, height: int) -> ResizeGeometry:
    return ResizeGeometry(width, height)


def letterbox(image_width: int, image_height: int, width: int, height: int) -> ResizeGeometry:
    if width * image_height < height * image_width:
        inner = width, max(1, image_height * width // image_width)
    else:
        inner = max(1, image_width * height // image_height), height
    return ResizeGeometry(*inner, (width - inner[0]) // 2, (height - inner[1]) // 2, grey_border=True)


def centre_crop(image_width: int, image_height: int, width: int, height: int) -> ResizeGeometry:
    """The short side becomes the network's width."""
    short = min(image_width, image_height)
    inner = image_width * width // short, image_height * width // short
    return ResizeGeometry(*inner, -int((inner[0] - width) / 2), -int((inner[1] - height) / 2))


def network_view(bgr: ImageArray, channels: int) -> ImageArray:
    """An OpenCV image as the network takes it. BGR is not copied: its channels are swapped on the way to the device."""
    return bgr[..., ::-1] if channels == 3 and bgr.shape[2:] == (3,) else from_opencv(bgr, channels)


class ImageInput:
    def __init__(self, graph: Graph, shape: Shape) -> None:
        self.shape = shape
        # The resize reads four pixels for each that it writes, so no image needs more room than this.
        self._capacity = 4 * shape.height * shape.width * shape.channels
        self.value = graph.apply(
            ResizeBilinear(shape.channels),
            graph.input("images", Shape(shape.batch, 1, 1, self._capacity), "uint8"),
            graph.input("image rows", Shape(shape.batch, 1, shape.height, 3), "int32"),
            graph.input("image columns", Shape(shape.batch, 1, shape.width, 3), "int32"),
        )

    def write(self, program: Program, images: Sequence[ImageArray], geometries: Sequence[ResizeGeometry]) -> None:
        """Images are (height, width, channels). With fewer than a batch, the rest keep what they held."""
        all_rows, all_columns = [], []
        for number, (image, geometry) in enumerate(zip(images, geometries, strict=True)):
            image = image.reshape(*image.shape[:2], self.shape.channels)
            reversed_view = image.shape[2] == 3 and image.strides[2] < 0  # Such as bgr[..., ::-1].
            if reversed_view:
                image = image[..., ::-1]
            rows = _bilinear_table(
                image.shape[0], geometry.height, geometry.top, self.shape.height, geometry.grey_border
            )
            columns = _bilinear_table(
                image.shape[1], geometry.width, geometry.left, self.shape.width, geometry.grey_border
            )
            if image.size > self._capacity:
                image, rows = _drop_unsampled(image, rows, 0)
            if image.size > self._capacity:
                image, columns = _drop_unsampled(image, columns, 1)
            if reversed_view:
                _write_reversed(program, image, number * self._capacity)
            else:
                program.write("images", image, number * self._capacity)
            all_rows.append((rows, image[0].size))
            all_columns.append(columns[:: -1 if geometry.mirrored else 1])
        layout, channels = ([image.shape for image in images], list(geometries)), self.shape.channels
        program.write_if_new(
            "image rows", layout, lambda: [rows * np.array([line, line, 1], np.int32) for rows, line in all_rows]
        )
        program.write_if_new(
            "image columns", layout, lambda: np.array(all_columns) * np.array([channels, channels, 1], np.int32)
        )


def _write_reversed(program: Program, bgr: ImageArray, start: int) -> None:
    """Swapping the channels on their way into the program's memory costs about as much as the copy alone."""
    memory = program.input_view("images", bgr.size, start)
    if memory is None:
        program.write("images", cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), start)
    else:
        cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, memory.reshape(bgr.shape))


@lru_cache(maxsize=256)
def _bilinear_table(source: int, resized: int, start: int, length: int, grey_border: bool) -> Table:
    """Bilinear interpolation along one axis: for each position, its two source pixels and the second one's weight.

    As in Darknet, corners are aligned (PyTorch's `align_corners`) and the arithmetic is float32.
    """
    positions = np.arange(length) - start
    inside = positions.clip(0, resized - 1)
    exact = inside.astype(np.float32) * (np.float32(source - 1) / np.float32(max(resized - 1, 1)))
    exact[inside == resized - 1] = source - 1
    first = exact.astype(np.int32)
    table = np.stack([first, np.minimum(first + 1, source - 1), (exact - first) * 2**24], 1).astype(np.int32)
    if grey_border:
        table[positions != inside] = -1, 0, 0
    return table


def _drop_unsampled(image: ImageArray, table: Table, axis: int) -> tuple[ImageArray, Table]:
    """Drop the rows or columns that the table does not name."""
    kept, renumbered = np.unique(table[:, :2].clip(0), return_inverse=True)
    table = np.column_stack([np.where(table[:, :2] < 0, -1, renumbered.reshape(-1, 2)), table[:, 2]])
    return image.take(kept, axis), table.astype(np.int32)
