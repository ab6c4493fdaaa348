"""Convolution as one matrix product, with the epilogue applied in registers."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.fetching import fetch_portion, pixels_ahead
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.matrices import fitted, tile_cost
from darknet_cli.backends.cpu.packing import packed_weights
from darknet_cli.backends.cpu.patches import Block, copy_patches, following, is_pointwise, row_room
from darknet_cli.backends.cpu.primitives import as_integers, multiply_whole_tile, plain_rows, typed_as
from darknet_cli.backends.cpu.product import Epilogue, Packed, Patches, Product, finish, finish_in_order, pixel_number
from darknet_cli.backends.cpu.shortening import ShortRows, short_row_room, shorten_rows, words_of
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.kernels.lang.lanes import Lanes, pixel_at
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

BLOCK_ROWS = 192
LONG_SHARE = 64  # Pixels for a thread, whose products then hide the fetching of all the weights.
CACHED_FLOATS = 100_000  # What stays in L2 beside a block of inputs.


class Direct(NamedTuple):
    patches: Patches
    epilogue: Epilogue
    packed: Packed
    tile: Tile
    arrange: Body
    sink: Body
    depth: int
    row_stride: int
    short_rows: ShortRows | None
    copies: int  # 1 if a block is copied or shortened before it is multiplied.
    pixels: int
    pixel_tasks: int
    panel_tasks: int


@compiled
def in_place(a: Direct, first: int, count: int, scratch: Pointer) -> tuple[Pointer, Any]:
    """The input of a 1×1 convolution is the matrix already."""
    return a.patches.x.data + first * a.row_stride, first


@compiled
def copied(a: Direct, first: int, count: int, scratch: Pointer) -> tuple[Pointer, Any]:
    pixels, matrix = as_integers(scratch), scratch + 2 * BLOCK_ROWS
    image, row, column = pixel_at(a.patches.grid, first)
    for n in range(count):
        pixels[n] = pixel_number(a.epilogue, image, row, column)
        image, row, column = following(a.patches.grid, image, row, column)
    copy_patches(a.patches, None, first, count, Block(matrix, a.row_stride, 0, 0, a.patches.x.channels), scratch)
    return matrix, pixels


@compiled
def finish_listed(target: Any, row: int, column: int, total: Lanes) -> None:
    epilogue, pixels, channel = target
    finish(epilogue, pixels[row], channel + column, total)


@compiled
def operand(
    short: ShortRows | None, a: Direct, matrix: Pointer, rows: int, scratch: Pointer
) -> tuple[Pointer, int, int]:
    """The matrix as the tiles read it, with its step between rows and its depth."""
    if short is None:
        return typed_as(matrix, scratch), a.row_stride, a.depth
    shorten_rows(a.tile, matrix, a.row_stride, rows, a.depth, scratch + short.start, short.stride)
    return scratch + short.start, short.stride, words_of(a.tile, a.depth)


@compiled
def direct(a: Direct, task: int, scratch: Pointer) -> None:
    tile, packed = a.tile, a.packed
    first_tile, end_tile = share(parts(a.pixels, tile.rows), task % a.pixel_tasks, a.pixel_tasks)
    first_panel, end_panel = share(packed.panels, task // a.pixel_tasks, a.panel_tasks)
    blocks = parts(end_tile - first_tile, BLOCK_ROWS // tile.rows)
    for block in range(blocks):
        start, end = share(end_tile - first_tile, block, blocks)
        # The last tile steps back to end on the last pixel, so that every tile is whole.
        first = min((first_tile + start) * tile.rows, a.pixels - tile.rows)
        count = min((end - start) * tile.rows, a.pixels - first)
        floats, pixels = a.arrange(a, first, count, scratch)
        matrix, stride, depth = operand(a.short_rows, a, floats, count, scratch)
        pace = parts(tile.width, end - start) if packed.panel_stride <= CACHED_FLOATS else 0
        ahead = pixels_ahead(a.patches, first + count, count * a.copies, (end - start) * (end_panel - first_panel))
        for panel in range(first_panel, end_panel):
            weights = packed.data + panel * packed.panel_stride
            for number in range(end - start):
                fetch_portion(ahead, (panel - first_panel) * (end - start) + number)
                done = min(number * tile.rows, count - tile.rows)
                rows = matrix + done * stride
                next_weights = weights + (packed.panel_stride + number * pace * depth), pace
                upcoming = next_weights, (rows + tile.rows * stride, tile.rows)
                target = a.epilogue, pixels + done, panel * tile.width
                multiply_whole_tile(tile, plain_rows(rows, stride, depth, 1), weights, upcoming, a.sink, target)


def direct_steps(product: Product, tile: Tile, context: Context) -> list[Step]:
    patches, filters, _, epilogue, _ = product
    depth, pixels = filters.taps * filters.all_channels, patches.grid.pixels
    tile = fitted(tile, pixels)
    packed, steps = packed_weights(product, tile, None, context)
    cycles = pixels * (depth + 4) * tile_cost(tile, filters.all_filters) / 2
    in_order = is_pointwise(patches) and epilogue.column_step == epilogue.row_step // patches.grid.width == 1
    pointwise = in_order and (tile.half or patches.x.data.dtype == "float32")  # Or else a copy must widen it.
    arrange, sink = (in_place, finish_in_order) if pointwise else (copied, finish_listed)
    stride = patches.x.pixel_stride if pointwise else row_room(depth + context.lanes - 1, context.lanes)
    rows = min(pixels, BLOCK_ROWS)
    scratch = 0 if pointwise else 2 * BLOCK_ROWS + rows * stride
    short = ShortRows(scratch, short_row_room(depth, context.lanes)) if tile.half else None
    copies = tile.half or not pointwise
    pixel_tasks, panel_tasks = _tasks(pixels, packed, context.tasks(pixels * packed.panels, cycles), copies, context)
    pixel_tasks = min(pixel_tasks, parts(pixels, tile.rows))
    a = Direct(
        patches,
        epilogue,
        packed,
        tile,
        arrange,
        sink,
        depth,
        stride,
        short,
        Fixed(copies),
        pixels,
        pixel_tasks,
        panel_tasks,
    )
    return [*steps, Step(direct, a, pixel_tasks * panel_tasks, scratch + (rows * short.stride if short else 0))]


def _tasks(pixels: int, packed: Packed, wanted: int, copies_input: bool, context: Context) -> tuple[int, int]:
    """Into how many tasks to cut the pixels, and the panels."""
    threads = context.threads
    if packed.panels * packed.width >= pixels * (2 if copies_input else 1) and pixels < LONG_SHARE * threads:
        # The weights outweigh the input, so let each be read by one thread alone.
        panel_tasks = min(packed.panels, wanted, threads if copies_input else wanted)
        return 1 if panel_tasks % threads == 0 else min(threads, parts(wanted, panel_tasks)), panel_tasks
    # Weights that leave the cache are fetched again for each block, so blocks must not be small.
    most = threads * parts(pixels, threads * BLOCK_ROWS)
    return wanted if packed.floats <= CACHED_FLOATS else min(wanted, most), 1
