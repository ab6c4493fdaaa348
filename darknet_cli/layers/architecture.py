"""A parsed and checked cfg: its options and layers, and how they lower to a graph."""

from collections.abc import Sequence
from functools import cached_property

from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import find_file
from darknet_cli.formats.cfg import Cfg, Section, read_cfg
from darknet_cli.formats.text import PathName
from darknet_cli.formats.weights import Header, StoredArray
from darknet_cli.graph.convolution import Conv, Convolution
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.op import Node
from darknet_cli.graph.values import Shape, Value
from darknet_cli.integers import ceil_div
from darknet_cli.layers import crop, dropout, merge, normalization, pooling, reorg, simple  # noqa: F401 (they register)
from darknet_cli.layers.base import LAYERS, Layer, SizeError, dimensions
from darknet_cli.layers.heads.base import DetectionHead
from darknet_cli.layers.net import NetOptions
from darknet_cli.layers.options import suggestion
from darknet_cli.layers.recurrent import History, Recurrent
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import detach
from darknet_cli.progress import note

MAX_VALUES = 1 << 30  # In one layer's output for one image.
MAX_BATCH_VALUES = 1 << 33  # The same for a batch in inference. In training, the device's memory is the limit.

_NET_NAMES = ("net", "network")
_WARNINGS_WITH_AN_ERROR = 5


