"""Convolution by Winograd's algorithm: transform tiles, multiply position by position, transform back."""

from dataclasses import replace
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.algorithms import Algorithm, Matrix
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.fetching import pixels_ahead, portion
from darknet_cli.backends.cpu.machine import Tile
from darknet_cli.backends.cpu.matrices import best_tile, multiply, write_sum
from darknet_cli.backends.cpu.packing import packed_weights
from darknet_cli.backends.cpu.patches import Block, following, load_cell, row_room, tiles_of, transform_patches
from darknet_cli.backends.cpu.primitives import transform
from darknet_cli.backends.cpu.product import Epilogue, Packed, Patches, Product, finish, pixel_number
from darknet_cli.backends.cpu.shortening import ShortRows, short_row_room, shorten_rows
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lanes import Lanes, lane_count, pixel_at
from darknet_cli.kernels.launch import compiled
from darknet_cli.kernels.memory import Pointer

CACHED_FLOATS = 160_000  # Transformed weights up to this size stay in L2 beside a small block.
SMALL_BLOCK, LARGE_BLOCK = 12, 54  # Tiles. Larger weights stream past each block, so it must be large to repay that.


class Winograd(NamedTuple):
    tiles: Patches
    written: Patches  # The tiles of the output.
    outputs: Shape
    epilogue: Epilogue
    packed: Packed
    tile: Tile
    from_inputs: Matrix
    to_outputs: Matrix
    inputs: Block  # Its data is shared by all tasks, or else stands for each task's scratch.
    short_rows: ShortRows | None  # In int16: where one tile's floats wait, and their step between positions.
    depth: int
    count: int
    blocks: int
    block_tasks: int
    panel_tasks: int
    sum_stride: int
    shared: bool
    transforms: bool
    multiplies: bool


@compiled
def finish_cell(target: Any, i: int, j: int, total: Lanes) -> None:
    epilogue, pixel, rows, columns, channel = target
    if i < rows and j < columns:
        finish(epilogue, pixel + pixel_number(epilogue, 0, i, j), channel, total)


@compiled
def write_tiles(a: Winograd, first: int, count: int, sums: Pointer, channel: int) -> None:
    side, lanes = a.to_outputs.rows, lane_count()
    image, row, column = pixel_at(a.tiles.grid, first)
    for n in range(count):
        top, left = row * side, column * side
        pixel, rows, columns = (
            pixel_number(a.epilogue, image, top, left),
            a.outputs.height - top,
            a.outputs.width - left,
        )
        for lane in range(0, min(a.tile.width, a.outputs.channels - channel), lanes):
            origin = sums + (n * a.tile.width + lane), a.to_outputs.columns * a.sum_stride, a.sum_stride, lanes
            transform(a.to_outputs, load_cell, origin, finish_cell, (a.epilogue, pixel, rows, columns, channel + lane))
        image, row, column = following(a.tiles.grid, image, row, column)


@compiled
def fill(short: ShortRows | None, a: Winograd, first: int, count: int, target: Block, staging: Pointer) -> None:
    if short is None:
        transform_patches(a.tiles, a.from_inputs, first, count, target, staging)
    else:
        floats, positions = Block(staging + short.start, 0, short.stride, 0, target.channels), a.from_inputs.rows**2
        for n in range(count):
            transform_patches(a.tiles, a.from_inputs, first + n, 1, floats, staging)
            row = target.data + n * target.row_stride
            shorten_rows(floats.data, short.stride, positions, target.channels, row, target.position_stride)


@compiled
def winograd(a: Winograd, task: int, scratch: Pointer) -> None:
    packed, positions = a.packed, a.from_inputs.rows**2
    _, row_stride, position_stride, _, channels = a.inputs
    sums, staging = scratch, scratch + positions * a.sum_stride
    first_block, end_block = share(a.blocks, task % a.block_tasks, a.block_tasks)
    first_panel, end_panel = share(packed.panels * a.multiplies, task // a.block_tasks, a.panel_tasks)
    for block in range(first_block, end_block):
        first, end = share(a.count, block, a.blocks)
        inputs = a.inputs.data + first * row_stride if a.shared else staging + positions * channels
        if a.transforms:
            target = Block(inputs, row_stride, position_stride, 0, channels)
            fill(a.short_rows, a, first, end - first, target, staging)
        portions, coming = positions * packed.panels, 0 if a.shared else end - first
        reads, writes = pixels_ahead(a.tiles, end, coming, portions), pixels_ahead(a.written, first, coming, portions)
        for panel in range(first_panel, end_panel):
            for position in range(positions):
                weights = packed.data + (panel * packed.panel_stride + position * packed.position_stride)
                rows, result = (inputs + position * position_stride, row_stride, 1), sums + position * a.sum_stride
                upcoming = weights + packed.position_stride, a.depth
                ahead = portion(reads, panel * positions + position), portion(writes, panel * positions + position)
                multiply(a.tile, end - first, rows, weights, a.depth, upcoming, ahead, write_sum, result, 0)
            write_tiles(a, first, end - first, sums, panel * a.tile.width)


def winograd_steps(product: Product, algorithm: Algorithm, half: bool, context: Context) -> list[Step]:
    filters, threads = product.filters, context.threads
    tile, tiles = best_tile(filters.all_filters, context, half), tiles_of(product.patches, algorithm)
    packed, steps = packed_weights(product, tile.width, algorithm, context, half)
    count, channels = tiles.grid.pixels, parts(filters.all_channels, context.lanes) * context.lanes
    blocks = parts(count, SMALL_BLOCK if packed.floats <= CACHED_FLOATS else LARGE_BLOCK)
    # Where the weights outweigh the inputs, threads divide the weights and share one transform of the inputs.
    shared = threads > 1 and filters.all_filters >= count and packed.panels > 1
    if shared:
        block_tasks, panel_tasks = blocks, packed.panels
    else:
        blocks = min(count, parts(blocks, threads) * threads)
        block_tasks, panel_tasks = min(blocks, 16 * threads), 1
    block, row_stride = parts(count, blocks), (short_row_room if half else row_room)(channels, context.lanes)
    position_stride, sum_stride = (count if shared else block) * row_stride | 16, block * tile.width | 16
    memory = context.workspace(algorithm.positions * position_stride * shared)
    inputs = Block(memory, row_stride, position_stride, 0, channels)
    staged = algorithm.positions * (channels + (0 if shared else position_stride))
    short = ShortRows(staged, channels | 16) if half else None
    span = Span(*[algorithm.outputs >> product.pooled] * 2)
    a = Winograd(
        tiles,
        Patches(product.epilogue.output, span, span, tiles.grid),
        product.epilogue.output.shape if product.pooled else product.patches.grid,
        product.epilogue,
        packed,
        tile,
        algorithm.from_inputs,
        replace(algorithm.to_outputs, pooled=product.pooled),
        inputs,
        short,
        parts(filters.all_channels, 2 if half else 1),
        count,
        blocks,
        block_tasks,
        panel_tasks,
        sum_stride,
        shared,
        transforms=not shared,
        multiplies=True,
    )
    scratch = algorithm.positions * sum_stride + staged + (algorithm.positions * short.stride if short else 0)
    if shared:
        tasks = min(count, 4 * threads)
        steps.append(
            Step(
                winograd, a._replace(blocks=tasks, block_tasks=tasks, transforms=True, multiplies=False), tasks, scratch
            )
        )
    return [*steps, Step(winograd, a, block_tasks * panel_tasks, scratch)]
