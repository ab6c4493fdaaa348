"""What the tensor-core and float32 kernels share: their arguments, and how a block finds its part of the work."""

from typing import Any, NamedTuple

from darknet_cli.backends.cuda.kernels.epilogue import Epilogue, emit
from darknet_cli.backends.cuda.kernels.patches import Matrix, Patches, Phases, split_column
from darknet_cli.backends.cuda.kernels.portable import Channels, lanes_from
from darknet_cli.backends.cuda.kernels.threads import LANES, Divisor, block_index, divide, locate, narrow
from darknet_cli.backends.cuda.kernels.weights import Parts
from darknet_cli.kernels.lang.lanes import At, Lanes
from darknet_cli.kernels.lang.launch import compiled


class Product(NamedTuple):
    """Patches times weights, or transposed patches times δ. Either way a column of the result is a filter.

    The grid is (tiles, splits, groups). A split takes `share` of the `steps` along the axis that is summed over.
    """

    tile: Any
    patches: Patches
    matrix: Matrix
    filters: Channels  # In a group.
    phases: Phases
    columns: int  # Of the matrix, for each group.
    tiles_across: Divisor
    steps: int
    share: int
    result: Epilogue | Parts


class Work(NamedTuple):
    row: int
    column: int
    group: int
    split: int
    first_step: int
    steps: int


@compiled
def find_work(a: Product) -> Work:
    """Tiles that share rows are neighbours in the grid, so that they find those rows in the cache."""
    number, split, group = block_index()
    down, across = divide(number, a.tiles_across)
    first = narrow(split * a.share)
    steps = min(narrow(a.share), narrow(a.steps - first))
    return Work(narrow(down * a.tile.rows), narrow(across * a.tile.columns), group, split, first, steps)


@compiled
def emit_run(a: Any, work: Work, pixel: int, column: int, sums: Lanes) -> None:
    """Finish one pixel's run of filters. A split writes its part as further images."""
    image, row, across = locate(a.patches.pixels, pixel)
    phase_down, phase_across, number = split_column(a.phases, column if column < a.columns else narrow(0))
    inside = (pixel < a.patches.pixels.total) & (column < a.columns)
    if a.phases.several:
        row, across = (
            narrow(row * a.phases.down.value + phase_down),
            narrow(across * a.phases.across.value + phase_across),
        )
        inside = inside & (row < a.result.output.height) & (across < a.result.output.width)
    channel = narrow(work.group * a.filters.total + number)
    if a.filters.lanes == LANES:
        channel = narrow(channel & -LANES)  # No change, but now the compiler knows that the run is aligned.
    image = narrow(image + work.split * a.patches.x.batch)
    emit(a.result, At(image, row, across, channel, lanes_from(a.filters, number)), sums, inside)
