"""Space-to-depth and depth-to-space layers."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from darknet_cli.graph.values import Value
from darknet_cli.layers.base import Layer, dimensions, layer, option
from darknet_cli.layers.net import MAX_SIDE
from darknet_cli.layers.scope import Scope
from darknet_cli.layers.tensor_ops import flatten, gather_planar, planar_indices, zeros


@layer("reorg3d")
class Reorg3d(Layer):
    """True space-to-depth. Its reverse undoes [reorg]."""

    stride: int = option(default=1, minimum=1, maximum=MAX_SIDE)
    reverse: bool = option(default=False)

    mixes_rows: ClassVar[bool] = False

    def lower(self, scope: Scope, x: Value) -> Value:
        indices, mixed = planar_indices(x), self.mixes_rows != self.reverse
        (channels, height, width), stride = indices.shape, self.stride
        if channels % (divisor := stride ** (2 * mixed + 2 * self.reverse)):
            raise self.error(f"stride={stride} needs a multiple of {divisor} channels, not {channels}", "stride")
        if self.reverse:
            shape = channels // stride**2, height * stride, width * stride
            moved = self._to_depth(np.arange(indices.size, dtype=np.int32).reshape(shape), mixed)
            return gather_planar(scope.graph, x, indices.ravel()[np.argsort(moved, axis=None)].reshape(shape))
        if height % stride or width % stride:
            raise self.size_error(f"stride={stride} does not divide the input, {dimensions(x.shape)}", "stride")
        return gather_planar(scope.graph, x, self._to_depth(indices, mixed))

    def _to_depth(self, planes: NDArray[np.int32], mixed: bool) -> NDArray[np.int32]:
        (_, height, width), stride = planes.shape, self.stride
        rows, columns = (height, width) if mixed else (height // stride, width // stride)
        blocks = planes.reshape(-1, rows, stride, columns, stride).transpose(2, 4, 0, 1, 3)
        return blocks.reshape(-1, height // stride, width // stride)

    def summary(self) -> str:
        return f"{'x' if self.reverse else '/'} {self.stride}"


@layer("reorg")
class Reorg(Reorg3d):
    """YOLOv2's form, which mixes rows and channels; its weights depend on that. Its reverse is true depth-to-space."""

    flatten: bool = option(default=False)
    extra: int = option(default=0, minimum=0)

    mixes_rows = True

    def lower(self, scope: Scope, x: Value) -> Value:
        graph = scope.graph
        if self.extra:
            flat = flatten(graph, x)
            return graph.concatenate([flat, zeros(graph, flat.shape._replace(channels=self.extra))])
        if not self.flatten:
            return super().lower(scope, x)
        if self.stride != 1 or self.reverse:
            raise self.error("flatten=1 is supported only with stride=1 and without reverse", "flatten")
        indices = planar_indices(x)
        return gather_planar(graph, x, indices.transpose(1, 2, 0).reshape(indices.shape))
