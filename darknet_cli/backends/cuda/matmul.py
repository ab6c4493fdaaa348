"""`MatMul` on the weight gradient's GEMM, which computes aᵀ·b for each group from two maps."""

from darknet_cli.backends.cuda.conv.context import ConvContext, Steps
from darknet_cli.backends.cuda.conv.selection import weight_gradient_steps
from darknet_cli.graph.convolution import WeightGradient
from darknet_cli.graph.matmul import Transpose
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Window
from darknet_cli.kernels.lang.memory import Tensor
from darknet_cli.kernels.losses.ground_truth import zero_fill
from darknet_cli.kernels.ops.elementwise import copy
from darknet_cli.kernels.ops.transpose import transpose


def matmul_steps(context: ConvContext, a: Tensor, b: Tensor, c: Tensor) -> Steps:
    """Each matrix of the batch becomes a group, and k becomes the pixels. `context` must be for float32."""
    (batch, _, m, k), n = a.shape, b.channels

    def scratch(shape: Shape) -> Tensor:
        return Tensor.at(context.workspace.scratch(shape.size), shape)

    def by_group(whole: Tensor, channels: int) -> Tensor:
        return whole._replace(batch=batch, channels=channels, image_stride=channels)

    left, right = scratch(Shape(1, 1, k, batch * m)), scratch(Shape(1, 1, k, batch * n))
    product = scratch(Shape(batch * m, n, 1, 1))
    return [
        *transpose(Transpose(), a, by_group(left, m)),
        *copy(b, by_group(right, n)),
        *zero_fill(Tensor.at(product.data, c.shape)),
        *weight_gradient_steps(context, WeightGradient(Window(), batch), right, left, product),
        *copy(Tensor.at(product.data, c.shape), c),
    ]
