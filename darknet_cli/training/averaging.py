"""Stochastic weight averaging (SWA; Izmailov and others, 2018), for validation alone.

While the rate is high, the live weights jump about and score far below their average, which is much like a model after
its cooldown. Scoring averages makes `_best` real early stopping, for a long run that overfits. Training is not changed.
"""

import numpy as np

from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.formats.weights import Floats

WINDOW, INTERVAL = 80, 8  # Iterations.


class WeightAverage:
    def __init__(self, store: ParameterStore) -> None:
        self._store, self._count = store, 0
        self._mean: Floats | None = None

    def observe(self, iterations_to_go: int) -> None:
        if iterations_to_go <= WINDOW and iterations_to_go % INTERVAL == 0:
            weights, self._count = self._store.read_weights(), self._count + 1
            self._mean = (
                weights if self._mean is None else self._mean + (weights - self._mean) / np.float32(self._count)
            )

    def take(self) -> Floats | None:
        """The mean since the last call, if there is one."""
        mean, self._mean, self._count = self._mean, None, 0
        return mean
