"""The element-wise and per-pixel losses: [cost], [logistic] and [iseg]."""

from typing import ClassVar, Literal

from darknet_cli.graph.losses import COPY, LOGISTIC, CellTargets, ElementwiseLoss, InstanceLoss, LossKind
from darknet_cli.graph.values import Shape, Value
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.heads.base import (
    MAX_CLASSES,
    activate_segments,
    check_size,
    flatten_cells,
    outputs_of,
    report_sum,
)
from darknet_cli.layers.scope import Scope

MAX_INSTANCES = 90

_LOSS_KINDS: dict[str, LossKind] = {"smooth": "smooth", "L1": "absolute", "wgan": "wasserstein"}


def targets_for(scope: Scope, x: Value) -> Value:
    """The loader's targets, or those that an early (2015) [detection] layer has just encoded from the ground truth."""
    if cells := outputs_of(scope, scope.index - 1, CellTargets):
        return flatten_cells(scope.graph, cells[0])
    known = scope.graph.inputs.get("targets")
    if known and known.shape != x.shape:
        sizes = f"{known.shape.size // x.shape.batch} and {x.shape.size // x.shape.batch}"
        raise scope.layers[scope.index].error(f"all losses share their targets, but two of them read {sizes} values")
    return scope.graph.input("targets", x.shape)


def add_elementwise_loss(
    scope: Scope, x: Value, output: Value, targets: Value, op: ElementwiseLoss, scale: float = 1.0
) -> None:
    """Seed back-propagation at x with the δ of its activated output, and report the cost."""
    delta, costs = scope.graph.apply_all(op, output, targets)
    scope.graph.emit_delta(x, scope.graph.scale(delta, scale))
    report_sum(scope, costs)


@layer("cost")
class Cost(Layer):
    """Passes its input on, so that the network's output is that of the layer before."""

    type: Literal["sse", "masked", "smooth", "L1", "seg", "wgan"] = option(default="sse")
    scale: float = option(default=1.0)
    noobj: float = option(default=1.0)
    thresh: float = option(default=0.0)
    smooth: float = option(default=0.0, minimum=0, maximum=1)

    ignored: ClassVar[tuple[str, ...]] = ("ratio",)  # Darknet computes a threshold from it, but applies 0.

    def summary(self) -> str:
        return self.type

    def lower(self, scope: Scope, x: Value) -> Value:
        if scope.training:
            inputs = x.shape.size // x.shape.batch
            masks = self.type == "masked" or any(getattr(each, "tree", None) for each in scope.layers[: self.index])
            op = ElementwiseLoss(
                _LOSS_KINDS.get(self.type, "squared"),
                masks,
                zero_weight=self.noobj if self.type == "seg" else 1.0,
                min_delta=self.thresh / inputs,
                smoothing=(1 - self.smooth, self.smooth / inputs),
            )
            add_elementwise_loss(scope, x, x, targets_for(scope, x), op, self.scale)
        return x


@layer("logistic")
class Logistic(Layer):
    def lower(self, scope: Scope, x: Value) -> Value:
        output = activate_segments(scope.graph, x, [(x.shape.channels, LOGISTIC)])
        if scope.training:
            add_elementwise_loss(scope, x, output, targets_for(scope, x), ElementwiseLoss("binary_cross_entropy"))
        return output


@layer("iseg")
class InstanceSegmentation(Layer):
    """Each pixel has class probabilities, and then an embedding that tells instances apart."""

    classes: int = option(default=20, minimum=1, maximum=MAX_CLASSES)
    ids: int = option(default=32, minimum=0)

    def lower(self, scope: Scope, x: Value) -> Value:
        graph = scope.graph
        check_size(self, scope, x.shape.channels, self.classes + self.ids, f"classes={self.classes} + ids={self.ids}")
        output = activate_segments(graph, x, [(self.classes, LOGISTIC), (self.ids, COPY)])
        if scope.training:
            classes = graph.input("classes", Shape(x.shape.batch, 1, 1, MAX_INSTANCES))
            masks = graph.input("masks", x.shape._replace(channels=MAX_INSTANCES), "uint8")
            delta = graph.apply(InstanceLoss(self.classes), output, classes, masks)
            graph.emit_delta(x, delta)
            report_sum(scope, graph.multiply(delta, delta))
        return output
