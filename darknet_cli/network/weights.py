"""A network's weights on the host, as one flat buffer: PyTorch's state dict. No device is needed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName
from darknet_cli.formats.weights import Floats, Header, open_weights, write_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.loading import (
    Supplied,
    initial_weights,
    leading_arrays,
    supplied_arrays,
    supplied_for_training,
)
from darknet_cli.progress import note


@dataclass
class HostWeights:
    architecture: Architecture
    flat: Floats  # It may be a read-only mapping of the file.
    seen: int = 0  # Training images so far.

    @classmethod
    def load(
        cls,
        architecture: Architecture,
        path: PathName | None = None,
        for_training: bool = False,
        seed: int | None = None,
        *,
        resuming: bool = False,
        quiet: bool = False,
        table: bool = True,
    ) -> Self:
        """Whatever no file supplies is drawn from `seed`.

        Only `for_training` may a file end after any layer, or be for another number of classes.
        `resuming` says that the file is this cfg's own checkpoint, to which `dontload` does not apply.
        Unless `quiet`, the layer `table` and what was loaded go to stderr; warnings always do.
        """
        if for_training:
            architecture.check_trainable()
        supplied = None if path is None else _read(architecture, path, for_training, resuming)
        file, arrays = (supplied.file, supplied.arrays) if supplied else (None, [])
        architecture.announce(table=table and not quiet)
        fresh = sorted({parameter.layer for parameter in architecture.parameters} - {array.layer for array in arrays})
        if supplied and not quiet:
            note(_what_was_taken(supplied, fresh))
        if fresh and file and not for_training:
            note(f"warning: layer {fresh[0]} has dontload=1, so the results come from random weights")
        flat = initial_weights(architecture, file, arrays, seed, for_training)
        return cls(architecture, flat, file.header.seen if file else 0)

    def save(self, path: PathName) -> None:
        """Write a weights file, atomically."""
        write_weights(path, self.flat, self.architecture.stored_arrays(Header()), self.seen)


def write_partial(architecture: Architecture, source: PathName, target: PathName, layers: int) -> None:
    """Keep the first so many layers, as a start for training."""
    if layers > len(architecture.layers):
        raise DarknetError(f"cannot keep {layers} layers, as there are {len(architecture.layers)}", architecture.path)
    file = open_weights(source)
    flat = np.array(initial_weights(architecture, file, leading_arrays(architecture, file, layers), 0, True))
    write_weights(target, flat, architecture.stored_arrays(Header(), architecture.layers[:layers]))


def _read(architecture: Architecture, path: PathName, for_training: bool, resuming: bool) -> Supplied:
    file = open_weights(path)
    if for_training:
        return supplied_for_training(architecture, file, resuming)
    return Supplied(file, supplied_arrays(architecture, file, resuming=resuming))


def _what_was_taken(supplied: Supplied, fresh: list[int]) -> str:
    file, classes = supplied.file, supplied.other_classes
    if classes is None:
        extent = f"; {len(fresh)} layers start afresh, from layer {fresh[0]} on" if fresh else ""
        return f"Loaded {file.path}, which has seen {file.header.seen:,} images{extent}"
    taken = len({array.layer for array in supplied.arrays})
    return (
        f"Loaded {file.path}, which is for {classes:,} classes: took {taken} of its {taken + len(fresh)} layers with "
        f"weights. Training starts at iteration 0, and these layers start afresh: {', '.join(map(str, fresh))}"
    )
