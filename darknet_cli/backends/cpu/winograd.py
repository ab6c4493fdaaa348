"""Convolution by Winograd's algorithm: transform tiles, multiply position by position, transform back."""

from dataclasses import replace
from typing import Any, NamedTuple

from darknet_cli.backends.cpu.algorithms import Algorithm, Matrix
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.fetching import pixels_ahead, portion
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.matrices import multiply, write_sum
from darknet_cli.backends.cpu.packing import packed_weights
from darknet_cli.backends.cpu.patches import Block, following, load_cell, row_room, tiles_of, transform_patches
from darknet_cli.backends.cpu.primitives import transform
from darknet_cli.backends.cpu.product import Epilogue, Packed, Patches, Product, finish, pixel_number
from darknet_cli.backends.cpu.shortening import short_row_room, shorten_rows, words_of
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.graph.values import Shape
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, pixel_at
from darknet_cli.kernels.lang.launch import Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

CACHED_FLOATS = 160_000  # Transformed weights up to this size stay in L2 beside a small block.
SMALL_BLOCK, LARGE_BLOCK = 30, 54  # Tiles. Larger weights stream past each block, so it must be large to repay that.
SHARING_RATIO = 3  # Filters for each tile. Sharing costs much where cores have no cache in common.


class TileWriter(NamedTuple):
    """Turns sums, laid out as [position][tile][filter], into outputs."""

    tiles: Patches  # Those of the output.
    outputs: Shape
    epilogue: Epilogue
    matrix: Matrix
    width: int
    sum_stride: int


def tile_writer(product: Product, algorithm: Algorithm, width: int, block: int) -> TileWriter:
    output, span = product.epilogue.output, Span(*[algorithm.outputs >> product.pooled] * 2)
    tiles = Patches(output, span, span, tiles_of(product.patches, algorithm).grid)
    grid, matrix = (
        output.shape if product.pooled else product.patches.grid,
        replace(algorithm.to_outputs, pooled=product.pooled),
    )
    return TileWriter(tiles, grid, product.epilogue, matrix, Fixed(width), block * width | 16)


@compiled
def finish_cell(target: Any, i: int, j: int, total: Lanes) -> None:
    epilogue, pixel, rows, columns, channel = target
    if i < rows and j < columns:
        finish(epilogue, pixel + pixel_number(epilogue, 0, i, j), channel, total)


@compiled
def write_tiles(a: TileWriter, first: int, count: int, sums: Pointer, channel: int) -> None:
    image, row, column = pixel_at(a.tiles.grid, first)
    for n in range(count):
        top, left = row * a.matrix.rows, column * a.matrix.rows
        pixel = pixel_number(a.epilogue, image, top, left)
        for lane in range(0, min(a.width, a.outputs.channels - channel), lane_count()):
            origin = sums + (n * a.width + lane), a.matrix.columns * a.sum_stride, a.sum_stride, lane_count()
            target = a.epilogue, pixel, a.outputs.height - top, a.outputs.width - left, channel + lane
            transform(a.matrix, load_cell, origin, finish_cell, target)
        image, row, column = following(a.tiles.grid, image, row, column)


class TileReader(NamedTuple):
    """Turns tiles of the input into a row of each position's matrix."""

    tiles: Patches
    matrix: Matrix
    short_tile: Tile | None  # What reads the rows, if they are int16.
    rows: Block  # Its data is shared by all tasks, or else stands for each task's scratch.


@compiled
def read_tiles(a: TileReader, short_tile: Tile | None, first: int, count: int, data: Pointer, scratch: Pointer) -> None:
    _, row_stride, position_stride, _, channels = a.rows
    if short_tile is None:
        transform_patches(
            a.tiles, a.matrix, first, count, Block(data, row_stride, position_stride, 0, channels), scratch
        )
    else:
        positions, stride = a.matrix.rows**2, channels | 16
        floats = Block(scratch + positions * channels, 0, stride, 0, channels)
        for n in range(count):
            transform_patches(a.tiles, a.matrix, first + n, 1, floats, scratch)
            shorten_rows(short_tile, floats.data, stride, positions, channels, data + n * row_stride, position_stride)


