"""Making weights files from other weights files. None of it needs a device."""

from collections.abc import Iterator, Sequence

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.cfg import Entry
from darknet_cli.formats.text import PathName
from darknet_cli.formats.weights import Floats, open_weights
from darknet_cli.graph.batch_norm import EPSILON
from darknet_cli.graph.values import Role
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.block import NORM_ROLES, Block
from darknet_cli.network.loading import initial_weights, supplied_arrays
from darknet_cli.network.weights import HostWeights


class Weights(HostWeights):
    """Weights that can be edited. The methods that return weights may reuse this buffer."""

    @classmethod
    def read(cls, architecture: Architecture, path: PathName | None) -> "Weights":
        """Without a file, they are random."""
        file = None if path is None else open_weights(path)
        arrays = supplied_arrays(architecture, file) if file else []
        flat = np.array(initial_weights(architecture, file, arrays, seed=0, training=False))
        return cls(architecture, flat, file.header.seen if file else 0)

    def blocks(self) -> Iterator[tuple[int, Block]]:
        """Each block, with its layer."""
        return ((index, block) for index, blocks in self.architecture.outline.blocks.items() for block in blocks)

    def arrays(self, block: Block) -> dict[Role, Floats]:
        """Views of a block's arrays. The weights are (filters, channels, rows, columns), and the others flat."""
        arrays = {role: self.flat[parameter.span] for role, parameter in block.parameters.items()}
        weights = arrays["weights"].reshape(block.values["weights"].shape)
        arrays["weights"] = weights.swapaxes(0, 1) if block.kind == "deconvolutional" else weights
        return arrays

    def reset(self) -> "Weights":
        """Fold batch normalisation into the weights and biases, leaving its own arrays with nothing to do."""
        for _, block in self.blocks():
            if block.normalizes:
                arrays = self.arrays(block)
                gain = arrays["scale"] / np.sqrt(arrays["variance"] + EPSILON)
                arrays["weights"] *= gain[:, None, None, None]
                arrays["bias"] -= gain * arrays["mean"]
                arrays["scale"][:], arrays["mean"][:], arrays["variance"][:] = 1, 0, 1
        return self

    def denormalize(self) -> "Weights":
        """The same network, for a cfg without `batch_normalize`."""
        return self.reset()._with_batch_normalize(False)

    def normalize(self) -> "Weights":
        """A start for training a cfg that has `batch_normalize=1` in every layer that takes the key."""
        return self._with_batch_normalize(True)

    def rgbgr(self) -> "Weights":
        """For images whose red and blue are swapped."""
        weights = self._first_convolution()["weights"]
        weights[:] = weights[:, ::-1].copy()
        return self

    def rescale(self) -> "Weights":
        """For inputs in [0, 1], from weights that took [−1, 1]."""
        arrays = self._first_convolution()
        sums = arrays["weights"].sum(axis=(1, 2, 3))
        arrays["weights"] *= 2
        if "mean" in arrays:
            arrays["mean"] += sums  # The bias comes after the normalisation, too late to undo the shift.
        else:
            arrays["bias"] -= sums
        return self

    def _first_convolution(self) -> dict[Role, Floats]:
        for _, block in self.blocks():
            if block.kind == "convolutional":
                if block.values["weights"].shape[1] == 3 and block.groups == 1:
                    return self.arrays(block)
                break
        message = "this needs a network whose first convolution takes three channels"
        raise DarknetError(message, self.architecture.path)

    def _with_batch_normalize(self, normalize: bool) -> "Weights":
        cfg, sections = self.architecture.cfg, [self.architecture.net.section]
        for layer in self.architecture.layers:
            entries = {key: entry for key, entry in layer.section.entries.items() if key != "cbn"}
            if hasattr(layer, "batch_normalize"):
                entries["batch_normalize"] = Entry(str(int(normalize)), layer.section.line)
            sections.append(layer.section._replace(entries=entries))
        changed = Architecture(cfg._replace(sections=sections))
        flat = np.empty(changed.parameter_count, np.float32)
        for before, after in zip(self.architecture.layers, changed.layers, strict=True):
            sources = self.architecture.outline.parameters_of(before)
            for parameter in changed.outline.parameters_of(after):
                # Both lists have the same order, but for the normalisation's arrays.
                source = next((source for source in sources if source.role == parameter.role), None)
                sources = [other for other in sources if other is not source]
                assert source or parameter.role in NORM_ROLES
                flat[parameter.span] = self.flat[source.span] if source else parameter.initial
        return Weights(changed, flat, self.seen)


def average(architecture: Architecture, paths: Sequence[PathName]) -> Weights:
    """The mean of convolutional layers, and of connected weights and biases. The rest comes from the first file."""
    first = Weights.read(architecture, paths[0])
    total = first.flat.astype(np.float64)
    for path in paths[1:]:
        total += Weights.read(architecture, path).flat
    for parameter in architecture.parameters:
        kind = architecture.layers[parameter.layer].kind
        if kind == "convolutional" or (kind == "connected" and parameter.role not in NORM_ROLES):
            first.flat[parameter.span] = total[parameter.span] / len(paths)
    return first
