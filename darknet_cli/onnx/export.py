"""The ONNX models that a network can become."""

import json
from collections.abc import Sequence

import onnx

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.text import PathName
from darknet_cli.inference.detect_program import last_head
from darknet_cli.network.network import Network
from darknet_cli.onnx import ExportOptions
from darknet_cli.onnx.builder import Port
from darknet_cli.onnx.decode import decode, prediction_count
from darknet_cli.onnx.layouts import arrange
from darknet_cli.onnx.nms import FIELDS, suppress
from darknet_cli.onnx.operators import planar
from darknet_cli.onnx.translation import Translation, refusal


def raw_model(
    network: Network, width: int | None = None, height: int | None = None, batch: int | None = 1
) -> onnx.ModelProto:
    """The forward pass alone. Its outputs are what each detection head reads or, without heads, the last layer's.

    They are (batch, channels, height, width), and named after the layer that gives them: "layer29".
    """
    translation, architecture = Translation(network, batch, width, height), network.architecture
    layers = [head.index - 1 for head in architecture.heads] or [len(architecture.layers) - 1]
    values = [translation.scope.output_of(index) for index in layers]
    outputs = zip(layers, values, translation.tensors(values), strict=True)
    return translation.model({f"layer{index}": Port(tensor, planar(value.shape)) for index, value, tensor in outputs})


def export_model(
    network: Network, names: Sequence[str] | None = None, options: ExportOptions | None = None
) -> onnx.ModelProto:
    """A detector's outputs in their layout or, with suppression, its "detections"; or a classifier's "scores"."""
    architecture, options = network.architecture, options or ExportOptions()
    for layer in architecture.layers:
        if getattr(layer, "tree", None):
            raise refusal(layer, "choosing a class from a tree has no form in ONNX", "tree")
    if (options.suppression or options.layout != "darknet") and not architecture.heads:
        subject = "NMS" if options.suppression else "a layout"
        message = f"{subject} is for detectors, and this has no [yolo], [region] or [detection]"
        raise DarknetError(message, architecture.path)
    batch = options.batch or (1 if options.layout == "ultralytics" else None)  # Its readers expect a fixed shape.
    translation = Translation(network, batch, options.width, options.height, half=options.precision == "half")
    outputs, classes = _detector(translation, options) if architecture.heads else _classifier(translation)
    if names is not None and len(names) != classes:
        message = f"there are {len(names)} class names, but the network has {classes} classes; make them agree"
        raise DarknetError(message, architecture.path)

    model, fit = translation.model(outputs), "letterbox" if architecture.net.letter_box else "stretch"
    metadata = (
        {"task": "detect", "resize": fit} if architecture.heads else {"task": "classify", "resize": "centre_crop"}
    )
    if options.precision == "int8":
        from darknet_cli.onnx.quantize import quantize

        model = quantize(model, network, options.calibration, metadata["resize"])
    if options.layout == "ultralytics":  # It reads Python literals.
        _, height, width, channels = translation.shape
        numbered = dict(enumerate(names or map(str, range(classes))))
        literals = {"names": numbered, "imgsz": [height, width], "batch": batch, "channels": channels, "stride": 32}
        metadata |= {key: repr(value) for key, value in literals.items()}
    elif names is not None:
        metadata["names"] = json.dumps(list(names), ensure_ascii=False)
    onnx.helper.set_model_props(model, metadata)
    return model


def _detector(translation: Translation, options: ExportOptions) -> tuple[dict[str, Port], int]:
    architecture, builder = translation.network.architecture, translation.builder
    last = last_head(architecture)
    translation.scope.graph.layer = last.index
    heads = [head.predictions(translation.scope) for head in architecture.heads]
    tensors = translation.tensors([head.values for head in heads])
    builder.prefix = "decode/"
    boxes, scores = decode(heads, tensors)
    predictions, classes = shape = prediction_count(heads), last.classes
    if options.suppression is None:
        return arrange(options.layout, boxes, scores, shape, translation.shape), classes
    builder.prefix = "nms/"
    nms = options.suppression._replace(candidates=min(options.suppression.candidates, predictions * classes))
    detections = suppress(boxes, scores, shape, nms, last.distance_exponent)
    return {"detections": Port(detections, (nms.candidates, FIELDS))}, classes


def _classifier(translation: Translation) -> tuple[dict[str, Port], int]:
    output = translation.scope.output
    (scores,) = translation.tensors([output])
    return {"scores": Port(scores.reshape(output.shape.size), (output.shape.size,))}, output.shape.size


def save(model: onnx.ModelProto, path: PathName) -> None:
    write_atomically(path, model.SerializeToString())


def describe(model: onnx.ModelProto) -> str:
    """A line for each input and output, with its shape."""
    ports = [("input", port) for port in model.graph.input] + [("output", port) for port in model.graph.output]
    return "\n".join(
        f"{kind:>8}  {port.name:<11}"
        + " x ".join(axis.dim_param or str(axis.dim_value) for axis in port.type.tensor_type.shape.dim)
        for kind, port in ports
    )
