"""From deep samples to 8 bits. Cameras put 10, 12 or 14 bits in 16-bit files, which are nearly black at full scale."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.problems import Kind, Problem
from darknet_cli.formats.text import PathName

VARIABLE = "DARKNET_BIT_DEPTH"

_FULL_SCALE = 2**16 - 1
_DEEPEST_SENSOR = 14  # Of those that leave the top bits empty.


def to_8_bits(samples: NDArray[Any], path: PathName | None = None, white: float | None = None) -> NDArray[np.uint8]:
    """`white` is the value of white that the file states. Floats run from 0 to 1."""
    if samples.dtype == np.uint8 and not white:
        return samples
    lowest, highest = samples.min(), samples.max()
    white = white or (1 if samples.dtype.kind == "f" else _unstated_white(samples, int(highest), path))
    if not 0 <= lowest <= highest <= white:
        raise Problem(Kind.BIT_DEPTH, f"the values run from {lowest:g} to {highest:g}, not from 0 to {white:g}", path)
    scaled: NDArray[np.uint8] = (samples * np.float32(255 / white) + np.float32(0.5)).astype(np.uint8)
    return scaled


def white_of_significant_bits(samples: NDArray[Any], bits: int) -> int:
    """PNG's sBIT. The standard puts the significant bits at the top, but many cameras leave them at the bottom."""
    return _FULL_SCALE if samples.max() >> bits or _is_shifted_up(samples, 16 - bits) else (1 << bits) - 1


def _unstated_white(samples: NDArray[Any], highest: int, path: PathName | None) -> int:
    """An image's own brightness never sets its scale, or dark images would be brightened by different factors."""
    if text := os.environ.get(VARIABLE, "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= 16:
            raise DarknetError(f"{VARIABLE} is a number of bits from 1 to 16, not {text!r}")
        return (1 << int(text)) - 1
    # An image that was widened from 8 bits has only multiples of 257.
    if highest >> _DEEPEST_SENSOR or _is_shifted_up(samples, 8) or not (samples.astype(np.int32) % 257).any():
        return _FULL_SCALE
    detail = f"the 16-bit values reach only {highest:,}: it may be a dark image, or hold fewer bits, and does not say"
    raise Problem(Kind.BIT_DEPTH, detail, path)


def _is_shifted_up(samples: NDArray[Any], bits: int) -> bool:
    return not int(np.bitwise_or.reduce(samples, axis=None)) % (1 << bits)
