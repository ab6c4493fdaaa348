"""[softmax]."""

from pathlib import Path

from darknet_cli.formats.tree import read_tree
from darknet_cli.graph.losses import SOFTMAX, ElementwiseLoss
from darknet_cli.graph.values import Value
from darknet_cli.layers.arrange import flatten, reshape
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.heads.base import Run, activate_runs, check_size
from darknet_cli.layers.heads.cost import targets_for, teach
from darknet_cli.layers.heads.hierarchy import tree_runs
from darknet_cli.layers.scope import Scope


@layer("softmax", "soft")
class Softmax(Layer):
    """δ passes back without the Jacobian, as befits the cross-entropy. So a [cost] after it doubles δ."""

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
            output = activate_runs(graph, x, [(channels, SOFTMAX)])
        else:
            flat = activate_runs(
                graph, flatten(graph, x), self._runs(scope, height * width * channels), self.temperature
            )
            output = reshape(graph, flat, channels, height, width)
        if scope.training and not self.noloss:
            teach(scope, x, output, targets_for(scope, x), ElementwiseLoss("entropy", masks=True))
        return output

    def _runs(self, scope: Scope, inputs: int) -> list[Run]:
        if self.tree:
            check_size(self, scope, inputs, len(self.tree.parents), f"one for each node of {self.tree_file}")
            return tree_runs(self.tree)
        if inputs % self.groups:
            raise self.error(f"groups={self.groups} does not divide this layer's {inputs} inputs", "groups")
        return [(inputs // self.groups, SOFTMAX)] * self.groups
