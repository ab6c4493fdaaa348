"""Small layers: identity, activation and [implicit]."""

from darknet_cli.graph.activation import Activation
from darknet_cli.graph.values import Shape, Value
from darknet_cli.layers.activations import activate
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import reshape


@layer("empty", "silence")
class Empty(Layer):
    def lower(self, scope: Scope, x: Value) -> Value:
        return x


@layer("activation")
class ActivationLayer(Layer):
    activation: Activation = option(default="linear")

    def lower(self, scope: Scope, x: Value) -> Value:
        return activate(scope.graph, x, self.activation)


@layer("implicit")
class Implicit(Layer):
    """YOLOR's implicit knowledge (Wang and others, 2021): learnt values that do not depend on the input."""

    filters: int = option(default=128, minimum=1)
    atoms: int = option(default=1, minimum=1)
    mean: float = option(default=0.0)
    std: float = option(default=0.2, minimum=0)

    def lower(self, scope: Scope, x: Value) -> Value:
        values = scope.parameter("weights", Shape(1, 1, 1, self.filters * self.atoms), self.mean, self.std)
        values = reshape(scope.graph, values, self.filters, self.atoms)
        return scope.graph.broadcast(values, values.shape._replace(batch=x.shape.batch))