@compiled
def read_for_all(arguments: tuple[TileReader, int, int], task: int, scratch: Pointer) -> None:
    """Transforms all of the input, for tasks that then divide the filters among them."""
    a, count, tasks = arguments
    first, end = share(count, task, tasks)
    read_tiles(a, a.short_tile, first, end - first, a.rows.data + first * a.rows.row_stride, scratch)


class Winograd(NamedTuple):
    reader: TileReader
    writer: TileWriter
    packed: Packed
    tile: Tile
    depth: int
    tiles: int
    blocks: int
    block_tasks: int
    panel_tasks: int
    shared: bool


@compiled
def winograd(a: Winograd, task: int, scratch: Pointer) -> None:
    reader, writer, packed, positions = a.reader, a.writer, a.packed, a.reader.matrix.rows**2
    shared, row_stride, position_stride, _, _ = reader.rows
    sums, own = scratch, scratch + positions * writer.sum_stride
    first_block, end_block = share(a.blocks, task % a.block_tasks, a.block_tasks)
    first_panel, end_panel = share(packed.panels, task // a.block_tasks, a.panel_tasks)
    for block in range(first_block, end_block):
        first, end = share(a.tiles, block, a.blocks)
        inputs = shared + first * row_stride if a.shared else own
        if not a.shared:
            read_tiles(reader, reader.short_tile, first, end - first, own, own + positions * position_stride)
        portions, coming = positions * packed.panels, 0 if a.shared else end - first
        reads = pixels_ahead(reader.tiles, end, coming, portions)
        writes = pixels_ahead(writer.tiles, first, coming, portions)
        for panel in range(first_panel, end_panel):
            for position in range(positions):
                weights = packed.data + (panel * packed.panel_stride + position * packed.position_stride)
                rows, result = (inputs + position * position_stride, row_stride, 1), sums + position * writer.sum_stride
                upcoming = weights + packed.position_stride, a.depth
                ahead = portion(reads, panel * positions + position), portion(writes, panel * positions + position)
                multiply(a.tile, end - first, rows, weights, a.depth, upcoming, ahead, write_sum, result, 0)
            write_tiles(writer, first, end - first, sums, panel * a.tile.width)


def winograd_steps(product: Product, algorithm: Algorithm, tile: Tile, context: Context) -> list[Step]:
    filters, threads = product.filters, context.threads
    tiles = tiles_of(product.patches, algorithm)
    packed, steps = packed_weights(product, tile, algorithm, context)
    count, channels = tiles.grid.pixels, parts(filters.all_channels, context.lanes) * context.lanes
    blocks = parts(count, SMALL_BLOCK if packed.floats <= CACHED_FLOATS else LARGE_BLOCK)
    # Where the weights far outweigh the inputs, threads divide the weights and share one transform of the inputs.
    shared = threads > parts(count, LARGE_BLOCK) and filters.all_filters >= SHARING_RATIO * count and packed.panels > 1
    if shared:
        blocks = min(count, max(blocks, threads // packed.panels))
        block_tasks, panel_tasks = blocks, packed.panels
    else:
        blocks = min(count, parts(blocks, threads) * threads)
        block_tasks, panel_tasks = min(blocks, 16 * threads), 1
    block = parts(count, blocks)
    row_stride = (short_row_room if tile.half else row_room)(channels, context.lanes)
    position_stride = (count if shared else block) * row_stride | 16
    matrices = algorithm.positions * position_stride
    rows = Block(context.workspace(matrices if shared else 0), row_stride, position_stride, 0, channels)
    reader = TileReader(tiles, algorithm.from_inputs, tile if tile.half else None, rows)
    writer, scratch = tile_writer(product, algorithm, tile.width, block), algorithm.positions * (2 * channels + 16)
    if shared:
        tasks = min(count, 4 * threads)
        steps.append(Step(read_for_all, (reader, count, tasks), tasks, scratch))
    depth = words_of(tile, filters.all_channels)
    a = Winograd(reader, writer, packed, tile, depth, count, blocks, block_tasks, panel_tasks, shared)
    scratch = algorithm.positions * writer.sum_stride + (0 if shared else matrices + scratch)
    return [*steps, Step(winograd, a, block_tasks * panel_tasks, scratch)]
