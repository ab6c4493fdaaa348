"""Transposing weights between the file's order, where a filter is a row, and vectors with a filter in each lane.

A run of each filter is transposed in registers into a staging area, which is several times quicker than a gather for
each tap.
"""

from typing import NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import prefetch, set_vector, transpose, vector_at
from darknet_cli.backends.cpu.conv.problem import Filters
from darknet_cli.kernels.lang.lanes import Lanes, lane_count, load, store
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

CHANNEL_BLOCK = 16  # The most channels that are staged together.


class Runs(NamedTuple):
    """`length` floats of each lane's filter. Only the lanes from `first` up to `stop` have one."""

    data: Pointer
    stride: int
    first: int
    stop: int
    length: int
    ahead: int  # The distance to prefetch at. The hardware does not follow so many short runs.


@compiled
def staged_channels(filters: Filters) -> int:
    """Several, where a filter's channels lie side by side. In a transposed convolution they do not."""
    return min(CHANNEL_BLOCK, filters.channels) if filters.channel_stride <= filters.filter_stride else 1


def staging_floats(filters: Filters, lanes: int) -> int:
    return (staged_channels(filters) * min(filters.channel_stride, filters.filter_stride) + lanes) * lanes


@compiled
def run_of(runs: Runs, lane: int) -> tuple[int, int]:
    """Its start and length. An empty one points at a real one, as a masked load from an unmapped page is very slow."""
    used = (lane >= runs.first) & (lane < runs.stop)
    return (lane if used else runs.first) * runs.stride, runs.length if used else 0


@compiled
def load_run(runs: Runs, lane: int) -> Lanes:
    start, length = run_of(runs, lane)
    prefetch(runs.data + (start + runs.ahead))
    return load(runs.data, start, length)


@compiled
def add_to_run(runs: Runs, lane: int, lanes: Lanes) -> None:
    start, length = run_of(runs, lane)
    store(runs.data, start, length, load_run(runs, lane) + lanes)


@compiled
def rest_of(runs: Runs, done: int) -> Runs:
    return Runs(runs.data + done, runs.stride, runs.first, runs.stop, runs.length - done, runs.ahead)


@compiled
def stage(runs: Runs, staging: Pointer) -> None:
    """Vector n of the staging area gets float n of each run."""
    if runs.stride == runs.length == 1 and runs.first <= 0:  # A transposed 1×1 filter is such a vector already.
        set_vector(staging, 0, load(runs.data, 0, runs.stop))
        return
    for done in range(0, runs.length, lane_count()):
        transpose(load_run, rest_of(runs, done), set_vector, staging + done * lane_count())


@compiled
def add_staged(runs: Runs, staging: Pointer) -> None:
    """The way back: float n of each run is increased by its lane of vector n."""
    for done in range(0, runs.length, lane_count()):
        transpose(vector_at, staging + done * lane_count(), add_to_run, rest_of(runs, done))
