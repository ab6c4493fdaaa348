"""Training on whole images, resized as they are for inference."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from darknet_cli.data import pixels
from darknet_cli.data.cache import LruCache
from darknet_cli.data.dense import CropSampler, WholeImageSampler
from darknet_cli.data.loader import Sampler
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.formats.weights import Floats
from darknet_cli.graph.values import Shape
from darknet_cli.inference.views import Views
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.net import NetOptions
from darknet_cli.tasks.samples import augmentation

_GREY = 128


def resized_images(images: Sequence[str], views: Views, width: int, height: int, channels: int) -> LruCache[ImageArray]:
    """Each image as the network gets it in this view, by Darknet's bilinear resize with aligned corners."""

    def load(index: int) -> ImageArray:
        image = read_image(images[index], channels, (2 * width, 2 * height))
        rows, columns, _ = image.shape
        place = views((columns, rows), (width, height))[0].geometry
        across, down = (columns - 1) / max(place.width - 1, 1), (rows - 1) / max(place.height - 1, 1)
        inner = pixels.warp(image, (across, 0, (1 - across) / 2, 0, down, (1 - down) / 2), *place[:2], None)
        canvas = np.full((height, width, channels), _GREY, np.uint8)
        canvas[place.top : place.top + place.height, place.left : place.left + place.width] = inner
        return canvas

    return LruCache(load, lambda image: image.nbytes)


def asks_for_crops(net: NetOptions) -> bool:
    """Whether the cfg itself scales, turns or stretches images. Darknet's default of `max_crop` does not count."""
    longest = net.max_crop if net.given("max_crop") or net.given("max_ratio") else net.min_crop
    return not net.min_crop == longest == net.width or net.angle != 0 or net.aspect != 1


def asks_for_flips(net: NetOptions) -> bool:
    return net.flip and net.given("flip")


def vector_sampler(
    architecture: Architecture, images: Sequence[str], targets: Sequence[Floats], views: Views, flip: bool, seed: int
) -> Sampler:
    """For one vector of targets for each image, in Darknet's order. Images stay whole unless the cfg asks for crops."""
    net = architecture.net
    settings, table = replace(augmentation(net), flip=flip), channels_last(np.stack(targets), architecture.shapes[-1])
    if asks_for_crops(net):
        return CropSampler(images, table, settings, seed)
    return WholeImageSampler(resized_images(images, views, net.width, net.height, net.channels), table, settings, seed)


def channels_last(vectors: Floats, shape: Shape) -> Floats:
    return vectors.reshape(-1, shape.channels, shape.height, shape.width).transpose(0, 2, 3, 1)
