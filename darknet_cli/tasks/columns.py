"""Lines of text from columns of numbers, with no Python call per number.

A table is a matrix of bytes with a row per line. Fields of unequal length are padded with zero bytes, which
`to_text` drops.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.uint8]


def tabulate(rows: int, *columns: bytes | NDArray[Any]) -> Table:
    """A column is bytes that every row shares, an array of bytes, or an array of floats to print as `%f`."""
    blocks = [_block(column) for column in columns]
    return np.concatenate([np.broadcast_to(block, (rows, block.shape[1])) for block in blocks], axis=1)


def to_text(table: Table) -> bytes:
    return table.tobytes().translate(None, b"\0")


def joined(separator: bytes, matrix: NDArray[np.floating]) -> list[bytes | NDArray[Any]]:
    """The matrix's columns with a separator between them."""
    return [part for column in matrix.T for part in (separator, column)][1:]


def _block(column: bytes | NDArray[Any]) -> Table:
    if isinstance(column, bytes):
        return np.frombuffer(column, np.uint8)[None]
    if column.dtype.kind == "S":
        return column.view(np.uint8).reshape(len(column), column.itemsize)
    return _six_decimals(column)


@cache
def _digits(pattern: bytes) -> NDArray[np.uint32]:
    """The numbers below 1000 in that pattern, each in the four bytes of one item, which NumPy gathers quickly."""
    return np.array([pattern % number for number in range(1000)], "S4").view(np.uint32)


def _six_decimals(values: NDArray[np.floating]) -> Table:
    # A float32 times a million is exact in float64, so this rounds as printf does.
    millionths = np.rint(np.minimum(np.abs(values, dtype=np.float64), 1e12) * 1e6).astype(np.int64)
    thousandths = millionths // 1000
    whole = thousandths // 1000
    cells = [_digits(b"%03d")[millionths - 1000 * thousandths], _digits(b".%03d")[thousandths - 1000 * whole]]
    shown: NDArray[np.bool_] | bool = True
    while (higher := whole // 1000).any():
        group = whole - 1000 * higher
        cells.append(np.where(higher > 0, _digits(b"%03d")[group], _digits(b"%d")[group]) * shown)
        whole, shown = higher, higher > 0
    cells.append(_digits(b"%d")[whole] * shown)
    if (negative := np.signbit(values)).any():
        cells.append(negative * np.uint32(ord("-")))
    return np.stack(cells[::-1], axis=1).view(np.uint8)
