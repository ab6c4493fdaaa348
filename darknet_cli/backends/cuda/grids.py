"""Shaping the portable launches into grids of threads."""

from darknet_cli.backends.cuda.gpu import Chip
from darknet_cli.backends.cuda.kernels import portable
from darknet_cli.backends.cuda.kernels.nms import pack_in_block, suppress_in_block
from darknet_cli.backends.cuda.kernels.threads import LANES, WARP, Divisor, Kernel, Pixels, ceiling, round_up
from darknet_cli.backends.cuda.workspace import Workspace
from darknet_cli.kernels.detection.nms import filter_chunk, pack_class, suppress_class
from darknet_cli.kernels.lang.launch import Each, Launch, Map, Sum

SUM_RUNS = 8  # A block of a `Sum` reads this many runs of a pixel: one cache line of 16-bit values.
SUM_BLOCKS = 2  # For each multiprocessor.
SUM_LEAST_PIXELS = 4  # For each thread.
MOST_TURNS = 4  # Of a thread of a `Map`.

IN_BLOCKS = {filter_chunk: None, suppress_class: suppress_in_block, pack_class: pack_in_block}
"""Bodies of `Each` that give one thread too much to do, and what a whole block does in their place."""


def kernels_for(launch: Launch, chip: Chip, workspace: Workspace) -> list[Kernel]:
    if isinstance(launch, Each) and launch.body in IN_BLOCKS:
        body, threads = IN_BLOCKS[launch.body], chip.block_threads
        return [Kernel(body, launch.arguments, (launch.count, 1, 1), threads, 4 * threads)] if body else []
    if isinstance(launch, Each):
        return [_each(launch, chip)] if launch.count else []
    if not launch.shape.size:
        return []
    return [_map(launch, chip) if isinstance(launch, Map) else _sum(launch, chip, workspace)]


def _block_size(threads: int, chip: Chip) -> int:
    """Little work goes into small blocks, so that it spreads over all multiprocessors."""
    return min(chip.block_threads, round_up(ceiling(threads, chip.multiprocessors), WARP))


def _each(launch: Each, chip: Chip) -> Kernel:
    threads = _block_size(launch.count, chip)
    blocks = ceiling(min(launch.count, 4 * chip.multiprocessors * chip.resident_threads), threads)
    arguments = portable.Indexing(launch.body, launch.arguments, launch.count, blocks * threads)
    return Kernel(portable.visit_indices, arguments, (blocks, 1, 1), threads)


def _map(launch: Map, chip: Chip) -> Kernel:
    shape = launch.shape
    runs = ceiling(shape.channels, LANES)
    turns = min(MOST_TURNS, ceiling(shape.pixels * runs, chip.multiprocessors * chip.resident_threads))
    whole, rest = divmod(shape.pixels, portable.STRIDE * turns)
    total = (whole * portable.STRIDE + min(rest, portable.STRIDE)) * runs
    threads = _block_size(total, chip)
    pixels, channels = Pixels.of(*shape[:3]), portable.Channels.of(shape.channels)
    arguments = portable.Mapping(launch.body, launch.arguments, pixels, channels, Divisor.of(runs), turns)
    return Kernel(portable.map_pixels, arguments, (ceiling(total, threads), 1, 1), threads)


def _sum(launch: Sum, chip: Chip, workspace: Workspace) -> Kernel:
    shape, threads = launch.shape, chip.block_threads
    sets = shape.batch if launch.per_image else 1
    pixels = Pixels.of(shape.batch // sets, shape.height, shape.width)
    all_runs = ceiling(shape.channels, LANES)
    runs = min(1 << (all_runs - 1).bit_length(), SUM_RUNS, threads)
    groups = ceiling(all_runs, runs)
    wanted = max(1, SUM_BLOCKS * chip.multiprocessors // (groups * sets))
    shares = min(wanted, ceiling(pixels.total * runs, threads * SUM_LEAST_PIXELS))
    # Blocks meet only if the grid is small, and every launch leaves the counters at zero.
    counters = workspace.zeros(SUM_BLOCKS * chip.multiprocessors, "int32")
    partials = workspace.borrow(sets * groups * shares * runs * portable.PAIR * (shares > 1))
    channels = portable.Channels.of(shape.channels)
    arguments = portable.Summing(
        *launch[:3], pixels, channels, Divisor.of(runs), threads, Divisor.of(groups), shares, partials, counters
    )
    return Kernel(
        portable.sum_pixels, arguments, (shares * groups, sets, 1), threads, 4 * threads * portable.PAIR, SUM_BLOCKS
    )
