"""Software prefetching of the next block's pixels, a slice at a time, while this block is multiplied.

Large maps lie in main memory. Unaided, a thread would wait for it while copying and leave it idle while multiplying.
"""

from typing import NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import prefetch
from darknet_cli.backends.cpu.runtime.memory import LINE_FLOATS
from darknet_cli.kernels.lang.integers import ceil_div
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

LARGE_FLOATS = 250_000  # A smaller map is in some core's L2 already.


class PrefetchRegion(NamedTuple):
    data: Pointer
    stride: int
    channels: int
    pixels: int


@compiled
def nth_slice(region: PrefetchRegion, index: int) -> PrefetchRegion:
    """The region of the same size that lies `index` such regions on."""
    return PrefetchRegion(
        region.data + index * region.pixels * region.stride, region.stride, region.channels, region.pixels
    )


@compiled
def first_slice(region: PrefetchRegion, slices: int) -> PrefetchRegion:
    """The first of so many equal slices of the region."""
    return PrefetchRegion(region.data, region.stride, region.channels, ceil_div(region.pixels, slices))


@compiled
def prefetch_slice(region: PrefetchRegion, index: int) -> None:
    data, stride, channels, count = nth_slice(region, index)
    runs, run = (1, count * stride) if stride < channels + LINE_FLOATS else (count, channels)
    for start in range(runs):
        for offset in range(0, run, LINE_FLOATS):
            prefetch(data + (start * stride + offset))