class Architecture:
    """Making one checks the whole cfg, by lowering it once at its own size. That allocates no weights or outputs."""

    def __init__(self, cfg: Cfg) -> None:
        first, *sections = cfg.sections
        self.cfg, self.path = cfg, first.path
        if first.name not in _NET_NAMES:
            raise first.error(f"a cfg starts with [net], not with [{first.name}]")
        if not sections:
            raise first.error("this cfg has no layers")
        found = list(cfg.warnings)
        try:
            self.net = NetOptions(first, found)
            self.layers = [_layer_class(section)(section, found, index) for index, section in enumerate(sections)]
            self.outline = self._lower_with_advice(*_empty_graph(self.net.input_shape(1)))
        except DarknetError as error:
            # A mistyped key is often the cause of an error further on.
            notes = "".join(f"\nwarning: {warning}" for warning in found[:_WARNINGS_WITH_AN_ERROR])
            raise type(error)(error.message + notes, error.path, error.line) from None
        self.warnings = sorted(found, key=lambda warning: warning.line or 0)
        self.heads = [layer for layer in self.layers if isinstance(layer, DetectionHead)]
        self.is_recurrent = any(isinstance(layer, Recurrent | History) for layer in self.layers)
        self.parameters = self.outline.graph.parameters
        self.parameter_count = self.parameters[-1].span.stop if self.parameters else 0

    @classmethod
    def read(cls, path: PathName) -> "Architecture":
        return cls(read_cfg(find_file(path)))

    @cached_property
    def shapes(self) -> list[Shape]:
        """The shape of each layer's output, for one image of the cfg's size."""
        return [output.shape for output in self.outline.outputs]

    def announce(self, table: bool = True) -> None:
        """Write the layer table and the warnings to stderr."""
        if table:
            note(self.table())
        for warning in self.warnings:
            note(f"warning: {warning}")

    def check_trainable(self) -> None:
        for each in (self.net, *self.layers):
            each.check_trainable()

    def stored_arrays(self, header: Header, layers: Sequence[Layer] | None = None) -> list[StoredArray]:
        """What a weights file with this header holds, in order."""
        layers = self.layers if layers is None else layers
        return [array for layer in layers for array in layer.stored_arrays(self.outline, header)]

    def backward_stop(self, iteration: int) -> int:
        """The last layer whose `stopbackward` holds at this iteration, or −1. No δ passes through it."""
        stops = (layer.index for layer in self.layers if layer.stopbackward == 1 or layer.stopbackward > iteration)
        return max(stops, default=-1)

    def lower(
        self,
        graph: Graph,
        x: Value,
        time_steps: int = 1,
        *,
        last: int | None = None,
        iteration: int = 1,
        learning: bool = True,
    ) -> Scope:
        """Add the layers, up to and including `last`, to a graph. x may have any batch, width and height that fit.

        In a training graph, `iteration` settles which `stopbackward` keys hold. Without `learning`, such a graph
        computes what inference does, and lets δ through to its input.
        """
        training = graph.training and learning
        if training:
            self.check_trainable()
        scope = self._lower_with_advice(graph, x, time_steps, last, training)
        for parameter, expected in zip(graph.parameters, self.parameters, strict=False):
            if parameter.shape != expected.shape:
                raise self.layers[parameter.layer].error(
                    f"the weights of layer {parameter.layer} fit only a network of {self.net.width} x "
                    f"{self.net.height}, so it cannot be resized to {x.shape.width} x {x.shape.height}"
                )
            parameter.trainable &= learning
        if training:
            for output in scope.outputs[: self.backward_stop(iteration) + 1]:
                graph.straight_through(output, None)
        return scope

    def _lower_with_advice(
        self, graph: Graph, x: Value, time_steps: int = 1, last: int | None = None, training: bool = False
    ) -> Scope:
        try:
            return self._lower(Scope(graph, self.net, self.layers, x, time_steps, training), last)
        except SizeError as error:
            raise SizeError(error.message + self._sizes_that_fit(x.shape), error.path, error.line) from None

    def _lower(self, scope: Scope, last: int | None = None) -> Scope:
        graph, x = scope.graph, scope.input
        _check_size(x.shape, "the input", self.net.section, graph.training)
        graph.parameters.clear()
        first_trainable = max((layer.index for layer in self.layers if layer.stopbackward == 1), default=0)
        for layer in self.layers[: None if last is None else last + 1]:
            graph.layer, scope.frozen = layer.index, layer.index < first_trainable
            nodes, deltas = len(graph.nodes), len(graph.deltas)
            try:
                x = layer.lower(scope, x)
            except DarknetError as error:
                raise (error if error.path else layer.error(f"layer {layer.index}: {error.message}")) from None
            _check_size(x.shape, f"the output of layer {layer.index}", layer.section, graph.training)
            if layer.onlyforward and scope.training:
                del graph.deltas[deltas:]
                x = detach(graph, x)
            scope.outputs.append(x)
            flops = sum(map(_flops, graph.nodes[nodes:]))
            scope.operations.append((flops + layer.extra_operations(x.shape)) // x.shape.batch)
        graph.layer = -1
        return scope

    def _sizes_that_fit(self, shape: Shape) -> str:
        """Advice that names the nearest round sizes, below and above, at which the layers fit together."""
        for step in (8, 16, 32, 64, 128, 256) if self.net.takes_images else ():
            below = max(step, shape.width // step * step), max(step, shape.height // step * step)
            above = ceil_div(shape.width, step) * step, ceil_div(shape.height, step) * step
            if self._fits(*below) and self._fits(*above):
                sizes = " or ".join(f"width={width} height={height}" for width, height in sorted({below, above}))
                return f". Use multiples of {step} in [net]; the nearest that fit are {sizes}"
        return ""

    def _fits(self, width: int, height: int) -> bool:
        graph, x = _empty_graph(self.net.input_shape(1, width, height))
        try:
            self._lower(Scope(graph, self.net, self.layers, x, 1, False))
        except DarknetError:
            return False
        return True

    def table(self) -> str:
        """Each layer's settings, shapes and billions of floating-point operations."""
        lines = [f"{'layer':<20}{'filters   size / stride':<27}{'input':>16}    {'output':>16}"]
        for layer, operations in zip(self.layers, self.outline.operations, strict=True):
            before = "" if layer.kind == "route" else dimensions(self.outline.input_of(layer.index).shape)
            line = f"{layer.index:4} {layer.kind:<15}{layer.summary():<27}{before:>16} -> "
            cost = f" {operations / 1e9:6.3f} BF" if operations else ""
            lines.append(f"{line}{dimensions(self.shapes[layer.index]):>16}{cost}")
        return "\n".join([*lines, f"Total BFLOPS {sum(self.outline.operations) / 1e9:5.3f} "])


def _layer_class(section: Section) -> type[Layer]:
    if section.name in _NET_NAMES:
        raise section.error("[net] may appear only once, at the start")
    if section.name not in LAYERS:
        raise section.error(f"there is no layer called [{section.name[:40]}]{suggestion(section.name, LAYERS)}")
    return LAYERS[section.name]


def _empty_graph(shape: Shape) -> tuple[Graph, Value]:
    graph = Graph()
    return graph, graph.input("input", shape)


def _check_size(shape: Shape, name: str, section: Section, training: bool) -> None:
    if shape.size // shape.batch > MAX_VALUES:
        raise section.error(f"{name} is {dimensions(shape)}, past the limit of {MAX_VALUES:,} values")
    if shape.size > MAX_BATCH_VALUES and not training:
        message = f"{name} is {dimensions(shape)}, which for {shape.batch} images at once is past the limit"
        raise section.error(f"{message} of {MAX_BATCH_VALUES:,} values")


def _flops(node: Node) -> int:
    if not isinstance(node.op, Convolution):
        return 0
    x, weights = node.operands
    return 2 * weights.shape.size * (node.outputs[0] if isinstance(node.op, Conv) else x).shape.pixels
