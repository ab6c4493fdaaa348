"""The transformed inputs that `expanding` reads, as [tile][position][channel].

A side of 4n + 1, such as 13, ends in tiles with a lone output, which needs three inputs. If the next two repeat the
second and third, the positions of ±2 come out as zero, and that of ∞ feeds only the fourth output. So three are left.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.algorithms import Algorithm, Matrix
from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.expanding_weights import SIDE, TAPS
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.patches import Block, copy_run, copy_windows, tiles_of, transform_window
from darknet_cli.backends.cpu.product import Patches
from darknet_cli.backends.cpu.shortening import short_row_room, shorten_rows
from darknet_cli.backends.cpu.step import Step, parts
from darknet_cli.kernels.lang.lanes import pixel_at
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

USUAL = Algorithm(4, 3)  # It transforms inputs as the weights' algorithm does.


class Reading(NamedTuple):
    tiles: Patches
    from_inputs: Matrix
    rows: Block
    short_tile: Tile | None
    lone_row: int  # The row of tiles with a lone output, or −1.
    lone_column: int


@compiled
def read_tile(a: Reading, tile: int, staging: Pointer) -> None:
    (image, row, column), pixel = pixel_at(a.tiles.grid, tile), a.rows.channels
    _, down, across, _ = a.tiles
    top, left = row * down.stride - down.pad_begin, column * across.stride - across.pad_begin
    copy_windows(a.tiles, image, top, left, 1, Block(staging, 0, 0, 0, pixel))
    if column == a.lone_column:
        for line in range(0, SIDE * SIDE * pixel, SIDE * pixel):
            copy_run(staging + (line + pixel), 2 * pixel, staging + (line + TAPS * pixel), 2 * pixel)
    if row == a.lone_row:
        copy_run(staging + SIDE * pixel, 2 * SIDE * pixel, staging + TAPS * SIDE * pixel, 2 * SIDE * pixel)
    write_rows(a, a.short_tile, (staging, SIDE * pixel, pixel, pixel), tile, staging + SIDE * SIDE * pixel)


@compiled
def write_rows(a: Reading, short_tile: Tile | None, window: Any, tile: int, floats: Pointer) -> None:
    data, row_stride, position_stride, _, channels = a.rows
    if short_tile is None:
        transform_window(a.from_inputs, window, a.rows, tile)
    else:
        stride = channels | 16
        transform_window(a.from_inputs, window, Block(floats, 0, stride, 0, channels), 0)
        shorten_rows(short_tile, floats, stride, SIDE * SIDE, channels, data + tile * row_stride, position_stride)


def lone_tile(side: int) -> int:
    """The number of the tile along this side that has a lone output, or −1."""
    return side // USUAL.outputs if side % USUAL.outputs == 1 else -1


def reading_step(patches: Patches, room: int, half: bool, context: Context) -> tuple[Block, Step]:
    """Where the rows will lie, with room for so many tiles, and the step that writes them."""
    lanes, tiles = context.lanes, tiles_of(patches, USUAL)
    channels = parts(patches.x.channels, lanes) * lanes
    stride = short_row_room(channels, lanes) if half else channels | 16
    rows = Block(context.workspace(room * SIDE * SIDE * stride), SIDE * SIDE * stride, stride, 0, channels)
    short_tile = Tile(1, 1, lanes, half) if half else None
    a = Reading(
        tiles, USUAL.from_inputs, rows, short_tile, lone_tile(patches.grid.height), lone_tile(patches.grid.width)
    )
    return rows, Step(read_tile, a, tiles.grid.pixels, SIDE * SIDE * (2 * channels + 16))
