"""Running a head by itself: the network's input is the head's."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_cli.backends.program import Program
from darknet_cli.formats.cfg import parse_cfg
from darknet_cli.graph.graph import Graph
from darknet_cli.inference.postprocess import Postprocessor
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.planner.differentiate import differentiate


class Result(NamedTuple):
    output: np.ndarray
    delta: np.ndarray
    readings: list


def section(name, **keys):
    lines = (f"{key}={','.join(map(str, np.ravel(value)))}" for key, value in keys.items())
    return "\n".join([f"[{name}]", *lines, ""])


def architecture(layers, shape):
    _, height, width, channels = shape
    text = section("net", width=width, height=height, channels=channels) + layers
    return Architecture(parse_cfg(enumerate(text.splitlines(), 1), Path("net.cfg")))


def lowered(layers, shape, training, time_steps=1):
    network = Network.load(architecture(layers, shape), for_training=training, seed=1, quiet=True)
    graph = Graph(training)
    x = graph.input("input", network.architecture.net.input_shape(shape[0]))
    return network, network.architecture.lower(graph, x, time_steps)


def box_table(ground_truth, room):
    """From each image's list of (class, x, y, w, h) or (class, x, y, w, h, track)."""
    table = np.zeros((len(ground_truth), 1, room, 6), np.float32)
    for image, rows in enumerate(ground_truth):
        for number, row in enumerate(rows):
            table[image, 0, number, : len(row)] = row
    return table


def write_inputs(program, **inputs):
    for name, data in inputs.items():
        program.write(name, box_table(data, program.inputs[name].shape.width) if name == "boxes" else data)


def train_step(layers, x, time_steps=1, **inputs):
    network, scope = lowered(layers, x.shape, True, time_steps)
    delta = differentiate(scope.graph, [scope.input])[scope.input]
    program = Program(scope.graph, [scope.output, delta, *(loss.totals for loss in scope.losses)], network.store)
    write_inputs(program, input=x, **inputs)
    program.run()
    readings = [loss.read(program.read(loss.totals).ravel()) for loss in scope.losses]
    return Result(program.read(scope.output), program.read(delta), readings)


def detect(layers, x, thresh, nms=0.0, hier=0.5, aspect=1.0, class_map=None, by_objectness=False):
    network, scope = lowered(layers, x.shape, False)
    heads = network.architecture.heads
    classes = 1 if by_objectness else len(class_map) if class_map else heads[-1].classes
    predictions = [head.predictions(scope) for head in heads]
    sifter = Postprocessor(scope.graph, predictions, classes, heads[-1].distance_exponent, by_objectness, class_map)
    program = Program(scope.graph, [sifter.output], network.store)
    program.write("input", x)
    return sifter.run(program, [(thresh, nms, hier, aspect)] * len(x))


def random_ground_truth(rng, counts, classes):
    """Exact in float32, and crowded enough that several share a prediction."""
    return [
        [(rng.integers(classes), *np.float32(rng.uniform((0.02, 0.02, 0.1, 0.1), (0.98, 0.98, 0.7, 0.7))).tolist())
         for _ in range(count)]
        for count in counts
    ]  # fmt: skip


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)
