"""What a back end asks of the planner, and where the planner puts a value."""

from collections.abc import Callable
from typing import NamedTuple

from darknet_cli.graph.values import Shape, Value


class Layout(NamedTuple):
    dtype: str = "float32"  # How temporary values are stored, unless they must be precise.
    pixel_stride: Callable[[int], int] = int  # The padded size, in items, of a pixel of so many channels.
    channel_alignment: int = 1  # A part is computed inside its concatenation only at a multiple of this.
    fuses_pooling: bool = False  # Whether it can run a `Conv` with a fused max-pool.
    # Cache affinity: blocks up to this size are reused only whole. Threads then write where they wrote before, not
    # into lines that another core's cache holds.
    cached_bytes: int = 0
    async_weight_gradients: bool = (
        False  # A `WeightGradient` may still be reading its inputs until the next one starts.
    )
    should_downcast: Callable[[Shape], bool] = bool  # Which values are worth storing as `dtype`.
    recompute_min_size: int | None = None  # Activations of this size and up are recomputed for the backward pass.


class Placement(NamedTuple):
    """A value lies `offset` items into the memory of `root`, which may be the value itself."""

    root: Value
    offset: int
    pixel_stride: int
    dtype: str
