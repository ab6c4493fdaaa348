"""The quantizers of each integer format, for the rows of A and the columns of B."""

from typing import NamedTuple

from darknet_cli.backends.cpu.gemm.quantize import ROWS_AT_ONCE, four_rows_to_int16, weights_to_int16
from darknet_cli.backends.cpu.gemm.quantize_int8 import four_rows_to_uint8, weights_to_int8
from darknet_cli.backends.cpu.gemm.tile import GemmTile
from darknet_cli.kernels.lang.launch import Body, compiled
from darknet_cli.kernels.lang.memory import Pointer


class Quantizer(NamedTuple):
    tile: GemmTile
    four_rows: Body
    weights: Body


def quantizer_of(tile: GemmTile) -> Quantizer | None:
    if tile.format.affine:
        return Quantizer(tile, four_rows_to_uint8, weights_to_int8)
    return Quantizer(tile, four_rows_to_int16, weights_to_int16) if tile.format.quantized else None


@compiled
def quantize_activations(
    quantizer: Quantizer, source: Pointer, source_stride: int, rows: int, k: int, target: Pointer, target_stride: int
) -> None:
    """Quantize the rows of A, with a scale for each. A row of the target begins with its scale and its offset."""
    for first in range(0, rows, ROWS_AT_ONCE):
        start, last = source + first * source_stride, rows - 1 - first
        quantizer.four_rows(
            quantizer.tile, start, source_stride, last, k, target + first * target_stride, target_stride
        )
