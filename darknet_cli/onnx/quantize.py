"""Static int8 quantization by ONNX Runtime's tools, in the QDQ form that runtimes and accelerators take."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from darknet_cli.backends.program import Program
from darknet_cli.formats.images import read_image
from darknet_cli.graph.graph import Graph
from darknet_cli.inference.preprocess import ImageInput, centre_crop, letterbox, stretch
from darknet_cli.integers import ceil_div
from darknet_cli.network.network import Network
from darknet_cli.onnx.translation import INPUT
from darknet_cli.progress import progress

_MOST_IMAGES = 200
_FITS = {"stretch": stretch, "letterbox": letterbox, "centre_crop": centre_crop}


def quantize(model: onnx.ModelProto, network: Network, paths: Sequence[str], resize: str) -> onnx.ModelProto:
    """Weights get a scale for each filter, and activations one from their range on the calibration images.

    A convolution that no other follows stays float32: a head's coordinates and logits do not fit one scale.
    """
    batch, _, height, width = (axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim)
    inputs = _inputs(network, paths[:: ceil_div(len(paths), _MOST_IMAGES)], resize, width, height)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return next(({INPUT: image.repeat(batch or 1, axis=0)} for image in inputs), None)

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        logging.disable(logging.WARNING)  # It advises a preprocessing step, which would find nothing left to fold.
        try:
            quantization.quantize_static(
                source,
                target,
                Reader(),
                per_channel=True,
                op_types_to_quantize=["Conv"],
                nodes_to_exclude=_last_convolutions(model.graph),
            )
        finally:
            logging.disable(logging.NOTSET)
        return onnx.load(target)


def _inputs(network: Network, paths: Sequence[str], resize: str, width: int, height: int) -> Iterator[Any]:
    """Each image as the commands would give it to the network."""
    graph = Graph()
    image_input = ImageInput(graph, network.architecture.net.input_shape(1, width, height))
    program = Program(graph, [image_input.value], network.store)
    for path in progress(paths, label="Calibrating"):
        image = read_image(path, image_input.shape.channels)
        image_input.write(program, [image], [_FITS[resize](image.shape[1], image.shape[0], width, height)])
        program.run()
        yield np.ascontiguousarray(program.read(image_input.value).transpose(0, 3, 1, 2))


def _last_convolutions(graph: onnx.GraphProto) -> list[str]:
    feeding: set[str] = set()  # The tensors from which some convolution is computed.
    last = []
    for node in reversed(graph.node):
        if node.op_type == "Conv" and feeding.isdisjoint(node.output):
            last.append(node.name)
        if node.op_type == "Conv" or not feeding.isdisjoint(node.output):
            feeding.update(node.input)
    return last
