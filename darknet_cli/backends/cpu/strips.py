"""Direct convolution that reads its windows straight from a padded strip of the input.

It suits an image's few channels, where copying each window would cost as much as multiplying it, and fused pooling.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.fetching import Pixels, fetch_portion
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.matrices import fitted, tile_cost
from darknet_cli.backends.cpu.packing import packed_weights
from darknet_cli.backends.cpu.patches import copy_run
from darknet_cli.backends.cpu.primitives import Rows, as_shorts, multiply_whole_tile
from darknet_cli.backends.cpu.product import Epilogue, Packed, Patches, Product, finish_in_order, pixel_number
from darknet_cli.backends.cpu.shortening import shorten_strip
from darknet_cli.backends.cpu.step import Step, parts, share
from darknet_cli.kernels.lang.lanes import Lanes, index_of, lane_count, splat
from darknet_cli.kernels.lang.launch import Body, Fixed, compiled
from darknet_cli.kernels.lang.memory import Pointer

FEW_CHANNELS = 4


class Strips(NamedTuple):
    patches: Patches
    epilogue: Epilogue
    packed: Packed
    tile: Tile
    operand: Body
    side: int  # Windows along one side of a result: 2 if pooled.
    across: int  # Floats from one window to the next.
    line: int  # Floats from one line of the strip to the next.
    tasks: int


@compiled
def copy_line(patches: Patches, image: int, row: int, target: Pointer, length: int) -> None:
    x, margin = patches.x, patches.columns.pad_begin * patches.x.channels
    if not 0 <= row < x.height:
        copy_run(target, 0, target, length)
        return
    source, whole = x.data + index_of(x, image, row, 0, 0), x.width * x.channels
    copy_run(source, 0, target, margin)
    pieces, piece = (1, whole) if x.pixel_stride == x.channels else (x.width, x.channels)
    for number in range(pieces):
        copy_run(source + number * x.pixel_stride, piece, target + (margin + number * piece), piece)
    copy_run(source, 0, target + (margin + whole), length - margin - whole - lane_count())
    copy_run(source, 0, target + (length - lane_count()), lane_count())


@compiled
def as_floats(strip: Pointer, count: int, depth: int) -> tuple[Pointer, Lanes]:
    return strip, splat(1)


@compiled
def shortened(strip: Pointer, count: int, depth: int) -> tuple[Pointer, Lanes]:
    return as_shorts(strip + count), shorten_strip(strip, count, depth, strip + count)


@compiled
def finish_scaled(target: Any, row: int, column: int, total: Lanes) -> None:
    finish_in_order(target[0], row, column, total * target[1])


@compiled
def strips(a: Strips, task: int, scratch: Pointer) -> None:
    x, rows, columns, _ = a.patches
    tile, output, step, run = a.tile, a.epilogue.output, a.side * a.across, columns.kernel * x.channels
    lines, steps = rows.kernel + (a.side - 1) * rows.stride, parts(run, tile.per_word)
    portion = tile.rows * rows.stride * columns.stride  # Of the next lines' pixels, for each tile.
    start, end = share(output.batch * output.height, task, a.tasks)
    for number in range(start, end):
        image, row = number // output.height, number % output.height
        top, pixel = row * a.side * rows.stride - rows.pad_begin, pixel_number(a.epilogue, image, row, 0)
        for down in range(lines):
            copy_line(a.patches, image, top + down, scratch + down * a.line, a.line)
        strip, scale = a.operand(scratch, lines * a.line, rows.kernel * run)
        ahead = Pixels(x.data + index_of(x, image, top + lines, 0, 0), x.pixel_stride, x.channels, portion)
        for panel in range(a.packed.panels):
            weights = a.packed.data + panel * a.packed.panel_stride
            for column in range(parts(output.width, tile.results)):
                fetch_portion(ahead, column)
                first = min(column * tile.results, output.width - tile.results)  # The last steps back, to be whole.
                windows = Rows(
                    strip + first * step,
                    step,
                    steps,
                    tile.per_word,
                    rows.kernel,
                    a.line,
                    rows.stride * a.line,
                    a.across,
                )
                target = (a.epilogue, pixel + first, panel * tile.width), scale
                multiply_whole_tile(tile, windows, weights, (), finish_scaled, target)


def needs_strips(product: Product) -> bool:
    (x, rows, columns, grid), epilogue = product.patches, product.epilogue
    plain = rows.dilation == columns.dilation == epilogue.column_step == 1 and columns.pad_begin >= 0
    covered = columns.outputs(x.width) == grid.width  # The phases of a transposed convolution state no `after`.
    suits = x.channels <= FEW_CHANNELS and rows.kernel > 0 and columns.kernel > 1 and grid.width > 1
    return product.pooled or (plain and covered and suits)


def strip_steps(product: Product, tile: Tile, context: Context) -> list[Step]:
    (x, rows, columns, grid), filters, _, epilogue, pooled = product
    output, side = epilogue.output, 1 + pooled
    tile = fitted(tile, output.width)
    packed, steps = packed_weights(product, tile, None, context, runs=rows.kernel)
    cycles = grid.pixels * filters.taps * x.channels * tile_cost(tile, filters.all_filters) / 2
    tasks = context.tasks(output.batch * output.height, cycles)
    # A known step lets one register address all of a tile's rows.
    across = (Fixed if x.channels <= FEW_CHANNELS else int)(columns.stride * x.channels)
    line = (parts((columns.pad_begin + x.width + columns.pad_end) * x.channels, context.lanes) + 1) * context.lanes
    operand = shortened if tile.half else as_floats
    a = Strips(product.patches, epilogue, packed, tile, operand, Fixed(side), across, line, tasks)
    return [*steps, Step(strips, a, tasks, (rows.kernel + (side - 1) * rows.stride) * line * tile.per_word)]
