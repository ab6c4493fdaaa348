"""Measuring the cores' peak FLOP/s, with the float32 micro-kernel."""

import time
from typing import NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import gemm_microkernel, strided_rows
from darknet_cli.backends.cpu.gemm.formats import FLOAT32
from darknet_cli.backends.cpu.gemm.macrokernel import store_c
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.backends.cpu.isa import InstructionSet
from darknet_cli.backends.cpu.runtime.loader import KernelLoader
from darknet_cli.backends.cpu.runtime.memory import allocate
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.backends.cpu.runtime.step_table import StepTable
from darknet_cli.backends.cpu.runtime.thread_pool import ThreadPool
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

K, REPEATS, TRIES = 96, 2000, 20


class PeakArgs(NamedTuple):
    tile: GemmTile
    zeros: Pointer


@compiled
def peak_kernel(a: PeakArgs, task: int, scratch: Pointer) -> None:
    for _ in range(REPEATS):
        rows = strided_rows(a.zeros, K, K, 1)
        gemm_microkernel(a.tile, rows, a.zeros, (), store_c, (scratch, a.tile.nr, 0))


def measure_peak(instructions: InstructionSet, loader: KernelLoader, pool: ThreadPool) -> float:
    """The best tile's operations a second on all threads, with its operands in L1."""
    mr, vectors = instructions.tile_shapes(FLOAT32)[0]
    tile = GemmTile(mr, vectors, instructions.lanes)
    zeros = Pointer(allocate(4 * K * max(tile.nr, tile.mr)))
    table, times = StepTable([Step(peak_kernel, PeakArgs(tile, zeros), pool.threads, tile.mr * tile.nr)], loader), []
    for _ in range(TRIES):
        start = time.perf_counter()
        pool.run(table, range(1))
        times.append(time.perf_counter() - start)
    return 2 * tile.mr * tile.nr * K * REPEATS * pool.threads / min(times)
