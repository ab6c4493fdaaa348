"""The GEMM macro-kernel: all rows of A times one packed panel of B, by calls of the micro-kernel."""

from typing import Any

from darknet_cli.backends.cpu.codegen.intrinsics import gemm_microkernel_edge, strided_rows
from darknet_cli.backends.cpu.gemm.prefetch import PrefetchRegion, first_slice, prefetch_slice
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer


@compiled
def store_c(target: Any, row: int, column: int, total: Lanes) -> None:
    data, width, _ = target
    store(data, row * width + column, lane_count(), total)


@compiled
def accumulate_c(target: Any, row: int, column: int, total: Lanes) -> None:
    data, width, beta_lanes = target
    store_c(target, row, column, total + load(data, row * width + column, beta_lanes))


@compiled
def gemm(
    tile: GemmTile,
    m: int,
    a: tuple[Pointer, int, int],
    b: Pointer,
    k: int,
    upcoming: tuple[Pointer, int],
    ahead: tuple[PrefetchRegion, PrefetchRegion],
    sink: Body,
    c: Pointer,
    beta_lanes: int,
) -> None:
    """c[m, nr] = a × b, where a is its data and its strides along m and k.

    The sink `accumulate_c` adds the first `beta_lanes` of the old c: 0 lanes for BLAS's beta = 0, all for beta = 1.
    Meanwhile it prefetches the pixels `ahead`, and `upcoming`: an address, and a number of rows of nr floats.
    """
    data, row_stride, k_stride = a
    tiles = ceil_div(m, tile.mr)
    shortest, longer = m // tiles, m % tiles  # Even tiles: a last one of one or two rows would run slowly.
    prefetch_stride = ceil_div(upcoming[1] * tile.nr, tiles * k)
    one, other = first_slice(ahead[0], tiles), first_slice(ahead[1], tiles)
    for index in range(tiles):
        prefetch_slice(one, index)
        prefetch_slice(other, index)
        first = index * shortest + min(index, longer)
        start = data + first * row_stride
        # Rows follow one another, unless the matrix is transposed and the next tile lies a cache line on.
        next_rows = (start + tile.mr * row_stride, tile.mr) if k_stride == 1 else (start + LINE_FLOATS, k_stride)
        gemm_microkernel_edge(
            tile,
            strided_rows(start, row_stride, k, k_stride),
            b,
            ((upcoming[0] + index * prefetch_stride * k, prefetch_stride), next_rows),
            sink,
            (c + first * tile.nr, tile.nr, beta_lanes),
            shortest + (index < longer),
        )
