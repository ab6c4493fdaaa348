"""Shaping the portable launches into grids of threads."""

from collections.abc import Sequence

from darknet_cli.backends.cuda.gpu import GpuSpec
from darknet_cli.backends.cuda.kernels import portable
from darknet_cli.backends.cuda.kernels.nms import compact_kernel, nms_kernel
from darknet_cli.backends.cuda.kernels.threads import LANES, WARP, FastDivisor, Kernel, Pixels, round_up
from darknet_cli.backends.workspace import Workspace
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import Each, Launch, Map, Sum

SUM_VECTORS = 8  # A block of a `Sum` reads this many vectors of a pixel: one cache line of 16-bit values.
SUM_BLOCKS = 2  # For each SM.
SUM_MIN_PIXELS = 4  # For each thread.
MAP_MAX_PIXELS = 4  # For each thread of a `Map`.


def kernels_for(launch: Launch, spec: GpuSpec, workspace: Workspace) -> list[Kernel]:
    if isinstance(launch, Each):
        return [_each(launch, spec)] if launch.count else []
    if not launch.shape.size:
        return []
    return [_map(launch, spec) if isinstance(launch, Map) else _sum(launch, spec, workspace)]


def nms_steps(launches: Sequence[Launch], spec: GpuSpec) -> list[Launch | Kernel]:
    """`DecodeNms`: its portable decoding, then a block for each class of each image where the rest has one thread.

    Those blocks gather their own candidates, so the portable filter is left out.
    """
    *decoding, _filter, suppress, _compact = launches
    assert isinstance(suppress, Each)
    shape = (suppress.count, 1, 1), spec.block_threads, 4 * spec.block_threads
    return [*decoding, *(Kernel(body, suppress.arguments, *shape) for body in (nms_kernel, compact_kernel))]


def _block_size(threads: int, spec: GpuSpec) -> int:
    """Little work goes into small blocks, so that it spreads over all SMs."""
    return min(spec.block_threads, round_up(ceil_div(threads, spec.sm_count), WARP))


def _each(launch: Each, spec: GpuSpec) -> Kernel:
    threads = _block_size(launch.count, spec)
    blocks = ceil_div(min(launch.count, 4 * spec.sm_count * spec.threads_per_sm), threads)
    arguments = portable.EachArgs(launch.body, launch.arguments, launch.count, blocks * threads)
    return Kernel(portable.each_kernel, arguments, (blocks, 1, 1), threads)


def _map(launch: Map, spec: GpuSpec) -> Kernel:
    shape = launch.shape
    vectors = ceil_div(shape.channels, LANES)
    per_thread = min(MAP_MAX_PIXELS, ceil_div(shape.pixels * vectors, spec.sm_count * spec.threads_per_sm))
    whole, rest = divmod(shape.pixels, portable.PIXEL_STEP * per_thread)
    total = (whole * portable.PIXEL_STEP + min(rest, portable.PIXEL_STEP)) * vectors
    threads = _block_size(total, spec)
    pixels, channels = Pixels.of(*shape[:3]), portable.Channels.of(shape.channels)
    arguments = portable.MapArgs(launch.body, launch.arguments, pixels, channels, FastDivisor.of(vectors), per_thread)
    return Kernel(portable.map_kernel, arguments, (ceil_div(total, threads), 1, 1), threads)


def _sum(launch: Sum, spec: GpuSpec, workspace: Workspace) -> Kernel:
    shape, threads = launch.shape, spec.block_threads
    sets = shape.batch if launch.per_image else 1
    pixels = Pixels.of(shape.batch // sets, shape.height, shape.width)
    all_vectors = ceil_div(shape.channels, LANES)
    vectors = min(1 << (all_vectors - 1).bit_length(), SUM_VECTORS, threads)
    groups = ceil_div(all_vectors, vectors)
    wanted = max(1, SUM_BLOCKS * spec.sm_count // (groups * sets))
    splits = min(wanted, ceil_div(pixels.total * vectors, threads * SUM_MIN_PIXELS))
    # Blocks share a sum only if the grid is small, and every launch leaves the counters at zero.
    counters = workspace.zeros(SUM_BLOCKS * spec.sm_count, "int32")
    partials = workspace.scratch(sets * groups * splits * vectors * portable.PARTIAL_FLOATS * (splits > 1))
    channels = portable.Channels.of(shape.channels)
    arguments = portable.SumArgs(
        *launch[:3],
        pixels,
        channels,
        FastDivisor.of(vectors),
        threads,
        FastDivisor.of(groups),
        splits,
        partials,
        counters,
    )
    return Kernel(
        portable.sum_kernel,
        arguments,
        (splits * groups, sets, 1),
        threads,
        4 * threads * portable.PARTIAL_FLOATS,
        SUM_BLOCKS,
    )
