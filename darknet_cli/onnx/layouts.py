"""A detector's outputs as other tools' parsers expect them."""

import numpy as np

from darknet_cli.graph.values import Shape
from darknet_cli.onnx.builder import FLOAT, OnnxTensor, Port


def arrange(layout: str, boxes: OnnxTensor, scores: OnnxTensor, shape: tuple[int, int], size: Shape) -> dict[str, Port]:
    """From `decode`'s tensors. `shape` is one image's scores', and `size` the input's."""
    builder, (predictions, classes) = boxes.builder, shape
    if layout == "darknet":
        return {"boxes": Port(boxes, (predictions, 4)), "scores": Port(scores, shape)}
    pixels = boxes * np.array([size.width, size.height] * 2, float)
    if layout == "ultralytics":
        return {
            "output0": Port(builder.concatenate([pixels, scores], 2).transpose(0, 2, 1), (4 + classes, predictions))
        }
    centre, half = pixels.slice(2, 0, 2), pixels.slice(2, 2, 2) * 0.5
    best = scores.apply("ReduceMax", axes=[2]), scores.apply("ArgMax", axis=2).apply("Cast", to=FLOAT)
    return {"output": Port(builder.concatenate([centre - half, centre + half, *best], 2), (predictions, 6))}
