"""A network's weights on the host, as one flat buffer: PyTorch's state dict. No device is needed."""

from dataclasses import dataclass
from typing import Self

from darknet_cli.formats.text import PathName
from darknet_cli.formats.weights import Floats, Header, open_weights, write_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.loading import initial_weights, supplied_arrays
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
    ) -> Self:
        """Whatever no file supplies is drawn from `seed`. Only `for_training` may a file end after any layer.

        `resuming` says that the file is this cfg's own checkpoint, to which `dontload` does not apply.
        Unless `quiet`, the layer table goes to stderr; warnings always do.
        """
        if for_training:
            architecture.check_trainable()
        file = None if path is None else open_weights(path)
        arrays = supplied_arrays(architecture, file, partial=for_training, resuming=resuming) if file else []
        architecture.announce(table=not quiet)
        fresh = sorted({parameter.layer for parameter in architecture.parameters} - {array.layer for array in arrays})
        if file and not quiet:
            extent = f"; {len(fresh)} layers start afresh, from layer {fresh[0]} on" if fresh else ""
            note(f"Loaded {file.path}, which has seen {file.header.seen:,} images{extent}")
        if fresh and not for_training and (file or not quiet):
            missing = f"layer {fresh[0]} has dontload=1" if file else "no weights file was given"
            note(f"warning: {missing}, so the results come from random weights")
        flat = initial_weights(architecture, file, arrays, seed, for_training)
        return cls(architecture, flat, file.header.seen if file else 0)

    def save(self, path: PathName) -> None:
        """Write a weights file, atomically."""
        write_weights(path, self.flat, self.architecture.stored_arrays(Header()), self.seen)
