"""Choosing the method of a `Convolve`, `ConvTranspose` or `WeightGradient`."""

from typing import Protocol

from darknet_cli.backends.cuda.conv.context import ConvContext, GradientPartials, Steps
from darknet_cli.backends.cuda.conv.depthwise import Depthwise
from darknet_cli.backends.cuda.conv.gemm import MmaGemm, SimtGemm
from darknet_cli.backends.cuda.conv.geometry import Geometry
from darknet_cli.backends.cuda.kernels.threads import FastDivisor
from darknet_cli.backends.cuda.kernels.weights import ReduceGradientArgs, reduce_weight_gradient
from darknet_cli.graph.convolution import Convolution, ConvolutionInputs, ConvTranspose, WeightGradient
from darknet_cli.kernels.lang.launch import Each
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.ops.epilogue import Epilogue
from darknet_cli.kernels.ops.unary import formula


class ConvMethod(Protocol):
    """One way to compute the convolution for which it was made."""

    def supports(self, weight_gradient: bool) -> bool: ...

    def steps(self, inputs: ConvolutionInputs[Tensor], epilogue: Epilogue) -> Steps: ...

    def weight_gradient_steps(self, x: Tensor, delta: Tensor) -> tuple[Steps, GradientPartials]: ...


METHODS = Depthwise, MmaGemm, SimtGemm
"""In order of preference. Costs are compared only within a method, between its tiles: see tiling.py."""


def choose_method(context: ConvContext, geometry: Geometry, weight_gradient: bool) -> ConvMethod:
    methods: list[ConvMethod] = [method(context, geometry) for method in METHODS]
    return next(method for method in methods if method.supports(weight_gradient))


def convolution_steps(context: ConvContext, op: Convolution, inputs: ConvolutionInputs[Tensor], y: Tensor) -> Steps:
    geometry = Geometry.of(op.window, op.groups, inputs.x, y, isinstance(op, ConvTranspose))
    bias = inputs.bias.data if inputs.bias else context.zero_bias(y.channels)
    epilogue = Epilogue(
        y, bias, inputs.pre_residual, inputs.post_residual, formula(op.activation), float(op.activation.parameter)
    )
    return choose_method(context, geometry, weight_gradient=False).steps(inputs, epilogue)


def weight_gradient_steps(context: ConvContext, op: WeightGradient, x: Tensor, delta: Tensor, target: Tensor) -> Steps:
    geometry = Geometry.of(op.window, op.groups, x, delta)
    method = choose_method(context, geometry, weight_gradient=True)
    steps, (partials, padded_channels) = method.weight_gradient_steps(x, delta)
    taps, channels = FastDivisor.of(op.window.taps), FastDivisor.of(geometry.channels)
    arguments = ReduceGradientArgs(partials, target.data, taps, channels, padded_channels)
    return [*steps, Each(reduce_weight_gradient, arguments, target.shape.size)]
