"""A PyTorch ResNet's state dict, as timm and torchvision name it, turned into a cfg and Darknet weights."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.cfg import format_cfg, parse_cfg
from darknet_cli.formats.weights import Floats
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.weights import HostWeights

StateDict = Mapping[str, NDArray[Any]]

_BATCH_NORM = ("bias", "weight", "running_mean", "running_var")  # In the order of a weights file.
# Adam, because timm's filters have many times their initial norm, and under batch norm SGD then barely moves them.
_FINE_TUNING = {"batch": 32, "adam": 1, "learning_rate": 0.001, "max_batches": 5000, "policy": "poly", "power": 1}


class InputSpec(NamedTuple):
    """The network takes (x − mean) / std, where x is in [0, 1]."""

    width: int
    height: int
    mean: Sequence[float]
    std: Sequence[float]


def convert_resnet(state: StateDict, image: InputSpec, source: str) -> tuple[str, HostWeights]:
    """The cfg's text, and its weights. Depths, widths and groups are read from the tensors' names and shapes."""
    builder = _Builder(state, source)
    builder.normalize(image)
    builder.convolution("conv1", "bn1", stride=2)
    builder.layers.append(("maxpool", {"size": 3, "stride": 2}))
    for stage in range(1, 5):
        for block in takewhile(lambda name: f"{name}.conv1.weight" in state, map(f"layer{stage}.{{}}".format, count())):
            builder.residual_block(block, stride=2 if stage > 1 and block.endswith(".0") else 1)
    builder.classifier()
    if unused := sorted(name for name in builder.unused if not name.endswith(".num_batches_tracked")):
        raise DarknetError(f"this is not a plain ResNet: it has {unused[0]}", source)

    size = {"width": image.width, "height": image.height, "channels": len(image.mean)}
    text = format_cfg([("net", {**size, **_FINE_TUNING}), *builder.layers])
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line]
    architecture = Architecture(parse_cfg(lines, Path(source)))
    if [array.size for array in builder.arrays] != [parameter.shape.size for parameter in architecture.parameters]:
        raise DarknetError("this is not a plain ResNet: the shapes of its tensors do not fit together", source)
    return text, HostWeights(architecture, np.concatenate([array.ravel() for array in builder.arrays]))


class _Builder:
    """Collects the layers, and their arrays in the order of a weights file."""

    def __init__(self, state: StateDict, source: str) -> None:
        self.unused, self._source = dict(state), source
        self.layers: list[tuple[str, dict[str, object]]] = []
        self.arrays: list[Floats] = []
        self._channels = 0

    def normalize(self, image: InputSpec) -> None:
        """A fixed 1×1 convolution. Folded into the next one, the mean would be wrong wherever that one pads with 0."""
        mean, std = np.array(image.mean), np.array(image.std)
        self.arrays += [(-mean / std).astype(np.float32), np.diag(1 / std).astype(np.float32)]
        self._add_convolution(len(mean), activation="linear", stopbackward=1, learning_rate=0)

    def convolution(self, name: str, norm: str, stride: int = 1, activation: str = "relu") -> None:
        weights = self._take(f"{name}.weight", dimensions=4)
        filters, inputs, size, _ = weights.shape
        self.arrays += [*(self._take(f"{norm}.{each}") for each in _BATCH_NORM), weights]
        groups = {"groups": self._channels // inputs} if inputs < self._channels else {}
        self._add_convolution(filters, size, stride, **groups, batch_normalize=1, activation=activation)

    def residual_block(self, name: str, stride: int) -> None:
        """A basic block or a bottleneck. Either strides in its first 3×3 convolution (ResNet v1.5)."""
        depth, channels = 3 if f"{name}.conv3.weight" in self.unused else 2, self._channels
        for number in range(1, depth + 1):
            activation = "linear" if number == depth else "relu"
            self.convolution(
                f"{name}.conv{number}", f"{name}.bn{number}", stride if number == depth - 1 else 1, activation
            )
        other_branch = -depth - 1
        if stride > 1 or self._channels != channels:
            self.layers.append(("route", {"layers": other_branch}))
            self._channels, other_branch = channels, -3
            self.convolution(f"{name}.downsample.0", f"{name}.downsample.1", stride, "linear")
        self.layers.append(("shortcut", {"from": other_branch, "activation": "relu"}))

    def classifier(self) -> None:
        self.layers.append(("avgpool", {}))
        self.arrays += [self._take("fc.bias"), self._take("fc.weight", dimensions=2)]
        self._add_convolution(len(self.arrays[-1]), activation="linear")
        self.layers.append(("softmax", {}))

    def _add_convolution(self, filters: int, size: int = 1, stride: int = 1, **keys: object) -> None:
        self.layers.append(("convolutional", {"filters": filters, "size": size, "stride": stride, "pad": 1, **keys}))
        self._channels = filters

    def _take(self, name: str, dimensions: int = 1) -> Floats:
        tensor = self.unused.pop(name, None)
        if tensor is None or tensor.ndim != dimensions or not tensor.size:
            raise DarknetError(f"this is not a plain ResNet: it has no {name} of the usual shape", self._source)
        values = tensor.astype(np.float32)
        # Dead filters have decayed to subnormal numbers, which slow down runtimes that do not flush them to zero.
        values[np.abs(values) < np.finfo(np.float32).smallest_normal] = 0
        return values
