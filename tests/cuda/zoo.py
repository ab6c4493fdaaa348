"""Programs that between them use every kernel. They are only planned, so their sizes cost nothing."""

from pathlib import Path
from unittest import mock

from darknet_cli.backends.cuda.conv import tiling
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.formats.cfg import parse_cfg
from darknet_cli.graph.activation import Activation
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.optimizer import CopyChunks
from darknet_cli.graph.values import Shape
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.kernels.ops.unary import FORMULAS
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.planner.differentiate import differentiate
from darknet_cli.training.forward_backward import ForwardBackward, Stage, lower_for_training
from darknet_cli.training.optimizer import Optimizer
from tests.heads.geometry import write_tree
from tests.heads.harness import section
from tests.ops.test_convolution import square


def convolutional(filters, size=1, activation="linear", **keys):
    return section("convolutional", filters=filters, size=size, pad=1, activation=activation, **keys)


BODY = (
    convolutional(32, 3, "leaky", stride=2, batch_normalize=1)
    + convolutional(32, 3, "leaky", groups=32, batch_normalize=1)
    + convolutional(32, 3, "leaky", groups=32, stride=2)
    + convolutional(32, 5, "leaky", groups=32)
    + section("maxpool", size=2, stride=2)
    + convolutional(32, 3, "mish", batch_normalize=1)
    + section("shortcut", **{"from": -2})
    + section("local_avgpool", size=2, stride=2)
    + section("upsample")
    + section("route", layers=[-1, -3])
    + section("reorg", stride=2)
    + section("dropout")
    + convolutional(1024, 3, "leaky", stride=2)
    + section("avgpool")
    + section("scale_channels", **{"from": -2})
    + section("l2norm")
)
YOLO = convolutional(7) + section("yolo", classes=2, anchors=[6, 6])


def _heads(folder):
    tree, connected = write_tree(folder), section("connected", output=16 * 7, activation="linear")
    return [
        convolutional(16) + section("region", classes=11, anchors=[1, 1], tree=tree),
        connected + section("detection", classes=2, coords=4, side=4, num=1),
        connected + section("detection", classes=3, coords=4, rescore=0) + section("cost"),
        YOLO + section("route", layers=0) + section("contrastive", yolo_layer=2),
        convolutional(3) + section("iseg", classes=1, ids=2),
        connected + section("softmax"),
        convolutional(7) + section("yolo", classes=2, anchors=[6, 6], assigner="task_aligned"),
        section("logistic"),
    ]


def _plan_network(backend, layers, **settings):
    text = section("net", batch=2, width=64, height=64, channels=3, **settings) + layers
    architecture = Architecture(parse_cfg(enumerate(text.splitlines(), 1), Path("net.cfg")))
    with mock.patch("darknet_cli.network.network.open_backend", lambda device: backend):
        network = Network.load(architecture, for_training=True, seed=0, quiet=True)
    ForwardBackward(network, Stage(64, 64, -1), 1)
    Optimizer(network, 0)
    if architecture.net.optimizer == "muon":  # Precise BN's pass, which has no backward half.
        Program(lower_for_training(architecture, 64, 64).graph, [], network.store)
    if architecture.heads:
        DetectProgram(network)


def _plan(backend, build, shape, training=True):
    graph = Graph(training)
    graph.loss_scaled = training and backend.needs_loss_scaling
    x = graph.input("x", shape)
    outputs = [build(graph, graph.scale(x, 2))]
    if training:
        graph.emit_delta(outputs[0], graph.scale(outputs[0], 2))
        outputs = [differentiate(graph, [x])[x], *outputs]
    Program(graph, [graph.scale(output, 2) for output in outputs], ParameterStore(backend, 1))


def _every_function(graph, x):
    for name in FORMULAS:
        x = graph.activate(x, Activation(name, 0.5))
    return graph.gate(x, x, Activation("tanh"), addend=graph.gate(x, x))


def _residual(graph, x):
    y = graph.convolve(x, graph.parameter("weights", Shape(256, 256, 3, 3)), square(3))
    return graph.add(graph.activate(y, Activation("mish")), x)


def _copying(graph, x):
    graph.apply_all(
        CopyChunks(), graph.state("copy", x.shape), x, graph.constant([[0, 1, 0]], "int32"), graph.constant(1)
    )
    return graph.sum_to(x, Shape(1, *x.shape[1:]))


def plan_everything(backend, folder):
    _plan_network(backend, BODY + YOLO, adam=1, ema_alpha=0.99)
    _plan_network(backend, convolutional(8, 3, batch_normalize=1) * 2 + YOLO, optimizer="muon")
    for head in _heads(folder):
        _plan_network(backend, convolutional(8, stride=8) + head)
    _plan(backend, _every_function, Shape(1, 4, 4, 8))
    _plan(backend, _copying, Shape(2, 4, 4, 8), training=False)
    for size in tiling.tiles_for(backend.gpu.spec):
        with mock.patch.object(tiling, "tiles_for", return_value=[size]):
            _plan(backend, _residual, Shape(8, 32, 32, 256))
            _plan(backend, _residual, Shape(8, 32, 32, 256), training=False)
