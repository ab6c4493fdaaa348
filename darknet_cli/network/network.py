"""An architecture with its weights and recurrent state on a device."""

from collections.abc import Sequence

import numpy as np

from darknet_cli.backends.device import Device, open_backend
from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.formats.text import PathName
from darknet_cli.formats.weights import Floats
from darknet_cli.graph.values import Shape
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.scope import STATE_PREFIX
from darknet_cli.network.weights import HostWeights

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
        """`HostWeights.load`, and then the upload to the device."""
        architecture = cfg if isinstance(cfg, Architecture) else Architecture.read(cfg)
        loaded = HostWeights.load(architecture, weights, for_training, seed, resuming=resuming, quiet=quiet)
        return cls(architecture, loaded.flat, device, loaded.seen)

    def save(self, path: PathName, weights: Floats | None = None, seen: int | None = None) -> None:
        """Write a weights file, atomically. `weights` is a flat buffer to write in place of the live one."""
        flat = self.store.view_weights() if weights is None else weights
        HostWeights(self.architecture, flat, self.seen if seen is None else seen).save(path)

    def save_state(self) -> RecurrentState:
        """A copy of what the recurrent layers remember."""
        return {key: self.store.read_state(*key) for key in self.store.states if key[0].startswith(STATE_PREFIX)}

    def restore_state(self, state: RecurrentState) -> None:
        self.reset_state()
        for (name, _), values in state.items():
            self.store.write_state(name, values)

    def reset_state(self, sequences: Sequence[int] | None = None) -> None:
        """Have the recurrent layers forget the past, of all sequences or of these rows of a time step."""
        for (name, shape), values in self.save_state().items():
            values[slice(None) if sequences is None else np.isin(range(shape.batch), sequences)] = 0
            self.store.write_state(name, values)
