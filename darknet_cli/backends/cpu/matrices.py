"""A matrix times one packed panel, tile by tile."""

from dataclasses import replace
from typing import Any

from darknet_cli.backends.cpu.context import Context
from darknet_cli.backends.cpu.fetching import Pixels, divided, fetch_portion
from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.primitives import multiply_tile, plain_rows
from darknet_cli.backends.cpu.step import parts
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer

LOADS_PER_FMA = 0.25  # What a load costs, as a share of a multiply-add that it could delay.


def tile_cost(tile: Tile, filters: int) -> float:
    """Vector multiply-adds for each row and step of depth, counting empty lanes and a narrow tile's extra loads."""
    return parts(filters, tile.width) * tile.vectors * (1 + LOADS_PER_FMA * (1 / tile.rows + 1 / tile.vectors))


def best_tile(filters: int, context: Context, half: bool = False, strips: bool = False, pooled: bool = False) -> Tile:
    tiles = [replace(tile, pooled=pooled) for tile in context.instructions.tiles(half, may_pair=not strips)]
    return min(
        (tile for tile in tiles if tile.rows % tile.rows_per_result == 0), key=lambda tile: tile_cost(tile, filters)
    )


def fitted(tile: Tile, results: int) -> Tile:
    """A shorter tile, if there are too few results for a whole one or a tenth of the work would be done twice."""
    if results >= tile.results and (-results % tile.results < 0.1 * results or results % 4 or tile.vectors < 3):
        return tile
    return replace(tile, rows=4 if tile.pooled or results >= 4 else 1)


@compiled
def write_sum(target: Any, row: int, column: int, total: Lanes) -> None:
    data, width, _ = target
    store(data, row * width + column, lane_count(), total)


@compiled
def add_sum(target: Any, row: int, column: int, total: Lanes) -> None:
    data, width, held = target
    write_sum(target, row, column, total + load(data, row * width + column, held))


@compiled
def multiply(
    tile: Tile,
    rows: int,
    a: tuple[Pointer, int, int],
    b: Pointer,
    depth: int,
    upcoming: tuple[Pointer, int],
    ahead: tuple[Pixels, Pixels],
    sink: Body,
    result: Pointer,
    held: int,
) -> None:
    """result[rows, tile.width] = a × b. `add_sum` adds `held` lanes of what was there.

    Meanwhile it fetches the pixels `ahead`, and `upcoming`: so many rows of the tile's width.
    """
    data, row_step, depth_step = a
    tiles = parts(rows, tile.rows)
    least, longer = rows // tiles, rows % tiles  # Even tiles: a last one of one or two rows would run slowly.
    pace = parts(upcoming[1] * tile.width, tiles * depth)
    one, other = divided(ahead[0], tiles), divided(ahead[1], tiles)
    for number in range(tiles):
        fetch_portion(one, number)
        fetch_portion(other, number)
        first = number * least + min(number, longer)
        start = data + first * row_step
        # Rows follow one another, unless the matrix is transposed and the next tile lies a cache line on.
        next_rows = (start + tile.rows * row_step, tile.rows) if depth_step == 1 else (start + 16, depth_step)
        multiply_tile(
            tile,
            plain_rows(start, row_step, depth, depth_step),
            b,
            ((upcoming[0] + number * pace * depth, pace), next_rows),
            sink,
            (result + first * tile.width, tile.width, held),
            least + (number < longer),
        )
