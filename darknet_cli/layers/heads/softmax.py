"""[softmax]: plain, grouped, spatial or hierarchical, with the cross-entropy loss."""

from pathlib import Path

from darknet_cli.formats.tree import read_tree
from darknet_cli.graph.losses import SOFTMAX, ElementwiseLoss
from darknet_cli.graph.values import Value
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.heads.base import Segment, activate_segments, check_size
from darknet_cli.layers.heads.cost import add_elementwise_loss, targets_for
from darknet_cli.layers.heads.hierarchy import tree_segments
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import flatten, reshape


@layer("softmax", "soft")
class Softmax(Layer):
    """δ is that of softmax and cross-entropy together, so it skips the Jacobian. A [cost] after it doubles δ."""

    groups: int = option(default=1, minimum=1)
    temperature: float = option(default=1.0, minimum=1e-6)
    tree_file: Path | None = option("tree", default=None)
    spatial: bool = option(default=False)
    noloss: bool = option(default=False)

    def check(self) -> None:
        self.tree = read_tree(self.tree_file) if self.tree_file else None

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, (_, height, width, channels) = scope.graph, x.shape
        if self.spatial and not self.tree:
            output = activate_segments(graph, x, [(channels, SOFTMAX)])
        else:
            flat = activate_segments(
                graph, flatten(graph, x), self._segments(scope, height * width * channels), self.temperature
            )
            output = reshape(graph, flat, channels, height, width)
        if scope.training and not self.noloss:
            add_elementwise_loss(scope, x, output, targets_for(scope, x), ElementwiseLoss("cross_entropy", masks=True))
        return output

    def _segments(self, scope: Scope, inputs: int) -> list[Segment]:
        if self.tree:
            check_size(self, scope, inputs, len(self.tree.parents), f"one for each node of {self.tree_file}")
            return tree_segments(self.tree)
        if inputs % self.groups:
            raise self.error(f"groups={self.groups} does not divide this layer's {inputs} inputs", "groups")
        return [(inputs // self.groups, SOFTMAX)] * self.groups
