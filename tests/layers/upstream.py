"""Load each cfg under a folder, run it forward and, if it has a loss, train it for a step, all at a reduced size.

    python -m tests.layers.upstream ../shared/upstream-cfg [PATTERN]

The exit status is 1 if a result is not finite or the weights do not move. A broken cfg gets its message.
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.cfg import Entry, read_cfg
from darknet_cli.graph.graph import Graph
from darknet_cli.inference.forward import Forward
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.training.forward_backward import ForwardBackward, Stage, lower_for_training
from darknet_cli.training.optimizer import Optimizer

SIDES = 64, 128, 256
ITERATION = 10_000  # Past every temporary `stopbackward`.


def reduced(path):
    """Two sequences of at most two time steps, at the least side that fits."""
    cfg = read_cfg(path)
    for section in cfg.sections:
        # The cfg files name these as data/..., and one copy of each lies somewhere in the collection.
        for key in {"tree", "map"} & set(section.entries):
            copies = path.parents[1].rglob(Path(section.entries[key].text).name)
            section.entries[key] = section.entries[key]._replace(text=str(next(copies, section.entries[key].text)))
    whole, entries = Architecture(cfg), cfg.sections[0].entries

    def resized(**keys):
        entries.update({key: Entry(str(value), 1) for key, value in keys.items()})
        return Architecture(cfg)

    net = whole.net
    small = resized(batch=2, subdivisions=1, time_steps=min(2, net.time_steps))
    for side in SIDES:
        if side < net.width:
            with suppress(DarknetError):
                # Batch statistics of two values would blow the gradients up, so no map may shrink to one pixel.
                if single_pixels(smaller := resized(width=side, height=side)) == single_pixels(whole):
                    return smaller
    return small


def single_pixels(architecture):
    return [shape.pixels == 1 for shape in architecture.shapes]


def made_up_inputs(graph, random):
    inputs = {name: np.ones(value.shape, value.dtype) for name, value in graph.inputs.items()}
    inputs["pixels"] = random.integers(0, 256, inputs["pixels"].shape, np.uint8)
    if "boxes" in inputs:
        inputs["boxes"][:, :, 2:] = 0
        inputs["boxes"][:, :, :2] = (0, 0.3, 0.4, 0.2, 0.3, 1), (0, 0.7, 0.6, 0.5, 0.6, 2)
    if "targets" in inputs:
        inputs["targets"][..., 1:] = 0
    return inputs


def exercise(path):
    """What was done. Raises AssertionError where the engine fails, and DarknetError where the cfg does."""
    architecture, random = reduced(path), np.random.default_rng(0)
    net, shape = architecture.net, architecture.net.input_shape(1)
    network = Network.load(architecture, seed=0, quiet=True)
    assert np.isfinite(Forward(network).floats(random.random(shape))).all(), "the output is not finite"
    graph = Graph(training=True)
    if not architecture.lower(graph, graph.input("input", shape._replace(batch=2))).losses:
        return f"runs at {shape.width} x {shape.height}, and has no loss"
    before = network.store.read_weights()
    step = ForwardBackward(network, Stage(net.width, net.height, architecture.backward_stop(ITERATION)), ITERATION)
    step.write(made_up_inputs(lower_for_training(architecture, net.width, net.height).graph, random))
    step.run(is_first=True, is_last=True)
    loss, gradients = sum(reading.cost for reading in step.read()), network.store.read_gradients()
    assert np.isfinite(loss) and np.isfinite(gradients).all(), "the loss or a gradient is not finite"
    Optimizer(network, ITERATION - 1).step(ITERATION, net.learning_rate)
    after = network.store.read_weights()
    assert np.isfinite(after).all() and (after != before)[gradients != 0].any(), "the update went wrong"
    return f"runs and trains at {shape.width} x {shape.height}, with a loss of {loss:.4g}"


def main(folder, pattern="*"):
    failures = 0
    for path in sorted(Path(folder).resolve().rglob(f"{pattern}.cfg")):
        try:
            outcome = exercise(path)
        except DarknetError as error:
            outcome = f"{'REFUSED' if error.path == path else 'FAILED'}: {error}"
        except AssertionError as error:
            outcome = f"FAILED: {error}"
        failures += outcome.startswith("FAILED")
        print(f"{path.relative_to(Path(folder).resolve())}: {outcome}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
