"""Algorithm selection: the candidate methods, and the choice of the cheapest that supports a problem."""

import math
from collections.abc import Iterable
from typing import TypeVar

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.depthwise import DepthwiseConv, DepthwiseGradient
from darknet_cli.backends.cpu.conv.direct import DirectConv
from darknet_cli.backends.cpu.conv.gemm import Im2colConv
from darknet_cli.backends.cpu.conv.method import ConvMethod
from darknet_cli.backends.cpu.conv.problem import ConvProblem, GradientProblem
from darknet_cli.backends.cpu.conv.sparse import SparseConv, SparseGradient
from darknet_cli.backends.cpu.conv.weight_gradient import GemmGradient
from darknet_cli.backends.cpu.conv.winograd.conv import WinogradConv
from darknet_cli.backends.cpu.conv.winograd.fused_filter import FusedFilterConv
from darknet_cli.backends.cpu.conv.winograd.matrices import F4X3, Winograd
from darknet_cli.backends.cpu.gemm.formats import BFLOAT16, INT8

Problem = TypeVar("Problem")

WINOGRADS = (F4X3, Winograd(3, 3), Winograd(2, 3), Winograd(3, 3, stride=2), Winograd(2, 3, stride=2), Winograd(2, 5))
MARGIN = 1.05  # A close call goes to the earlier method, which keeps the number of compiled kernels down.

# These take a whole convolution, with all its groups. The general methods take what they leave, a few groups at a time.
SPECIAL_METHODS: tuple[ConvMethod[ConvProblem], ...] = (SparseConv(), DepthwiseConv())
SPECIAL_GRADIENT_METHODS: tuple[ConvMethod[GradientProblem], ...] = (SparseGradient(), DepthwiseGradient())


def general_methods(context: BuildContext) -> list[ConvMethod[ConvProblem]]:
    methods: list[ConvMethod[ConvProblem]] = []
    for format in context.formats:
        methods += [Im2colConv(format), DirectConv(format.unpaired)]
        methods += [WinogradConv(algorithm.for_format(format), format) for algorithm in WINOGRADS]
        if context.instructions.fused_filter_transform and not context.training and format not in (BFLOAT16, INT8):
            methods.append(FusedFilterConv(format.unpaired))
    return methods


def general_gradient_methods(context: BuildContext) -> list[ConvMethod[GradientProblem]]:
    return [
        GemmGradient(algorithm and algorithm.for_format(format), format)
        for format in context.formats
        for algorithm in (None, *WINOGRADS)
        if not format.quantized
    ]


def select(
    methods: Iterable[ConvMethod[Problem]], problem: Problem, context: BuildContext
) -> ConvMethod[Problem] | None:
    best, least = None, math.inf
    for method in methods:
        if method.supports(problem, context) and (cycles := method.cost(problem, context)) * MARGIN < least:
            best, least = method, cycles
    return best
