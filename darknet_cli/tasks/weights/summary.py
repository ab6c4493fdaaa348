"""Reports on a network: its arithmetic, the spread of its weights, and its filters as images."""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.weights import Floats, Header
from darknet_cli.layers.architecture import Architecture
from darknet_cli.tasks.weights.edit import Weights

_HEADINGS = {"connected": "Connected", "rnn": "RNN", "gru": "GRU", "lstm": "LSTM"}
_BLOCK_NAMES = {  # In the order of the weights file.
    "rnn": ("Input", "Self", "Output"),
    "gru": ("Input Z", "Input R", "Input H", "State Z", "State R", "State H"),
    "lstm": ("wf", "wi", "wg", "wo", "uf", "ui", "ug", "uo"),
}
_LABELS = {"scale": "Scales", "bias": "Biases", "weights": "Weights"}
_TILE = 48  # Pixels a side, roughly, for one filter.
_MAX_TILES = 1024


def count_operations(architecture: Architecture) -> int:
    """Those of convolutions and connected blocks. As in Darknet, pooling and shortcuts do not count."""
    layers = zip(architecture.layers, architecture.outline.operations, strict=True)
    return sum(operations for layer, operations in layers if hasattr(layer, "batch_normalize") or layer.kind == "local")


def statistics(weights: Weights) -> Iterator[str]:
    """Lines on each connected or recurrent layer that has batch normalisation."""
    architecture = weights.architecture
    for layer in architecture.layers:
        if layer.kind in _HEADINGS and architecture.outline.blocks[layer.index][0].normalizes:
            yield f"{_HEADINGS[layer.kind]} Layer {layer.index}"
            arrays = architecture.stored_arrays(Header(), [layer])
            by_role = {role: [weights.flat[each.span] for each in arrays if each.role == role] for role in _LABELS}
            for position, name in enumerate(_BLOCK_NAMES.get(layer.kind, [""])):
                if name:
                    yield name
                yield from (f"{label} {_moments(by_role[role][position])}" for role, label in _LABELS.items())
        yield ""


def _moments(values: Floats) -> str:
    mean, variance = values.mean(dtype=np.float64), values.var(dtype=np.float64)
    return f"MSE: {np.sqrt(mean**2 + variance):.6f}, Mean: {mean:.6f}, Variance: {variance:.6f}"  # MSE is its root.


def filter_image(weights: Weights, layer: int | None = None) -> ImageArray:
    """A convolution's filters in a grid, each stretched to the full range. By default, the first convolution's.

    A filter of three channels is shown in colour. Of any other, each channel is a grey tile.
    """
    architecture = weights.architecture
    blocks = [block for index, block in weights.blocks() if block.kind != "connected" and layer in (None, index)]
    if not blocks:
        place = "this network" if layer is None else f"layer {layer}"
        raise DarknetError(f"{place} has no convolution filters of its own", architecture.path)
    filters = weights.arrays(blocks[0])["weights"]
    size = filters.shape[-1]
    low, extent = filters.min(axis=(1, 2, 3), keepdims=True), np.ptp(filters, axis=(1, 2, 3), keepdims=True)
    levels = np.rint(255 * (filters - low) / np.where(extent > 0, extent, 1)).astype(np.uint8)
    tiles = (levels if filters.shape[1] == 3 else levels.reshape(-1, 1, size, size))[:_MAX_TILES]
    zoom, columns = max(1, _TILE // size), isqrt(len(tiles) - 1) + 1
    tiles = tiles.repeat(zoom, 2).repeat(zoom, 3)
    tiles = np.pad(tiles, ((0, -len(tiles) % columns), (0, 0), (1, 1), (1, 1)), constant_values=255)
    _, channels, side, _ = tiles.shape
    return (
        tiles.reshape(-1, columns, channels, side, side).transpose(0, 3, 1, 4, 2).reshape(-1, columns * side, channels)
    )
