"""Ending a run on time, on a machine whose speed changes, as a laptop's does once it is warm.

Under a warmup-stable-decay schedule (Hägele and others, 2024) nothing depends on `max_batches` until the cooldown
begins. Up to then the length can be refitted, and the run still equals one that had the last value from the start.
"""

import math
from collections.abc import Callable

from darknet_cli.layers.net import NetOptions

# No refit before this: the batches that the loader reads ahead must not reach the part that eases off.
MIN_ITERATIONS = 100
TOLERANCE = 0.01


class Deadline:
    """`seconds` are for the iterations alone. `rewrite` puts a new `max_batches` into the cfg's file."""

    def __init__(self, seconds: float, rewrite: Callable[[int], None]) -> None:
        self._seconds, self.rewrite = seconds, rewrite
        self._elapsed = [0.0]

    def new_length(self, net: NetOptions, iteration: int, seconds: float) -> int | None:
        """Told of each iteration. It answers just before the cooldown is due, by the plan or by the clock."""
        self._elapsed.append(self._elapsed[-1] + seconds)
        count, stable = len(self._elapsed) - 1, 1 - net.cooldown
        is_free = net.policy == "poly" and net.ease_off <= net.cooldown / 2 and not net.ema_alpha
        if not is_free or count < MIN_ITERATIONS or iteration > stable * net.max_batches:
            return None
        half = count // 2  # The first half also decoded the images.
        pace = (self._elapsed[-1] - self._elapsed[half]) / (count - half)
        fitting = iteration + round((self._seconds - self._elapsed[-1]) / pace)
        if iteration + 1 <= stable * min(fitting, net.max_batches):
            return None
        length = max(fitting, math.floor(iteration / stable) + 1)
        return length if abs(length - net.max_batches) > TOLERANCE * length else None
