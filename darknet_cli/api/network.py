"""Raw outputs from Python."""

from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from darknet_cli.api.images import Image
from darknet_cli.api.model import Model
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName
from darknet_cli.inference.forward import Forward
from darknet_cli.inference.preprocess import stretch


class Network(Model):
    """Any network, for the outputs of any of its layers. `layer` counts from 0, or back from −1 for the last."""

    def __init__(self, cfg: PathName, weights: PathName | None = None, *, device: Device | None = None) -> None:
        super().__init__(cfg, weights, device)
        self.layers = [layer.kind for layer in self._network.architecture.layers]
        self._forward = lru_cache(maxsize=8)(partial(Forward, self._network))

    def predict(self, image: Image, layer: int = -1) -> NDArray[np.float32]:
        """(channels, height, width) for an image stretched to the network's size, as `classifier test` does."""
        decoded = self._decode_without_copy(image)
        geometry = stretch(decoded.shape[1], decoded.shape[0], self.width, self.height)
        with self._lock:
            outputs: NDArray[np.float32] = self._forward(layer=self._index(layer)).images([decoded], [geometry])[0]
        return outputs

    def forward(self, inputs: ArrayLike, layer: int = -1) -> NDArray[np.float32]:
        """(batch, channels, height, width) for floats in that same order, or for (batch, inputs) of flat vectors.

        Images are RGB from 0 to 1, and may have any size that the layers allow.
        """
        values, net = np.asarray(inputs, np.float32), self._network.architecture.net
        flat = net.input_shape(1).size
        if values.ndim == 2 and values.shape[1] == flat:
            _, height, width, channels = net.input_shape(1)
            values = values.reshape(-1, channels, height, width)
        elif not (net.takes_images and values.ndim == 4 and values.shape[1] == net.channels):
            wanted = f"(batch, {net.channels}, height, width)" if net.takes_images else f"(batch, {flat})"
            raise DarknetError(f"this network takes inputs of shape {wanted}, not {values.shape}")
        if not values.size:
            raise DarknetError(f"the inputs are empty: their shape is {values.shape}")
        size = (values.shape[3], values.shape[2]) if net.takes_images else ()
        with self._lock:
            return self._forward(len(values), *size, layer=self._index(layer)).floats(values.transpose(0, 2, 3, 1))

    def _index(self, layer: int) -> int:
        return layer % len(self.layers) if -len(self.layers) <= layer < 0 else layer
