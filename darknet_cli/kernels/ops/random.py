"""Random numbers as a hash of their position, so that no thread or device changes them."""

from typing import NamedTuple

from darknet_cli.graph.elementwise import Noise
from darknet_cli.kernels.lang.lanes import Scalar, f32, put
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Pointer, Tensor

WORD = 0xFFFFFFFF


class Drawing(NamedTuple):
    seed: Pointer
    stream: int
    output: Tensor


@compiled
def scramble(word: int) -> int:
    """A 32-bit hash. The factor is below 2³¹, so the products fit a signed 64-bit integer."""
    word &= WORD
    word = ((word ^ (word >> 16)) * 0x45D9F3B) & WORD
    word = ((word ^ (word >> 16)) * 0x45D9F3B) & WORD
    return word ^ (word >> 16)


@compiled
def uniform(key: int, position: int) -> Scalar:
    return f32(scramble(key ^ scramble(position)) >> 8) * f32(2.0**-24)


@compiled
def draw(a: Drawing, pixel: int) -> None:
    key = scramble(scramble(int(a.seed[0])) + a.stream)
    for channel in range(a.output.channels):
        put(a.output.data, pixel * a.output.pixel_stride + channel, uniform(key, pixel * a.output.channels + channel))


@launches.register
def _noise(op: Noise, seed: Tensor, output: Tensor) -> list[Launch]:
    return [Each(draw, Drawing(seed.data, op.stream, output), output.shape.pixels, output.channels)]
