"""`compare`: pairwise ranking. The network sees two images' channels, and gives two outputs for each class."""

from collections.abc import Sequence
from functools import cmp_to_key, partial
from pathlib import Path
from random import Random

import numpy as np

from darknet_cli.data.cache import LruCache
from darknet_cli.data.loader import Sampler
from darknet_cli.data.pairs import PairSampler
from darknet_cli.data.validate import target_reader
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.targets import scores_of
from darknet_cli.formats.weights import Floats
from darknet_cli.inference.forward import Forward
from darknet_cli.inference.reading import Skipped, decode_ahead
from darknet_cli.inference.views import stretched
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.progress import progress
from darknet_cli.tasks.other.prediction import valid_images
from darknet_cli.tasks.other.training import read_architecture, run_training
from darknet_cli.tasks.other.whole_images import resized_images
from darknet_cli.tasks.samples import augmentation, image_channels
from darknet_cli.training.task import TrainOptions

_OPPONENTS = 16  # Validation compares each image with so many of those before it, so that its time is linear.


def _class_count(architecture: Architecture) -> int:
    if image_channels(architecture.net) not in (2, 6, 8):
        raise architecture.net.error("the input is two images, so channels= must be 6, or 2 for grey", "channels")
    output = architecture.shapes[-1]
    if output.size != output.channels or output.size % 2:
        raise DarknetError("the output must be a vector with two values for each class", architecture.path)
    return output.size // 2


def _resized(architecture: Architecture, images: Sequence[str]) -> LruCache[ImageArray]:
    net = architecture.net
    return resized_images(images, stretched, net.width, net.height, net.channels // 2)


def train(data: DataFile, cfg: Path, options: TrainOptions) -> None:
    architecture = read_architecture(cfg)
    read = partial(scores_of, classes=_class_count(architecture))

    def sampler(images: list[str], seed: int) -> Sampler:
        scores = np.stack(list(map(read, images)))
        if (scores == scores[0]).all():
            raise DarknetError("all images have the same scores, so there is no order to learn", data.file("train"))
        return PairSampler(_resized(architecture, images), scores, augmentation(architecture.net), seed)

    run_training(data, architecture, options, target_reader(read), sampler)


class _Comparer:
    def __init__(self, network: Network, paths: Sequence[str]) -> None:
        self.classes, self.threads = _class_count(network.architecture), network.store.backend.threads
        self._images, self._forward = _resized(network.architecture, paths), Forward(network, batch=2)

    def lead(self, first: int, second: int) -> Floats:
        """For each class, above 0 if the first image ranks higher. Both orders are run, so that they always agree."""
        pair = self._images[first], self._images[second]
        outputs = self._forward.floats(np.stack([np.dstack(pair), np.dstack(pair[::-1])]) / np.float32(255))
        given, swapped = outputs.reshape(2, -1, 2)
        lead: Floats = (given[:, 0] - given[:, 1]) - (swapped[:, 0] - swapped[:, 1])
        return lead

    def load(self, index: int) -> int:
        """Fails if the image cannot be read."""
        _ = self._images[index]
        return index


def valid(network: Network, data: DataFile) -> None:
    paths = valid_images(data)
    Random(0).shuffle(paths)  # Neighbours in a folder are often alike.
    comparer, labelled, right, total = _Comparer(network, paths), list[tuple[int, Floats]](), 0, 0

    def decode(index: int) -> tuple[int, Floats]:
        return comparer.load(index), scores_of(paths[index], comparer.classes)

    with Skipped() as skipped:
        for index, scores in decode_ahead(decode, progress(range(len(paths))), skipped.add, comparer.threads):
            for other, others_scores in labelled[-_OPPONENTS:]:
                if (order := np.sign(scores - others_scores)).any():
                    right += int((order * comparer.lead(index, other) > 0).sum())
                    total += int(np.count_nonzero(order))
            labelled.append((index, scores))
        if not total:
            raise DarknetError("no two of these images have different scores", data.file("valid"))
        print(f"{len(labelled)} images, {total} comparisons: accuracy = {right / total:f}")


def sort(network: Network, paths: Sequence[str], class_id: int) -> None:
    """Print the paths, highest first."""
    comparer = _Comparer(network, paths)
    if class_id >= comparer.classes:
        raise DarknetError(f"-class must be in 0 to {comparer.classes - 1}", network.architecture.path)

    def order(first: int, second: int) -> int:
        return -int(np.sign(comparer.lead(first, second)[class_id]))

    with Skipped() as skipped:
        readable = decode_ahead(comparer.load, range(len(paths)), skipped.add, comparer.threads)
        for index in sorted(readable, key=cmp_to_key(order)):
            print(paths[index])
