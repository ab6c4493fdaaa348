"""An architecture with its weights and recurrent state on a device."""

from collections.abc import Sequence

import numpy as np

from darknet_cli.backends.device import Device, open_backend
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.formats.text import PathName
from darknet_cli.formats.weights import Floats, Header, open_weights, write_weights
from darknet_cli.graph.values import Shape
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.scope import STATE_PREFIX
from darknet_cli.network.loading import initial_weights, supplied_arrays
from darknet_cli.progress import note

RecurrentState = dict[tuple[str, Shape], Floats]
_ANY_DEVICE = Device()


class Network:
    def __init__(
        self, architecture: Architecture, weights: Floats, device: Device = _ANY_DEVICE, seen: int = 0
    ) -> None:
        self.architecture = architecture
        self.parameters = architecture.parameters
        self.seen = seen  # Training images so far.
        self.store = ParameterStore(open_backend(device), architecture.parameter_count)
        self.store.write_weights(weights)

    @classmethod
    def load(
        cls,
        cfg: PathName | Architecture,
        weights: PathName | None = None,
        device: Device = _ANY_DEVICE,
        for_training: bool = False,
        seed: int | None = None,
        *,
        resuming: bool = False,
        quiet: bool = False,
    ) -> "Network":
        """Whatever no file supplies is drawn from `seed`. Only `for_training` may a file end after any layer.

        `resuming` says that the file is this cfg's own checkpoint, to which `dontload` does not apply.
        Unless `quiet`, the layer table goes to stderr; warnings always do.
        """
        architecture = cfg if isinstance(cfg, Architecture) else Architecture.read(cfg)
        if for_training:
            architecture.check_trainable()
        file = None if weights is None else open_weights(weights)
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
        return cls(architecture, flat, device, file.header.seen if file else 0)

    def save(self, path: PathName, weights: Floats | None = None, seen: int | None = None) -> None:
        """Write a weights file, atomically. `weights` is a flat buffer to write in place of the live one."""
        flat = self.store.view_weights() if weights is None else weights
        write_weights(path, flat, self.architecture.stored_arrays(Header()), self.seen if seen is None else seen)

    def save_state(self) -> RecurrentState:
        """A copy of what the recurrent layers remember."""
        return {key: self.store.read_state(*key) for key in self.store.states if key[0].startswith(STATE_PREFIX)}

    def restore_state(self, state: RecurrentState) -> None:
        self.reset_state()
        for (name, _), values in state.items():
            self.store.write_state(name, values)

    def reset_state(self, streams: Sequence[int] | None = None) -> None:
        """Have the recurrent layers forget the past, of all streams or of these rows of a time step."""
        for (name, shape), values in self.save_state().items():
            values[slice(None) if streams is None else np.isin(range(shape.batch), streams)] = 0
            self.store.write_state(name, values)
