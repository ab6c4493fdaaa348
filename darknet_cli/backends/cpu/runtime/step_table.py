"""Steps laid out in memory for the native scheduler."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from darknet_cli.backends.compilation.signature import addresses, split
from darknet_cli.backends.cpu.runtime.loader import KernelLoader
from darknet_cli.backends.cpu.runtime.step import Step
from darknet_cli.kernels.lang.memory import Buffer


class StepTable:
    """A row for each step: its kernel's address, its arguments' address, and its number of tasks."""

    def __init__(self, steps: Sequence[Step], loader: KernelLoader) -> None:
        words: list[Any] = []
        starts, signatures = [], []
        for step in steps:
            starts.append(len(words))
            signatures.append(split((step.kernel, step.arguments), words))
        self.scratch = max((step.scratch for step in steps), default=0)
        self._starts = np.array(starts, np.int64)
        self.rows = np.zeros((len(steps), 3), np.int64)
        self.rows[:, 0] = loader.functions(signatures)
        self.rows[:, 2] = [step.tasks for step in steps]
        self._point_at(words)

    def moved(self, buffers: Mapping[Buffer, Buffer]) -> "StepTable":
        table = copy(self)
        table.rows = self.rows.copy()
        table._point_at([word if isinstance(word, int) else word.moved(buffers) for word in self._arguments])
        return table

    def _point_at(self, words: list[Any]) -> None:
        self._arguments = words  # They keep their buffers alive.
        self._words = np.array(addresses(words), np.int64)
        self.rows[:, 1] = self._words.ctypes.data + 8 * self._starts
        self.address: int = self.rows.ctypes.data
