"""Convolutional, deconvolutional, fully connected and locally connected layers."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from darknet_cli.graph.activation import LINEAR, Activation
from darknet_cli.graph.values import Shape, Value
from darknet_cli.graph.window import Span, Window
from darknet_cli.layers.activations import activate
from darknet_cli.layers.base import Layer, LayerRef, layer, option
from darknet_cli.layers.block import Binary, Block, declare_block, declare_connected, declare_weights, norm_activate
from darknet_cli.layers.net import MAX_SIDE
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.sliding_window import AntialiasedLayer, WindowLayer
from darknet_cli.layers.tensor_ops import check_table, flatten, gather_planar, planar_indices, reshape


class PaddedLayer(WindowLayer):
    pad: bool = option(default=False)
    padding: int = option(default=0, minimum=0, maximum=MAX_SIDE)
    batch_normalize: bool = option(default=False)
    activation: Activation = option(default="logistic")

    def window(self, strides: tuple[int, int], dilation: int = 1) -> Window:
        dilation = dilation if self.size > 1 else 1
        padding = (self.size // 2 if self.pad else self.padding) * dilation
        return Window(*(Span(self.size, stride, padding, padding, dilation) for stride in strides))


class ConvLayer(PaddedLayer):
    """The options of an ordinary convolution, which the recurrent layers that are made of them share."""

    dilation: int = option(default=1, minimum=1, maximum=MAX_SIDE)
    groups: int = option(default=1, minimum=0)
    xnor: bool = option(default=False)

    def check(self) -> None:
        self.groups = 1 if self.xnor else max(self.groups, 1)

    def weights_shape(self, inputs: int, filters: int) -> Shape:
        if inputs % self.groups or filters % self.groups:
            message = f"groups={self.groups} must divide both the {inputs} input channels and the {filters} filters"
            raise self.error(message, "groups")
        return Shape(filters, inputs // self.groups, self.size, self.size)


@layer("convolutional", "conv")
class Convolutional(ConvLayer, AntialiasedLayer):
    filters: int = option(default=1, minimum=1)
    binary: bool = option(default=False)
    bin_output: bool = option(default=False)
    flipped: bool = option(default=False)
    share_index: LayerRef | None = option(default=None)
    cbn: bool = option(default=False)

    ignored = ("angle", "dot")
    refused = ("coordconv",)
    refused_in_training = (
        *("assisted_excitation", "cbn", "grad_centr", "reverse"),
        *("rotate", "stretch", "stretch_sway", "sway"),
    )

    def check(self) -> None:
        super().check()
        self.batch_normalize |= self.cbn

    def lower(self, scope: Scope, x: Value) -> Value:
        # The xnor layer that follows takes only signs, so Darknet leaves the activation out.
        skips_activation = self.xnor and self.bin_output and not scope.graph.training
        if skips_activation and any(self.index in other.input_layers for other in scope.layers):
            skips_activation = False
        y = self._block(scope, x).apply(scope, x, LINEAR if skips_activation else self.activation)
        return self.blur(scope.graph, y)

    def _block(self, scope: Scope, x: Value) -> Block:
        shape = self.weights_shape(x.shape.channels, self.filters)
        window = self.checked_window(self.window(self.own_strides, self.dilation), x)
        binary: Binary = "weights and inputs" if self.xnor else "weights" if self.binary else None
        if self.share_index is not None:
            return self._shared_block(scope, shape)._replace(window=window, groups=self.groups, binary=binary)
        return declare_block(
            *(scope, "convolutional", shape, window, self.batch_normalize),
            groups=self.groups,
            flipped=self.flipped,
            binary=binary,
        )

    def _shared_block(self, scope: Scope, shape: Shape) -> Block:
        owner: Layer = self
        while isinstance(owner, Convolutional) and owner.share_index is not None:
            owner = scope.layers[owner.share_index]
        if isinstance(owner, Convolutional):
            (block,) = scope.blocks[owner.index]
            if (block.values["weights"].shape, block.normalizes) == (shape, self.batch_normalize):
                return block
        raise self.error(
            f"layer {self.index} cannot share the weights of layer {owner.index}, which must be a convolution "
            "with the same filters, size, input channels and batch_normalize",
            "share_index",
        )

    def summary(self) -> str:
        filters = f"{self.filters}/{self.groups}" if self.groups > 1 else self.filters
        return f"{filters:<9} {super().summary()}" + (f" ({self.dilation})" if self.dilation > 1 else "")


@layer("deconvolutional", "deconv")
class Deconvolutional(PaddedLayer):
    filters: int = option(default=1, minimum=1)

    def lower(self, scope: Scope, x: Value) -> Value:
        window = self.window(self.strides)
        height, width = ((side - 1) * self.stride + self.size - 2 * window.rows.pad_begin for side in x.shape[1:3])
        if min(height, width) < 1:
            raise self.size_error(f"the padding of layer {self.index} leaves it no output")
        shape = Shape(x.shape.channels, self.filters, self.size, self.size)
        block = declare_block(scope, "deconvolutional", shape, window, self.batch_normalize)
        y = scope.graph.deconvolve(x, block.values["weights"], window, height, width)
        return norm_activate(scope, y, block.values, self.activation)

    def summary(self) -> str:
        return f"{self.filters:<9} {super().summary()}"


@layer("connected", "conn")
class Connected(Layer):
    output: int = option(default=1, minimum=1)
    activation: Activation = option(default="logistic")
    batch_normalize: bool = option(default=False)

    def lower(self, scope: Scope, x: Value) -> Value:
        block = declare_connected(scope, x.shape.size // x.shape.batch, self.output, self.batch_normalize)
        return block.apply(scope, flatten(scope.graph, x), self.activation)


@layer("local")
class Local(WindowLayer):
    """Locally connected layer (unshared weights), as im2col and a grouped convolution with a group per position."""

    filters: int = option(default=1, minimum=1)
    pad: int = option(default=0, minimum=0, maximum=MAX_SIDE)
    activation: Activation = option(default="logistic")

    def check(self) -> None:
        if self.pad and self.size != 2 * self.pad + 1:
            raise self.error("in [local], pad= counts pixels, and must be 0 or (size − 1) / 2", "pad")

    def lower(self, scope: Scope, x: Value) -> Value:
        graph, span = scope.graph, Span(self.size, self.stride, self.pad, self.pad)
        _, height, width, _ = self.checked_window(Window(span, span), x).slide(x.shape, self.filters)
        positions, fan_in = height * width, x.shape.channels * self.size**2
        bias = scope.parameter("bias", Shape(1, 1, 1, self.filters * positions))
        weights = declare_weights(scope, Shape(positions * self.filters, fan_in, 1, 1), fan_in)
        check_table(positions * fan_in)
        y = graph.convolve(self._im2col(scope, x), weights, Window(), groups=positions)
        by_filter = gather_planar(graph, y, planar_indices(y).reshape(positions, -1).T.reshape(-1, 1, 1))
        return activate(graph, reshape(graph, graph.add(by_filter, bias), self.filters, height, width), self.activation)

    def _im2col(self, scope: Scope, x: Value) -> Value:
        padded = np.pad(planar_indices(x), ((0, 0), (self.pad,) * 2, (self.pad,) * 2), constant_values=-1)
        patches = sliding_window_view(padded, (self.size, self.size), (1, 2))
        return scope.graph.gather(x, patches[:, :: self.stride, :: self.stride].transpose(1, 2, 0, 3, 4).ravel())

    def summary(self) -> str:
        return f"{self.filters:<9} {super().summary()}"
