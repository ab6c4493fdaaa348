"""Designing a network for a data set: its width and depth, input size, heads, anchors and training window."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.cfg import format_cfg
from darknet_cli.formats.labels import boxes_of
from darknet_cli.integers import ceil_div
from darknet_cli.tasks.project import networks
from darknet_cli.tasks.project.networks import Stages
from darknet_cli.training import recipe

_STEP = 32  # Inputs are multiples of the coarsest stride.
_MAX_PIXELS = 2560 * 2560
_MEASURED_IMAGES = 2000
_MIN_OBJECT = 12  # Pixels. Images are enlarged only for objects that are smaller than this.
_MIN_PRETRAINED_SIDE = 128
_ZOOM_RANGE = 1.25, 1.5


class Scale(NamedTuple):
    """One member of the family. The next costs about three times as much for an iteration."""

    name: str
    widths: tuple[int, ...]  # The filters at strides 2, 4, 8, 16 and 32.
    depths: tuple[int, ...]  # The further 3×3 layers at each.
    min_side: int  # Of the input, as the root of its area.
    object_side: int  # The pixels that small objects should span.
    batch: int
    frozen_stride: int  # A pretrained backbone stays as it is up to here.
    mixup: bool = False  # Against memorising. It only slows a small network down (Ge and others, 2021).


DETECTORS = (
    Scale("nano", (16, 32, 64, 128, 128), (0, 0, 2, 2, 2), 192, 24, 8, 16),
    Scale("small", (16, 48, 96, 128, 192), (0, 1, 2, 4, 2), 256, 32, 8, 8),
    Scale("medium", (32, 64, 128, 192, 256), (0, 2, 4, 4, 2), 320, 32, 12, 4, mixup=True),
    Scale("large", (32, 64, 128, 256, 512), (0, 2, 4, 6, 4), 416, 40, 16, 0, mixup=True),
)
CLASSIFIERS = (
    Scale("nano", (32, 64, 96, 192), (0, 0, 2, 0), 64, 0, 64, 16),
    Scale("small", (32, 96, 128, 256), (0, 2, 2, 2), 96, 0, 64, 8),
    Scale("medium", (64, 128, 256, 384), (2, 2, 4, 2), 128, 0, 64, 4),
    Scale("large", (64, 128, 256, 512), (2, 4, 6, 4), 224, 0, 64, 0),
)


class Overrides(NamedTuple):
    """The user's flags."""

    width: int | None = None
    height: int | None = None
    batch: int | None = None


def box_sizes(images: Sequence[str]) -> NDArray[np.float64]:
    """The width and height of the objects in a sample of the images, as fractions, from the smallest to the largest."""
    for step in ceil_div(len(images), _MEASURED_IMAGES), 1:
        sizes = np.concatenate([boxes_of(image)[:, 3:] for image in images[::step]]).astype(np.float64)
        if len(sizes := sizes[sizes.min(axis=1) > 0]):
            break
    ordered: NDArray[np.float64] = sizes[sizes.prod(axis=1).argsort(kind="stable")]
    return ordered


def detector_cfg(
    scale: Scale,
    classes: int,
    sizes: NDArray[np.float64],
    image_size: tuple[int, int],
    overrides: Overrides,
    pretrained: Stages | None,
) -> str:
    """The input is as large as the small objects need. Training sees only windows of it, whatever its size."""
    small, large = np.percentile(np.sqrt(sizes.prod(axis=1)), (10, 90))
    native = math.sqrt(math.prod(image_size))
    side = min(max(scale.min_side, scale.object_side / small), max(native, min(2 * native, _MIN_OBJECT / small)))
    width, height = _input_size(min(side, math.sqrt(_MAX_PIXELS)), image_size, overrides)
    small, large = (each * math.sqrt(width * height) for each in (small, large))
    strides = [stride for stride, needed in ((4, small < 12), (8, small < 48), (16, True), (32, large > 64)) if needed]
    stages = pretrained or networks.residual_stages(scale.widths, scale.depths)
    if not stages.outputs:
        raise DarknetError("this classifier has no map at a stride of 4 to 32, so it cannot be a detector's backbone")
    strides = [stride for stride in strides if stride in stages.outputs] or [max(stages.outputs)]
    stages = stages.up_to(max(strides)).frozen_up_to(scale.frozen_stride)
    parts = np.array_split(np.repeat(sizes, len(strides), axis=0) * (width, height), len(strides))
    anchors = {
        stride: np.median(part, axis=0).round().clip(1).astype(int).tolist()
        for stride, part in zip(strides, parts, strict=True)
    }
    window = _multiple(max(scale.min_side * 2 / 3, 3 * large))
    crop = {"crop_width": min(window, width), "crop_height": min(window, height)}
    # Small windows come in larger batches, over which an update's fixed cost is spread.
    batch = scale.batch * (2 if math.prod(crop.values()) < 0.6 * scale.min_side**2 else 1)
    net = (
        _input_keys(width, height, stages, overrides.batch or batch) | recipe.detector_keys(recipe.SCRATCH_RATE) | crop
    )
    net |= {"mixup": 1} if scale.mixup else {}
    # Objects that hardly vary in size, as under a microscope, need little zoom.
    zoom = round(float(np.clip(math.sqrt(large / small), *_ZOOM_RANGE)), 2)
    neck, keys = dict(zip((2, 4, 8, 16, 32), scale.widths, strict=True)), recipe.YOLO_KEYS | {"resize": zoom}
    return format_cfg([("net", net), *networks.fpn_detector(stages, neck, anchors, classes, keys)])


def classifier_cfg(
    scale: Scale,
    classes: int,
    image_size: tuple[int, int],
    overrides: Overrides,
    pretrained: Stages | None,
) -> str:
    """A pretrained network expects objects of some size, so only for it are small images enlarged."""
    side = min(scale.min_side, max(_STEP, min(image_size) // 8 * 8))
    if pretrained:
        side = min(pretrained.side, max(scale.min_side, _MIN_PRETRAINED_SIDE))
    width, height = overrides.width or overrides.height or side, overrides.height or overrides.width or side
    stages = pretrained or networks.pooled_stages(scale.widths, scale.depths, min(width, height))
    batch = overrides.batch or scale.batch // (2 if pretrained else 1)
    net = _input_keys(width, height, stages, batch) | recipe.classifier_keys(max(width, height))
    return format_cfg([("net", net), *networks.classifier(stages.frozen_up_to(scale.frozen_stride), classes)])


def _input_keys(width: int, height: int, stages: Stages, batch: int) -> recipe.Keys:
    return {"width": width, "height": height, "channels": stages.input_channels, "batch": batch, "subdivisions": 1}


def _input_size(side: float, image_size: tuple[int, int], overrides: Overrides) -> tuple[int, int]:
    """The images' shape, at this side or at the user's width or height."""
    width, height = image_size
    zoom = (overrides.width or 0) / width or (overrides.height or 0) / height or side / math.sqrt(width * height)
    return overrides.width or _multiple(zoom * width), overrides.height or _multiple(zoom * height)


def _multiple(length: float) -> int:
    return max(2, round(length / _STEP)) * _STEP
