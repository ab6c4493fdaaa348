"""Re-identification embeddings: each box's vector from its head's `embedding_layer`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darknet_cli.backends.program import Program
from darknet_cli.inference.detections import Detections
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.yolo import Yolo
from darknet_cli.layers.scope import Scope


def embedding_heads(architecture: Architecture) -> list[Yolo]:
    return [head for head in architecture.heads if isinstance(head, Yolo) and head.embedding_layer is not None]


class Embeddings:
    """`values` must be among the program's outputs. A box from a head without embeddings gets zeros."""

    def __init__(self, architecture: Architecture, scope: Scope) -> None:
        self._heads, first = [], 0  # The first prediction's number, the anchors and the map of each.
        for head in architecture.heads:
            predictions = head.predictions(scope)
            _, height, width, channels = predictions.values.shape
            anchors = channels // predictions.decoding.encoding.fields
            if isinstance(head, Yolo) and head.embedding_layer is not None:
                value = scope.output_of(head.embedding_layer)
                if value.shape[1:3] != (height, width) or value.shape.channels < anchors:
                    message = f"embedding_layer= needs this head's {width} x {height} cells, and a channel per anchor"
                    raise head.error(message, "embedding_layer")
                self._heads.append((first, anchors, value))
            first += height * width * anchors
        self.values = [value for _, _, value in self._heads]
        self._size = max(value.shape.channels // anchors for _, anchors, value in self._heads)

    def attach(self, program: Program, outputs: Sequence[Detections]) -> list[Detections]:
        """After a run. As in Darknet, a cell's channels are shared out among its anchors."""
        found = [np.zeros((len(each), self._size), np.float32) for each in outputs]
        for first, anchors, value in self._heads:
            _, height, width, channels = value.shape
            size = channels // anchors
            for vectors, detections, cells in zip(found, outputs, program.view(value), strict=False):
                cell, anchor = np.divmod(detections.predictions - first, anchors)
                own = np.flatnonzero((cell >= 0) & (cell < height * width))
                picked = cells[np.divmod(cell[own], width)][:, : anchors * size].reshape(-1, anchors, size)
                vectors[own, :size] = picked[np.arange(len(own)), anchor[own]]
        return [replace(each, embeddings=vectors) for each, vectors in zip(outputs, found, strict=True)]
