"""`segmenter` and `isegmenter`: a class, or an instance, for each pixel."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from darknet_cli.data.dense import InstanceSampler, SegmenterSampler
from darknet_cli.data.loader import Sampler
from darknet_cli.data.validate import target_reader
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, read_image, write_image
from darknet_cli.formats.targets import runs_of
from darknet_cli.formats.weights import Floats
from darknet_cli.inference.classifier import Scores
from darknet_cli.inference.pipeline import ImageResult
from darknet_cli.inference.preprocess import letterbox
from darknet_cli.inference.views import Size, letterboxed
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.cost import InstanceSegmentation
from darknet_cli.media.drawing import class_colour
from darknet_cli.network.network import Network
from darknet_cli.tasks.file_names import FileNames
from darknet_cli.tasks.other.prediction import print_answers, raw_predictor, refuse_overwriting, timing_line
from darknet_cli.tasks.other.training import read_architecture, run_training
from darknet_cli.tasks.samples import augmentation
from darknet_cli.training.task import TrainOptions


def train(data: DataFile, cfg: Path, options: TrainOptions, instances: bool = False) -> None:
    architecture = read_architecture(cfg)
    if instances and not isinstance(architecture.layers[-1], InstanceSegmentation):
        raise DarknetError("an instance segmenter ends with an [iseg] layer", architecture.path)
    (_, height, width, _), classes = architecture.shapes[-1], class_count(architecture)

    def sampler(images: list[str], seed: int) -> Sampler:
        kind = InstanceSampler if instances else SegmenterSampler
        return kind(images, (height, width, classes), augmentation(architecture.net), seed)

    read_labels = target_reader(lambda image: runs_of(image, read_image(image, 1).size, classes))
    run_training(data, architecture, options, read_labels, sampler)


def class_count(architecture: Architecture) -> int:
    head = architecture.layers[-1]
    return head.classes if isinstance(head, InstanceSegmentation) else architecture.shapes[-1].channels


class Masks:
    """A segmenter's output for an image of `size`."""

    def __init__(self, architecture: Architecture, output: Scores, size: Size) -> None:
        _, height, width, channels = architecture.shapes[-1]
        self._scores, self._embedding = np.split(output.reshape(channels, height, width), [class_count(architecture)])
        self._size, self._net_size = size, (architecture.net.width, architecture.net.height)
        self._strength = self._scores.max(axis=0).clip(0, 1)[..., None]

    def classes(self) -> ImageArray:
        """Each pixel in its likeliest class's colour, the brighter the likelier."""
        colours = np.array([class_colour(number) for number in range(len(self._scores))], np.float32)
        return self._fitted(colours[self._scores.argmax(axis=0)] * self._strength)

    def instances(self) -> ImageArray | None:
        """Pixels of one instance have near embeddings, and so get near colours."""
        if not len(self._embedding):
            return None
        shown = self._embedding.take(range(3), axis=0, mode="wrap").transpose(1, 2, 0)
        shown = (shown - shown.min(axis=(0, 1))) / (np.ptp(shown, axis=(0, 1)) + 1e-12)
        return self._fitted(255 * shown * self._strength)

    def coverage(self) -> Floats:
        """For each class, the share of the image where it is the likeliest, with a score above a half."""
        wins = (self._scores == self._scores.max(axis=0)) & (self._scores > 0.5)
        return np.array([self._inner(plane).mean() for plane in wins], np.float32)

    def _fitted(self, colours: Floats) -> ImageArray:
        return np.asarray(cv2.resize(self._inner(colours), self._size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)

    def _inner(self, values: Floats) -> ImageArray:
        """The image's own area of the letterbox."""
        place = letterbox(*self._size, *self._net_size)
        whole = cv2.resize(
            np.ascontiguousarray(values, np.uint8), self._net_size, interpolation=cv2.INTER_NEAREST_EXACT
        )
        return np.asarray(whole[place.top : place.top + place.height, place.left : place.left + place.width], np.uint8)


def test(network: Network, images: Sequence[str], out_dir: Path | None) -> None:
    folder, names = out_dir and prepare_folder(out_dir), FileNames()

    def describe(result: ImageResult[Scores]) -> str:
        name = folder / names.take(Path(result.path).stem) if folder else "predictions"
        refuse_overwriting(result.path, Path(f"{name}.png"))
        masks = Masks(network.architecture, result.output, result.size)
        write_image(f"{name}.png", masks.classes())
        if (instances := masks.instances()) is not None:
            write_image(f"{name}_instances.png", instances)
        return f"Predicted: {result.output[0]:f}\n{timing_line(result)}"

    print_answers(raw_predictor(network, letterboxed), images, describe)
