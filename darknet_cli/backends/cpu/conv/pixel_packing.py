"""Pixel packing, for a 1×1 convolution with so few filters that most lanes would be empty.

Several adjacent pixels are taken as one wider pixel, and each of them as a group with the same weights.
"""

from typing import Any

from darknet_cli.backends.cpu.context import BuildContext
from darknet_cli.backends.cpu.conv.im2col import is_pointwise
from darknet_cli.backends.cpu.conv.problem import ConvProblem
from darknet_cli.backends.cpu.portable import steps_of
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.elementwise import copy


def pack_pixels(problem: ConvProblem, context: BuildContext) -> ConvProblem:
    """The problem with its pixels packed, or as it is where that does not apply."""
    patches, filters, gain, epilogue = problem[:4]
    count = context.lanes // filters.all_filters
    maps = patches.x, epilogue.output, epilogue.pre_residual, epilogue.post_residual
    in_order = is_pointwise(patches) and patches.grid == epilogue.output.shape and filters.groups == 1
    if count < 2 or not in_order or patches.grid.pixels % count or not all(each.dense for each in maps if each):
        return problem
    width = patches.grid.pixels // count

    def widen(tensor: Any) -> Any:
        return tensor and Tensor.at(tensor.data, Shape(1, 1, width, count * tensor.channels))

    def repeat(per_filter: Pointer) -> Pointer:
        target = Tensor.at(context.workspace.persistent(count * filters.filters), Shape(1, 1, count, filters.filters))
        for launch in copy(Tensor.at(per_filter, Shape(1, 1, 1, filters.filters)), target):
            context.preparation += steps_of(launch, context)
        return target.data

    x, output, pre_residual, post_residual = map(widen, maps)
    return ConvProblem(
        patches._replace(x=x, grid=output.shape),
        filters._replace(groups=count, group_stride=0),
        gain and repeat(gain),
        epilogue._replace(
            output=output,
            bias=repeat(epilogue.bias),
            pre_residual=pre_residual,
            post_residual=post_residual,
            row_step=width,
            column_step=1,
        ),
    )
