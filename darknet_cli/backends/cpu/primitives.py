"""What CPU kernels have beyond kernels/lang/lanes.py. These exist only as the machine code of the `emit_` modules.

Compiled CPU code can also add an integer to a `Pointer`.
"""

from typing import Any, NamedTuple

from darknet_cli.backends.cpu.isa import Tile
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, store
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer

STACK_VECTORS = 64
ROW_HEADER = 8  # Words before the steps of an int16 row.


class Rows(NamedTuple):
    """The left factor of a product. Each row is `runs` runs of `depth` steps.

    An int16 row starts with its header, unless `data` points at int16 items. The sink must then scale the sums.
    """

    data: Pointer
    step: int  # From one result's row to the next one's.
    depth: int
    depth_step: int
    runs: int
    run_step: int
    down: int  # From the first of a pooled result's four rows to the others.
    across: int


@compiled
def plain_rows(data: Pointer, step: int, depth: int, depth_step: int) -> Rows:
    return Rows(data, step, depth, depth_step, 1, 0, 0, 0)


@compiled
def vector_at(vectors: Pointer, number: int) -> Lanes:
    return load(vectors, number * lane_count(), lane_count())


@compiled
def set_vector(vectors: Pointer, number: int, lanes: Lanes) -> None:
    store(vectors, number * lane_count(), lane_count(), lanes)


def multiply_whole_tile(
    tile: Tile, a: Rows, b: Pointer, upcoming: tuple[tuple[Pointer, int], ...], sink: Body, target: Any
) -> None:
    """A tile of a × b, summed in registers; then `sink(target, row, column, lanes)` for each vector of it.

    `upcoming` may give the next b and the next a, to be drawn into the cache meanwhile, each with the floats to
    cover for each step of depth.
    """
    raise NotImplementedError


def multiply_tile(*as_for_a_whole_tile_and_then_the_rows: Any) -> None:
    """The same for fewer rows. There is code for each count, so the sink should be small."""
    raise NotImplementedError


def transform(matrix: Any, source: Body, origin: Any, sink: Body, target: Any) -> None:
    """M·X·Mᵀ for a constant M, with X[i, j] = `source(origin, i, j)`, into `sink(target, i, j, lanes)`."""
    raise NotImplementedError


def combine(matrix: Any, source: Body, origin: Any, sink: Body, target: Any) -> None:
    """M·x likewise, with x[j] = `source(origin, j)`, into `sink(target, i, lanes)`."""
    raise NotImplementedError


def load_apart(data: Pointer, stride: int, first: int, stop: int) -> Lanes:
    """data[lane·stride] in the lanes from `first` up to `stop`, and zero in the others."""
    raise NotImplementedError


def store_apart(data: Pointer, stride: int, first: int, stop: int, lanes: Lanes) -> None:
    raise NotImplementedError


def swap_words(lanes: Lanes) -> Lanes:
    """Lanes 0 and 1, which make a word in int16, change places with lanes 2 and 3, and so on."""
    raise NotImplementedError


def only_pairs(lanes: Lanes) -> Lanes:
    """The first two of every eight lanes, and zero in the others."""
    raise NotImplementedError


def fold_four(function: Body, vectors: Pointer) -> Lanes:
    """Lane n is all lanes of vector n % 4, joined by `function(a, b)` in some order."""
    raise NotImplementedError


def store_shorts(data: Pointer, index: int, lanes: Lanes) -> None:
    """The nearest int16 to each lane, into half as many words from data[index] on."""
    raise NotImplementedError


def store_pairs(data: Pointer, index: int, first: Lanes, second: Lanes) -> None:
    """The nearest int16 to each lane of both, side by side in a word."""
    raise NotImplementedError


def add_shorts_times(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """total + a·b, where each lane's bits are two int16."""
    raise NotImplementedError


def add_short_products(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """The same, but both products of a lane go to a total whose bits are one int32."""
    raise NotImplementedError


def from_integers(total: Lanes) -> Lanes:
    raise NotImplementedError


def fetch(data: Pointer) -> None:
    """Start to draw a line into L2. Any address is safe."""
    raise NotImplementedError


def stack_floats() -> Pointer:
    """Room for `STACK_VECTORS` vectors. Nothing else can point there, so LLVM is free to keep them in registers."""
    raise NotImplementedError


def as_integers(data: Pointer) -> Pointer:
    """The same memory as int64."""
    raise NotImplementedError


def typed_as(data: Pointer, model: Pointer) -> Pointer:
    """The same memory with the model's type of item."""
    raise NotImplementedError


def as_shorts(data: Pointer) -> Pointer:
    """The same memory as int16."""
    raise NotImplementedError


def load_shared(address: int) -> int:
    """An int64 that other threads write. This and the next three order all memory accesses around them."""
    raise NotImplementedError


def store_shared(address: int, value: int) -> None:
    raise NotImplementedError


def add_shared(address: int, amount: int) -> int:
    """Returns the earlier value."""
    raise NotImplementedError


def swap_shared(address: int, expected: int, value: int) -> bool:
    """Store the value if the word is still as expected."""
    raise NotImplementedError


def call_kernel(function: int, words: int, task: int, scratch: int) -> None:
    raise NotImplementedError


def call_c(function: int, argument: int) -> None:
    raise NotImplementedError


def relax() -> None:
    """Tell the core that this is a waiting loop."""
    raise NotImplementedError


def flush_denormals() -> int:
    """Have this thread treat denormal floats, which cost x86 a hundred cycles each, as zero. Returns the old mode."""
    raise NotImplementedError


def restore_float_mode(mode: int) -> None:
    raise NotImplementedError
