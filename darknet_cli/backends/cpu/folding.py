"""1×1 convolution with so few filters that most lanes would be empty.

Several neighbouring pixels pass for one, and each is a group with the same weights.
"""

from typing import Any

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.patches import is_pointwise
from darknet_cli.backends.cpu.portable import steps_of
from darknet_cli.backends.cpu.product import Product
from darknet_cli.graph.values import Shape
from darknet_cli.kernels.lang.memory import Pointer, Tensor
from darknet_cli.kernels.ops.elementwise import copy


def folded(product: Product, context: Context) -> Product:
    """The product as it is, where folding does not apply."""
    patches, filters, gain, epilogue, _ = product
    count = context.lanes // filters.all_filters
    maps = patches.x, epilogue.output, epilogue.before, epilogue.after
    in_order = is_pointwise(patches) and patches.grid == epilogue.output.shape and filters.groups == 1
    if count < 2 or not in_order or patches.grid.pixels % count or not all(each.dense for each in maps if each):
        return product
    width = patches.grid.pixels // count

    def fold(tensor: Any) -> Any:
        return tensor and Tensor.at(tensor.data, Shape(1, 1, width, count * tensor.channels))

    def repeat(per_filter: Pointer) -> Pointer:
        target = Tensor.at(context.lasting(count * filters.filters), Shape(1, 1, count, filters.filters))
        for launch in copy(Tensor.at(per_filter, Shape(1, 1, 1, filters.filters)), target):
            context.preparation += steps_of(launch, context)
        return target.data

    x, output, before, after = map(fold, maps)
    return Product(
        patches._replace(x=x, grid=output.shape),
        filters._replace(groups=count, group_stride=0),
        gain and repeat(gain),
        epilogue._replace(
            output=output, bias=repeat(epilogue.bias), before=before, after=after, row_step=width, column_step=1
        ),
    )
