"""A trained classifier without its pooling and its last layers, as the start of another network."""

from dataclasses import dataclass
from typing import Self

from darknet_cli.errors import DarknetError
from darknet_cli.integers import ceil_div
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.loading import class_layers

_STRIDES = (4, 8, 16, 32)


@dataclass(frozen=True)
class Backbone:
    classifier: Architecture
    sections: list[tuple[str, dict[str, object]]]  # For `format_cfg`, without [net].
    last_at_stride: dict[int, int]  # The layer that ends each stage, by its stride: 4, 8, 16 and 32, if it has them.

    @classmethod
    def of(cls, classifier: Architecture) -> Self:
        if classifier.heads or not (last_layers := class_layers(classifier)):
            raise DarknetError("only a classifier, which ends in [softmax], can serve as a backbone", classifier.path)
        maps = [index for index in range(last_layers[0][0].index) if classifier.shapes[index].pixels > 1]
        layers = classifier.layers[: max(maps, default=-1) + 1]
        sections: list[tuple[str, dict[str, object]]] = [
            (layer.section.name, {key: entry.text for key, entry in layer.section.entries.items()}) for layer in layers
        ]
        # A layer inside a residual block ends no stage: a later layer reads from before it.
        ends = [
            layer.index
            for layer in layers
            if all(source >= layer.index for later in layers[layer.index + 1 :] for source in later.input_layers)
        ]
        last_at_stride = {
            stride: index
            for stride in _STRIDES
            for index in ends
            if classifier.shapes[index].width == ceil_div(classifier.net.width, stride)
        }
        return cls(classifier, sections, last_at_stride)

    def channels(self, layer: int) -> int:
        return self.classifier.shapes[layer].channels
