import struct
from pathlib import Path

import numpy as np

from darknet_cli.backends.program import Program
from darknet_cli.formats.cfg import format_cfg, parse_cfg
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Shape
from darknet_cli.layers.architecture import Architecture
from darknet_cli.planner.differentiate import differentiate

NET = "width=6 height=4 channels=4"


def sections(layers, net=NET):
    """From the short form "conv filters=2 | maxpool size=2"."""
    parts = [part.split() for part in f"net {net} | {layers}".split("|")]
    return [(name, dict(word.split("=") for word in words)) for name, *words in parts]


def cfg_text(layers, net=NET):
    return format_cfg(sections(layers, net))


def write_cfg(path, layers, net=NET):
    Path(path).write_text(cfg_text(layers, net))
    return path


def architecture(layers, net=NET):
    lines = enumerate(cfg_text(layers, net).splitlines(), 1)
    return Architecture(parse_cfg([(number, line) for number, line in lines if line], Path("net.cfg")))


def write_weights(path, values, header=(0, 2, 5), seen=0, layout="<3iQ"):
    Path(path).write_bytes(struct.pack(layout, *header, seen) + np.asarray(values, "<f4").tobytes())
    return path


def file_values(path):
    return np.fromfile(path, "<f4", offset=20)


def training_pass(network, x, delta=None, inputs=None, **lowering):
    """The output and δ of the input, given δ of the output. All are (batch, channels, height, width)."""
    graph = Graph(training=True)
    channels_last = x.transpose(0, 2, 3, 1)
    source = graph.input("x", Shape(*channels_last.shape))
    output = network.architecture.lower(graph, source, **lowering).output
    graph.emit_delta(output, graph.input("delta", output.shape))
    back = differentiate(graph, [source])[source]
    program = Program(graph, [output, back], network.store)
    given = {"x": channels_last, "delta": np.ones(output.shape) if delta is None else delta.transpose(0, 2, 3, 1)}
    for name, values in (given | (inputs or {})).items():
        program.write(name, values)
    program.run()
    return tuple(program.read(value).transpose(0, 3, 1, 2) for value in (output, back))
