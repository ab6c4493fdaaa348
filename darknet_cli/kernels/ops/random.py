"""A counter-based random number generator: a hash of seed and position, the same on any thread or device."""

from typing import NamedTuple

from darknet_cli.graph.elementwise import Noise
from darknet_cli.kernels.lang.lanes import Scalar, f32, put
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor

WORD = 0xFFFFFFFF


class NoiseArgs(NamedTuple):
    seed: Pointer
    stream: int
    output: Tensor


@compiled
def hash32(word: int) -> int:
    """A 32-bit hash. The factor is below 2³¹, so the products fit a signed 64-bit integer."""
    word &= WORD
    word = ((word ^ (word >> 16)) * 0x45D9F3B) & WORD
    word = ((word ^ (word >> 16)) * 0x45D9F3B) & WORD
    return word ^ (word >> 16)


@compiled
def uniform(key: int, position: int) -> Scalar:
    return f32(hash32(key ^ hash32(position)) >> 8) * f32(2.0**-24)


@compiled
def fill_uniform(a: NoiseArgs, pixel: int) -> None:
    key = hash32(hash32(int(a.seed[0])) + a.stream)
    for channel in range(a.output.channels):
        put(a.output.data, pixel * a.output.pixel_stride + channel, uniform(key, pixel * a.output.channels + channel))


@launches.register
def _noise(op: Noise, seed: Tensor, output: Tensor) -> list[Launch]:
    return [Each(fill_uniform, NoiseArgs(seed.data, op.stream, output), output.shape.pixels, output.channels)]
