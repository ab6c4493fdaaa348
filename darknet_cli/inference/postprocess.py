"""Postprocessing: box decoding and NMS as the end of a program, and reading back only the boxes that are kept."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet_cli.backends.base import Backend
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.graph.boxes import (
    PLAIN,
    ROW_FIELDS,
    SETTING_FIELDS,
    BoxEncoding,
    DecodeNms,
    DecodeOptions,
    Predictions,
)
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape
from darknet_cli.inference.boxes import best_classes, corners, rows
from darknet_cli.inference.detections import Detections

SETTINGS = "box settings"
TYPICAL_ROWS = 256

Settings = tuple[float, float, float, float]
"""For one image: the score threshold, the NMS threshold, the tree threshold and the aspect."""

_UNUSED_SLOT: Settings = (np.inf, 0.0, 0.0, 1.0)


class Postprocessor:
    def __init__(
        self,
        graph: Graph,
        heads: Sequence[Predictions],
        classes: int,
        distance_exponent: float = 0.0,
        by_objectness: bool = False,
        class_map: ArrayLike | None = None,
    ) -> None:
        self._batch = heads[0].values.shape.batch
        self.output = graph.apply(
            DecodeNms(tuple(head.decoding for head in heads), classes, distance_exponent, by_objectness),
            graph.input(SETTINGS, Shape(self._batch, 1, 1, SETTING_FIELDS)),
            None if class_map is None else graph.constant(class_map, "int32"),
            *(value for head in heads for value in (head.values, head.anchors, head.tree)),
        )
        self._expected_rows = TYPICAL_ROWS

    def run(self, program: Program, settings: list[Settings]) -> list[Detections]:
        """Run the program for as many images as there are settings. Boxes are fractions of the network's input."""
        program.write_if_new(SETTINGS, settings, lambda: settings + [_UNUSED_SLOT] * (self._batch - len(settings)))
        program.run()
        data = self._read(program, self._expected_rows)
        ends = data[: len(settings)].view(np.int32).tolist()
        if self._batch + ends[-1] * ROW_FIELDS > len(data):
            data = self._read(program, ends[-1])
        self._expected_rows = TYPICAL_ROWS + ends[-1] * 3 // 2  # So that one download nearly always brings them all.
        table = data[self._batch :].reshape(-1, ROW_FIELDS)
        return [_detections(table[start:end]) for start, end in pairwise([0, *ends])]

    def _read(self, program: Program, count: int) -> NDArray[np.float32]:
        return program.read_leading(self.output, min(self._batch + count * ROW_FIELDS, self.output.shape.size))


def _detections(kept: NDArray[np.float32]) -> Detections:
    return Detections(kept[:, 3:].copy(), kept[:, 0].astype(np.int32), kept[:, 2].copy(), kept[:, 1].astype(np.int32))


def suppress(detections: Detections, nms: float, backend: Backend) -> Detections:
    """NMS by plain IoU, for boxes from anywhere. Their scores must be positive."""
    if not len(detections):
        return detections
    labels, columns = np.unique(detections.classes, return_inverse=True)
    values = np.zeros((_next_power_of_two(len(detections)), 5 + _next_power_of_two(len(labels))), np.float32)
    values[: len(detections), :4], values[: len(detections), 4] = detections.boxes, detections.scores
    values[np.arange(len(detections)), 5 + columns] = 1
    postprocessor, program = _nms_program(*values.shape, backend)
    program.write("boxes", values)
    (kept,) = postprocessor.run(program, [(0.0, nms, 0.0, 1.0)])
    return Detections(kept.boxes, labels[kept.classes], kept.scores, detections.predictions[kept.predictions])


def suppress_across_classes(detections: Detections, nms: float) -> Detections:
    """Class-agnostic NMS by plain IoU. A box that is kept has only its best class."""
    best = best_classes(detections)
    if not nms or len(best) < 2:
        return best
    rectangles = np.hstack([corners(best.boxes)[:, :2], best.boxes[:, 2:]])
    return rows(best, np.sort(cv2.dnn.NMSBoxes(rectangles.tolist(), best.scores.tolist(), 0, nms)))


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()  # Few sizes, so that programs are used again.


@lru_cache(8)
def _nms_program(count: int, fields: int, backend: Backend) -> tuple[Postprocessor, Program]:
    """DecodeNms takes heads, so the boxes are laid out as the anchors of a head with one cell."""
    graph, encoding = Graph(), BoxEncoding(fields - 5, PLAIN, logistic_centre=False, logistic_scores=False)
    values = graph.input("boxes", Shape(1, 1, 1, count * fields))
    postprocessor = Postprocessor(
        graph, [Predictions(values, graph.constant(np.ones((count, 2))), None, DecodeOptions(encoding))], fields - 5
    )
    return postprocessor, Program(graph, [postprocessor.output], ParameterStore(backend, 1))
