"""Layers that normalise their input."""

import numpy as np

from darknet_cli.formats.weights import Header, StoredArray
from darknet_cli.graph.activation import LINEAR, Activation
from darknet_cli.graph.values import Role, Value
from darknet_cli.graph.window import Window
from darknet_cli.layers.arrange import check_table
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.block import NORM_ROLES, declare_per_channel, finish
from darknet_cli.layers.scope import Scope


@layer("batchnorm")
class BatchNorm(Layer):
    def lower(self, scope: Scope, x: Value) -> Value:
        roles: tuple[Role, ...] = ("bias", *NORM_ROLES)
        return finish(scope, x, {role: declare_per_channel(scope, role, x.shape.channels) for role in roles}, LINEAR)

    def stored_arrays(self, scope: Scope, header: Header) -> list[StoredArray]:
        return super().stored_arrays(scope, header)[0 if header.has_batchnorm_bias else 1 :]


@layer("normalization", "lrn")
class LocalResponseNorm(Layer):
    """x·(kappa + alpha·Σx²)^−beta, with the sum over `size` neighbouring channels."""

    size: int = option(default=5, minimum=1)
    alpha: float = option(default=0.0001, minimum=0)
    beta: float = option(default=0.75)
    kappa: float = option(default=1.0, minimum=0)

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, channels = scope.graph, x.shape.channels
        check_table(channels**2)
        band = np.triu(np.tri(channels, k=min(self.size // 2, channels)), -min((self.size - 1) // 2, channels))
        sums = graph.convolve(graph.multiply(x, x), graph.constant(band[:, :, None, None]), Window())
        norms = graph.scale(sums, self.alpha, self.kappa)
        return graph.multiply(x, graph.activate(norms, Activation("power", -self.beta)))


@layer("l2norm")
class L2Norm(Layer):
    """Gives each pixel's channels a length of 1."""

    def lower(self, scope: Scope, x: Value) -> Value:
        graph = scope.graph
        squares = graph.sum_to(graph.multiply(x, x), x.shape._replace(channels=1))
        # Too small to change a sum, but a pixel of zeros stays zero where Darknet divides by it.
        return graph.multiply(x, graph.activate(graph.scale(squares, 1, 1e-20), Activation("power", -0.5)))
