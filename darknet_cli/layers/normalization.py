"""Normalisation layers: batch norm, local response norm and L2 norm."""

import numpy as np

from darknet_cli.formats.weights import Header, StoredArray
from darknet_cli.graph.activation import LINEAR, Activation
from darknet_cli.graph.values import Role, Value
from darknet_cli.graph.window import Window
from darknet_cli.layers.base import Layer, layer, option
from darknet_cli.layers.block import NORM_ROLES, declare_per_channel, norm_activate
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import check_table


@layer("batchnorm")
class BatchNormLayer(Layer):
    def lower(self, scope: Scope, x: Value) -> Value:
        roles: tuple[Role, ...] = ("bias", *NORM_ROLES)
        return norm_activate(
            scope, x, {role: declare_per_channel(scope, role, x.shape.channels) for role in roles}, LINEAR
        )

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
        # The epsilon changes no other sum, but keeps a pixel of zeros at zero, where Darknet divides 0 by 0.
        return graph.multiply(x, graph.activate(graph.scale(squares, 1, 1e-20), Activation("power", -0.5)))
