"""Measuring the most arithmetic that these cores can do."""

import time
from typing import NamedTuple

from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.backends.cpu.matrices import write_sum
from darknet_cli.backends.cpu.native import Library, Table
from darknet_cli.backends.cpu.pool import Pool
from darknet_cli.backends.cpu.primitives import multiply_whole_tile, plain_rows
from darknet_cli.backends.cpu.step import Step, allocate
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

DEPTH, REPEATS, TRIES = 96, 2000, 20


class Spinning(NamedTuple):
    tile: Tile
    zeros: Pointer


@compiled
def spin(a: Spinning, task: int, scratch: Pointer) -> None:
    for _ in range(REPEATS):
        rows = plain_rows(a.zeros, DEPTH, DEPTH, 1)
        multiply_whole_tile(a.tile, rows, a.zeros, (), write_sum, (scratch, a.tile.width, 0))


def peak_rate(tile: Tile, library: Library, pool: Pool) -> float:
    """The best tile's operations a second on all threads, with its operands in L1."""
    zeros = Pointer(allocate(4 * DEPTH * max(tile.width, tile.rows)))
    table, times = Table([Step(spin, Spinning(tile, zeros), pool.threads, tile.rows * tile.width)], library), []
    for _ in range(TRIES):
        start = time.perf_counter()
        pool.run(table, range(1))
        times.append(time.perf_counter() - start)
    return 2 * tile.rows * tile.width * DEPTH * REPEATS * pool.threads / min(times)
