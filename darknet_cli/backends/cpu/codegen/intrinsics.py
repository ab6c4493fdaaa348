"""Intrinsics: what CPU kernels have beyond kernels/lang/lanes.py.

Those without a body exist only as the LLVM IR of the `emit_` modules and of gemm/microkernel.py. Compiled CPU code can
also add an integer to a `Pointer`.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.gemm.formats import GemmFormat
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer

STACK_VECTORS = 64
ROW_HEADER = 8  # Words before the values of a quantized row of A: its scale, its offset, and padding.


class MatrixA(NamedTuple):
    """The micro-kernel's view of A. Each row is `runs` runs of `k` steps, such as the rows of a filter's window.

    A quantized row starts with its header, unless `data` points at int16 items. The sink must then scale the sums.
    """

    data: Pointer
    row_stride: int  # From one output's row to the next one's.
    k: int
    k_stride: int
    runs: int
    run_stride: int
    pool_down: int  # With a fused max-pool, from the first pixel of its window to the one below,
    pool_across: int  # and to the one beside it.


@compiled
def strided_rows(data: Pointer, row_stride: int, k: int, k_stride: int) -> MatrixA:
    return MatrixA(data, row_stride, k, k_stride, 1, 0, 0, 0)


@compiled
def vector_at(vectors: Pointer, number: int) -> Lanes:
    return load(vectors, number * lane_count(), lane_count())


@compiled
def set_vector(vectors: Pointer, number: int, lanes: Lanes) -> None:
    store(vectors, number * lane_count(), lane_count(), lanes)


def gemm_microkernel(
    tile: GemmTile, a: MatrixA, b: Pointer, upcoming: tuple[tuple[Pointer, int], ...], sink: Body, target: Any
) -> None:
    """The GEMM micro-kernel: an mr × nr tile of a × b, then `sink(target, row, column, lanes)` for each vector of it.

    `upcoming` may give the next b and the next a to prefetch, each with the floats to cover for each step along k.
    """
    raise NotImplementedError


def gemm_microkernel_edge(*arguments: Any) -> None:
    """The same for an edge tile, with its rows as a last argument. Each count has its own code: keep the sink small."""
    raise NotImplementedError


def transform_2d(matrix: Any, source: Body, origin: Any, sink: Body, target: Any) -> None:
    """A Winograd transform: M·X·Mᵀ for a constant M, from `source(origin, i, j)` into `sink(target, i, j, lanes)`."""
    raise NotImplementedError


def transform_1d(matrix: Any, source: Body, origin: Any, sink: Body, target: Any) -> None:
    """M·x likewise, with x[j] = `source(origin, j)`, into `sink(target, i, lanes)`."""
    raise NotImplementedError


def transpose(source: Body, origin: Any, sink: Body, target: Any) -> None:
    """Transpose a square of vectors in registers, from `source(origin, row)` into `sink(target, column, lanes)`."""
    raise NotImplementedError


def store_in_row(data: Pointer, row_stride: int, row: int, index: int, lanes: Lanes) -> None:
    """A whole vector, into a row of a matrix from its item `index` on.

    If `data` is from `as_row_pairs`, strides and indices count words. An even row clears the odd one that it shares
    them with, so it must be stored first.
    """
    raise NotImplementedError


def as_rows(format: GemmFormat, data: Pointer) -> Pointer:
    """Words of float32 as an operand whose k runs along its rows: in bfloat16 they are items of that type."""
    raise NotImplementedError


def as_row_pairs(format: GemmFormat, data: Pointer) -> Pointer:
    """Likewise where k runs down the columns: in bfloat16 a word has an item of two rows (the VNNI layout)."""
    raise NotImplementedError


def swap_words(lanes: Lanes) -> Lanes:
    """Lanes 0 and 1, which make a word in int16, change places with lanes 2 and 3, and so on."""
    raise NotImplementedError


def keep_paired_lanes(lanes: Lanes) -> Lanes:
    """The first two of every eight lanes, and zero in the others."""
    raise NotImplementedError


def reduce_four(function: Body, vectors: Pointer) -> Lanes:
    """Four horizontal reductions: lane n is all lanes of vector n % 4, joined by `function(a, b)` in some order."""
    raise NotImplementedError


def store_int16(data: Pointer, index: int, lanes: Lanes) -> None:
    """The nearest int16 to each lane, into half as many words from data[index] on.

    Where half precision is float16, this and `store_interleaved` store that instead, in units of `FLOAT16_UNIT`.
    """
    raise NotImplementedError


def store_uint8(data: Pointer, index: int, lanes: Lanes) -> None:
    """The nearest byte to each lane, into a quarter as many words. With `signed_int8`, less 128."""
    raise NotImplementedError


def store_interleaved(data: Pointer, index: int, *vectors: Lanes) -> None:
    """The nearest int16 to each lane of two vectors, or int8 of four, side by side in a word."""
    raise NotImplementedError


def multiply_add_int16(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """total + a·b, where each lane's bits are two int16."""
    raise NotImplementedError


def dot_add_int16(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """pmaddwd and an add: both int16 products of a lane go to a total whose bits are one int32."""
    raise NotImplementedError


def int32_to_float(total: Lanes) -> Lanes:
    """Convert lanes whose bits are int32 to float32."""
    raise NotImplementedError


def prefetch(data: Pointer) -> None:
    """Prefetch a cache line into L2. Any address is safe."""
    raise NotImplementedError


def stack_floats() -> Pointer:
    """Room for `STACK_VECTORS` vectors. Nothing else can point there, so LLVM is free to keep them in registers."""
    raise NotImplementedError


def as_int64(data: Pointer) -> Pointer:
    """The same memory as int64."""
    raise NotImplementedError


def typed_as(data: Pointer, model: Pointer) -> Pointer:
    """The same memory with the model's type of item."""
    raise NotImplementedError


def as_int16(data: Pointer) -> Pointer:
    """The same memory as int16."""
    raise NotImplementedError


def atomic_load(address: int) -> int:
    """An int64 that other threads write. Loads acquire, stores release, and the two updates do both."""
    raise NotImplementedError


def atomic_store(address: int, value: int) -> None:
    raise NotImplementedError


def atomic_add(address: int, amount: int) -> int:
    """Returns the earlier value."""
    raise NotImplementedError


def atomic_cas(address: int, expected: int, value: int) -> bool:
    """Compare and swap: store the value if the word is still as expected."""
    raise NotImplementedError


def call_kernel(function: int, words: int, task: int, scratch: int) -> None:
    raise NotImplementedError


def call_c(function: int, argument: int) -> None:
    raise NotImplementedError


def spin_pause() -> None:
    """Tell the core that this is a spin loop."""
    raise NotImplementedError


def flush_denormals() -> int:
    """Have this thread treat denormal floats, which cost x86 a hundred cycles each, as zero. Returns the old mode."""
    raise NotImplementedError


def restore_float_mode(mode: int) -> None:
    raise NotImplementedError
