"""The instance segmentation loss of [iseg], as δ: per-pixel classes, and associative embeddings.

A pixel's embedding is pulled towards its instance's mean, and pushed away from the other instances' means.
"""

from typing import NamedTuple

from darknet_cli.graph.losses import InstanceLoss
from darknet_cli.kernels.detection.iou import ONE, ZERO
from darknet_cli.kernels.lang.lanes import f32, get, index_of, maximum, pixel_at
from darknet_cli.kernels.lang.launch import Each, Launch, compiled, launches
from darknet_cli.kernels.lang.memory import Tensor

EMBEDDING_STEP = f32(0.1 * 0.01)


class InstanceArgs(NamedTuple):
    x: Tensor
    classes: int
    labels: Tensor
    masks: Tensor
    delta: Tensor
    means: Tensor  # Each instance's mean embedding, then its area.


@compiled
def _instance_count(a: InstanceArgs, image: int) -> int:
    labels, count = a.labels.data + index_of(a.labels, image, 0, 0, 0), 0
    while count < a.labels.channels and labels[count] >= ZERO:
        count += 1
    return count


@compiled
def mean_embedding(a: InstanceArgs, index: int) -> None:
    pixel, ids = index // a.means.channels, a.means.channels - 1
    image, _, instance = pixel_at(a.means, pixel)
    field = index - pixel * a.means.channels
    if instance >= _instance_count(a, image):
        return
    total = area = ZERO
    for row in range(a.x.height):
        for column in range(a.x.width):
            if get(a.masks.data, index_of(a.masks, image, row, column, instance)) > ZERO:
                area += ONE
                total += a.x.data[index_of(a.x, image, row, column, a.classes + field)] if field < ids else ZERO
    a.means.data[index_of(a.means, image, 0, instance, field)] = total / maximum(ONE, area) if field < ids else area


@compiled
def instance_loss_grad(a: InstanceArgs, pixel: int) -> None:
    image, row, column = pixel_at(a.x, pixel)
    x, delta = a.x.data + index_of(a.x, image, row, column, 0), a.delta.data + index_of(a.delta, image, row, column, 0)
    count, ids = _instance_count(a, image), a.means.channels - 1
    for k in range(a.x.channels):
        delta[k] = -x[k] if k < a.classes else -EMBEDDING_STEP * x[k]
    for own in range(count):
        if get(a.masks.data, index_of(a.masks, image, row, column, own)) == ZERO:
            continue
        true_class = int(a.labels.data[index_of(a.labels, image, 0, 0, own)])
        if true_class < a.classes:
            delta[true_class] = ONE - x[true_class]
        for other in range(count):
            mean = a.means.data + index_of(a.means, image, 0, other, 0)
            step = EMBEDDING_STEP if other == own else -EMBEDDING_STEP
            for k in range(ids if mean[ids] > ZERO else 0):
                delta[a.classes + k] += -step if mean[k] < x[a.classes + k] else step


@launches.register
def _instance_loss(op: InstanceLoss, x: Tensor, labels: Tensor, masks: Tensor, *outputs: Tensor) -> list[Launch]:
    a = InstanceArgs(x, op.classes, labels, masks, *outputs)
    means = Each(mean_embedding, a, a.means.shape.size, x.height * x.width)
    return [means, Each(instance_loss_grad, a, x.shape.pixels, 4 * x.channels)]
