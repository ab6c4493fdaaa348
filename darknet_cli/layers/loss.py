"""How a layer with a cost reports on a mini-batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.values import Value


class LossStats(NamedTuple):
    cost: float  # Summed over the mini-batch. The printed loss is the mean over layers, divided by the batch.
    line: str = ""  # Darknet's log line without its newline, if this layer prints one.
    to_stderr: bool = False


class Loss(NamedTuple):
    """Make `totals`, which is (1, 1, 1, n), an output of the program, and hand its n numbers to `read`."""

    layer: int
    totals: Value
    read: Callable[[NDArray[np.float32]], LossStats]
