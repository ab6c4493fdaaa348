"""Convolution as one matrix product, with the epilogue applied in registers."""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.machine import Tile
from darknet_cli.backends.cpu.matrices import best_tile, tile_cost
from darknet_cli.backends.cpu.packing import Packed, packed_weights
from darknet_cli.backends.cpu.patches import Block, copy_patches, following, row_room
from darknet_cli.backends.cpu.primitives import as_integers, multiply_whole_tile
from darknet_cli.backends.cpu.product import Epilogue, Patches, Product, finish, pixel_number
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.graph.window import Span
from darknet_cli.kernels.lanes import Lanes, pixel_at
from darknet_cli.kernels.launch import Body, compiled
from darknet_cli.kernels.memory import Pointer

BLOCK_PIXELS = 192  # A multiple of every tile's rows.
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
    pixels: int
    pixel_tasks: int
    panel_tasks: int


@compiled
def in_place(a: Direct, first: int, count: int, scratch: Pointer) -> tuple[Pointer, Any]:
    """The input of a 1×1 convolution is the matrix already."""
    return a.patches.x.data + first * a.row_stride, first


@compiled
def finish_in_order(target: Any, row: int, column: int, total: Lanes) -> None:
    epilogue, pixels, channel = target
    finish(epilogue, pixels + row, channel + column, total)


@compiled
def copied(a: Direct, first: int, count: int, scratch: Pointer) -> tuple[Pointer, Any]:
    pixels, matrix = as_integers(scratch), scratch + 2 * BLOCK_PIXELS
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
def direct(a: Direct, task: int, scratch: Pointer) -> None:
    tile, packed = a.tile, a.packed
    first_tile, end_tile = share(parts(a.pixels, tile.rows), task % a.pixel_tasks, a.pixel_tasks)
    first_panel, end_panel = share(packed.panels, task // a.pixel_tasks, a.panel_tasks)
    blocks = parts(end_tile - first_tile, BLOCK_PIXELS // tile.rows)
    for block in range(blocks):
        start, end = share(end_tile - first_tile, block, blocks)
        first = (first_tile + start) * tile.rows
        count = min((end - start) * tile.rows, a.pixels - first)
        matrix, pixels = a.arrange(a, first, count, scratch)
        pace = parts(tile.width, end - start) if packed.panel_stride <= CACHED_FLOATS else 0
        for panel in range(first_panel, end_panel):
            weights = packed.data + panel * packed.panel_stride
            for number in range(end - start):
                row = number * tile.rows
                multiply_whole_tile(
                    tile,
                    min(tile.rows, count - row),
                    (matrix + row * a.row_stride, a.row_stride, 1),
                    weights,
                    a.depth,
                    (weights + (packed.panel_stride + number * pace * a.depth), 4 * pace),
                    a.sink,
                    (a.epilogue, pixels + row, panel * tile.width),
                )


def direct_steps(product: Product, context: Context) -> list[Step]:
    patches, filters, _, epilogue = product
    tile, depth, pixels = (
        best_tile(filters.all_filters, context),
        filters.taps * filters.all_channels,
        patches.grid.pixels,
    )
    packed, steps = packed_weights(product, tile.width, None, context)
    tasks = context.tasks(pixels * packed.panels, pixels * (depth + 4) * tile_cost(tile, filters.all_filters) / 2)
    pointwise = (
        patches.rows[:3] == patches.columns[:3] == Span()[:3]
        and patches.grid[:3] == patches.x.shape[:3] == epilogue.output.shape[:3]
        and epilogue.column_step == 1
    )
    if filters.all_filters >= pixels:
        # The weights outweigh the input, so let each be read by one thread alone.
        panel_tasks = min(packed.panels, tasks if pointwise else 2 * context.threads)
        pixel_tasks = 1 if panel_tasks % context.threads == 0 else min(context.threads, parts(tasks, panel_tasks))
    else:
        # Weights that leave the cache are fetched again for each block, so blocks must not be small.
        most = context.threads * parts(pixels, context.threads * BLOCK_PIXELS)
        panel_tasks, pixel_tasks = 1, tasks if packed.floats <= CACHED_FLOATS else min(tasks, most)
    pixel_tasks = min(pixel_tasks, parts(pixels, tile.rows))
    row_stride = patches.x.pixel_stride if pointwise else row_room(depth, context.lanes)
    arrange, sink = (in_place, finish_in_order) if pointwise else (copied, finish_listed)
    a = Direct(patches, epilogue, packed, tile, arrange, sink, depth, row_stride, pixels, pixel_tasks, panel_tasks)
    scratch = 0 if pointwise else BLOCK_PIXELS * (2 + row_stride) + context.lanes
    return [*steps, Step(direct, a, pixel_tasks * panel_tasks, scratch)]
