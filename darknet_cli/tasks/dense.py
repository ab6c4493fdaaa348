"""Regressors, segmenters and instance segmenters: networks that give numbers for an image, or for each pixel."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from darknet_cli.data.dense import InstanceSampler, RegressorSampler, SegmenterSampler
from darknet_cli.data.loader import Sampler
from darknet_cli.data.settings import Augmentation
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, write_image
from darknet_cli.formats.weights import Floats
from darknet_cli.inference.classifier import ClassificationPredictor
from darknet_cli.inference.pipeline import predict_files
from darknet_cli.inference.preprocess import letterbox
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import letterboxed
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.cost import InstanceSegmentation
from darknet_cli.media.drawing import class_colour
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.tasks import check
from darknet_cli.tasks.file_names import FileNames
from darknet_cli.tasks.image_paths import ImagePaths
from darknet_cli.tasks.samples import augmentation, batch_loader, image_channels
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.console import report_classifier
from darknet_cli.training.loop import open_trainer
from darknet_cli.training.task import TrainOptions, TrainTask

MakeSampler = Callable[[Augmentation, int], Sampler]
CheckData = Callable[[DataFile, Architecture, int | None, bool], MakeSampler]
"""Checks a data set with so many threads, leaving out its bad files if so told."""


def regression(data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool) -> MakeSampler:
    outputs = architecture.shapes[-1].size
    return partial(RegressorSampler, check.checked_regressor_images(data, outputs, threads, skip_bad), outputs)


def segmentation(data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool) -> MakeSampler:
    output = architecture.shapes[-1]
    return partial(
        SegmenterSampler, check.checked_segmenter_images(data, output.channels, threads, skip_bad), output[1:]
    )


def instance_segmentation(
    data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool
) -> MakeSampler:
    head, output = architecture.layers[-1], architecture.shapes[-1]
    if not isinstance(head, InstanceSegmentation):
        raise DarknetError("an instance segmenter ends with an [iseg] layer", architecture.path)
    images = check.checked_segmenter_images(data, head.classes, threads, skip_bad)
    return partial(InstanceSampler, images, (output.height, output.width, head.classes))


def train(check_data: CheckData, data: DataFile, cfg: Path, options: TrainOptions) -> None:
    architecture = Architecture.read(cfg)
    net, threads = architecture.net, options.device.threads
    with open_trainer(architecture, options, Checkpoints.named_in(data, cfg), may_be_endless=True) as trainer:
        settings = augmentation(net)
        sampler = ranks().run_on_root(lambda: check_data(data, architecture, threads, options.skip_bad))(
            settings, trainer.seed
        )
        trainer.run(
            TrainTask(batch_loader(sampler, threads), partial(report_classifier, len(sampler), with_hours=False))
        )


class MaskWriter:
    """Paints each pixel in its likeliest class's colour, the brighter the likelier, over the image's own area."""

    def __init__(self, architecture: Architecture, folder: Path | None) -> None:
        head = architecture.layers[-1]
        self._net, self._folder, self._names = architecture.net, folder and prepare_folder(folder), FileNames()
        self._classes = head.classes if isinstance(head, InstanceSegmentation) else architecture.shapes[-1].channels
        self._colours = np.array([class_colour(number) for number in range(self._classes)], np.float32)

    def write(self, path: str, image: ImageArray, output: Floats) -> None:
        name = self._folder / self._names.take(Path(path).stem) if self._folder else "predictions"
        scores, embedding = output[: self._classes], output[self._classes :]
        strength = scores.max(axis=0).clip(0, 1)[..., None]
        write_image(f"{name}.png", self._fitted(self._colours[scores.argmax(axis=0)] * strength, image))
        if len(embedding):
            # Pixels of one instance have near embeddings, and so get near colours.
            shown = embedding.take(range(3), axis=0, mode="wrap").transpose(1, 2, 0)
            shown = (shown - shown.min(axis=(0, 1))) / (np.ptp(shown, axis=(0, 1)) + 1e-12)
            write_image(f"{name}_instances.png", self._fitted(255 * shown * strength, image))

    def _fitted(self, colours: Floats, image: ImageArray) -> ImageArray:
        size, net_size = (image.shape[1], image.shape[0]), (self._net.width, self._net.height)
        place = letterbox(*size, *net_size)
        whole = cv2.resize(np.ascontiguousarray(colours, np.uint8), net_size, interpolation=cv2.INTER_NEAREST_EXACT)
        inner = whole[place.top : place.top + place.height, place.left : place.left + place.width]
        return np.asarray(cv2.resize(inner, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def test(network: Network, images: Sequence[str], masks: MaskWriter | None = None) -> None:
    """Print a regressor's outputs or, with `masks`, save a segmenter's."""
    image_channels(network.architecture.net)
    predictor, inputs = ClassificationPredictor(network, letterboxed, raw=True), ImagePaths(images)
    _, height, width, channels = network.architecture.shapes[-1]
    with Skipped() as skipped:
        for paths in inputs:
            for result in predict_files(predictor, paths, skipped, show_progress=False):
                if masks:
                    masks.write(result.path, result.image, result.output.reshape(channels, height, width))
                numbers = " ".join(f"{number:f}" for number in result.output[: 1 if masks else None])
                inputs.answer(f"Predicted: {numbers}\n{result.path}: Predicted in {result.seconds:f} seconds.\n")
