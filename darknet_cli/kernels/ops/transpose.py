"""Matrix transposition, blocked so that reads and writes both use whole cache lines."""

from typing import NamedTuple

from darknet_cli.graph.matmul import Transpose
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor

BLOCK = 16


class TransposeArgs(NamedTuple):
    x: Tensor
    y: Tensor
    blocks_down: int
    blocks_across: int


@compiled
def transpose_block(a: TransposeArgs, index: int) -> None:
    line = index // a.blocks_down
    matrix = line // a.blocks_across
    top, left = (index - line * a.blocks_down) * BLOCK, (line - matrix * a.blocks_across) * BLOCK
    x, y = a.x.data + matrix * a.x.image_stride, a.y.data + matrix * a.y.image_stride
    for column in range(left, min(left + BLOCK, a.x.channels)):
        for row in range(top, min(top + BLOCK, a.x.width)):
            y[column * a.y.pixel_stride + row] = x[row * a.x.pixel_stride + column]


@launches.register
def transpose(op: Transpose, x: Tensor, y: Tensor) -> list[Launch]:
    assert x.data.dtype == y.data.dtype == "float32"
    down, across = ceil_div(x.width, BLOCK), ceil_div(x.channels, BLOCK)
    return [Each(transpose_block, TransposeArgs(x, y, down, across), x.batch * down * across, BLOCK * BLOCK // 4)]
