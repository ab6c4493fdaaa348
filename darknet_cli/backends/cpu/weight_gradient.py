"""δ of a convolution's weights: at each position, the inputs' transpose times the outputs' δ."""

from typing import NamedTuple

from darknet_cli.backends.cpu.algorithms import Algorithm, Matrix
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.fetching import pixels_ahead, portion
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.matrices import add_sum, best_tile, multiply
from darknet_cli.backends.cpu.packing import packed_layout, unpacking
from darknet_cli.backends.cpu.patches import Block, as_one_row, copy_patches, row_room, tiles_of, transform_patches
from darknet_cli.backends.cpu.product import Filters, Packed, Patches
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.lanes import lane_count
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer, Tensor

BLOCK_FLOATS = 100_000  # Inputs and δ of one block, if they are to stay in L2 beside the sums.
CACHED_SUMS = 160_000
SHORTEST, LONGEST = 24, 128  # Windows in a block. Sums that leave the cache are read and written once for each block.
COPIED_FLOATS = 2_500_000  # Up to this, each task sums its own windows into a copy of its own.


class Correlating(NamedTuple):
    inputs: Patches
    deltas: Patches
    fill: Body
    from_inputs: Matrix | None
    from_deltas: Matrix | None
    tile: Tile
    packed: Packed
    positions: int
    depth: int  # The sums' rows at one position.
    channels: int
    row_stride: int
    input_stride: int  # From position to position, as is the next.
    delta_stride: int
    windows: int
    blocks: int
    copies: int
    panel_tasks: int


@compiled
def correlate(a: Correlating, task: int, scratch: Pointer) -> None:
    packed, width, copy = a.packed, a.tile.width, task % a.copies
    inputs = Block(scratch, a.row_stride, a.input_stride, 0, a.channels)
    deltas = scratch + a.positions * a.input_stride
    staging = deltas + a.positions * a.delta_stride
    first_block, end_block = share(a.blocks, copy, a.copies)
    first_panel, end_panel = share(packed.panels, task // a.copies, a.panel_tasks)
    for block in range(first_block, end_block):
        first, end = share(a.windows, block, a.blocks)
        held = lane_count() if block > first_block else 0
        a.fill(a.inputs, a.from_inputs, first, end - first, inputs, staging)
        portions = a.positions * (end_panel - first_panel)
        next_inputs = pixels_ahead(a.inputs, end, end - first, portions)
        next_deltas = pixels_ahead(a.deltas, end, end - first, portions)
        for panel in range(first_panel, end_panel):
            target = Block(deltas, width, a.delta_stride, panel * width, width)
            a.fill(a.deltas, a.from_deltas, first, end - first, target, staging)
            sums = packed.data + (copy * packed.panels + panel) * packed.panel_stride
            for position in range(a.positions):
                transposed = scratch + position * a.input_stride, 1, a.row_stride
                b = deltas + position * a.delta_stride
                result = sums + position * packed.position_stride
                number = (panel - first_panel) * a.positions + position
                ahead = portion(next_inputs, number), portion(next_deltas, number)
                upcoming = result + a.depth * width, a.depth
                multiply(a.tile, a.depth, transposed, b, end - first, upcoming, ahead, add_sum, result, held)


def weight_gradient_steps(
    inputs: Patches, delta: Tensor, target: Filters, algorithm: Algorithm | None, context: Context
) -> list[Step]:
    tile, channels = best_tile(target.all_filters, context), target.all_channels
    if algorithm:
        inputs, span = tiles_of(inputs, algorithm), Span(algorithm.outputs, algorithm.outputs)
        positions, depth, channels = algorithm.positions, channels, parts(channels, context.lanes) * context.lanes
    else:
        span, positions, depth = Span(), 1, target.taps * channels
    packed, count = packed_layout(target, tile.width, algorithm), inputs.grid.pixels
    row_stride = row_room(depth + (0 if algorithm else context.lanes - 1), context.lanes)
    fitting = BLOCK_FLOATS // (positions * (row_stride + tile.width)) if packed.floats <= CACHED_SUMS else LONGEST
    blocks = parts(count, min(max(fitting, SHORTEST), LONGEST))
    wanted = 1 if context.threads == 1 else 2 * context.threads
    copies = max(1, min(wanted, blocks, COPIED_FLOATS // packed.floats))
    panel_tasks = min(packed.panels, parts(context.threads, copies)) if copies % context.threads else 1
    blocks = min(count, parts(blocks, copies) * copies)
    packed, block = packed._replace(data=context.workspace(copies * packed.floats)), parts(count, blocks)
    input_stride, delta_stride = (block * row_stride + 16) | 16, block * tile.width | 16
    a = Correlating(
        as_one_row(inputs),
        as_one_row(Patches(delta, span, span, inputs.grid)),
        transform_patches if algorithm else copy_patches,
        algorithm.from_inputs if algorithm else None,
        algorithm.from_deltas if algorithm else None,
        tile,
        packed,
        positions,
        depth,
        channels,
        row_stride,
        input_stride,
        delta_stride,
        count,
        blocks,
        copies,
        panel_tasks,
    )
    scratch = positions * (input_stride + delta_stride + max(channels, tile.width))
    return [Step(correlate, a, copies * panel_tasks, scratch), unpacking(target, packed, copies, algorithm, context)]
