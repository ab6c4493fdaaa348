"""What differs between a detector's project and a classifier's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from darknet_cli import defaults
from darknet_cli.data.classes import ClassFinder, ClassifiedImages
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.inference.reading import Skipped
from darknet_cli.integers import ceil_div
from darknet_cli.layers.architecture import Architecture
from darknet_cli.metrics.map import MapOptions
from darknet_cli.network.network import Network
from darknet_cli.tasks import check
from darknet_cli.tasks.classifier import evaluate as classifier_scores
from darknet_cli.tasks.classifier.train import classifier_task
from darknet_cli.tasks.detector import evaluate as detector_scores
from darknet_cli.tasks.detector.train import detector_task
from darknet_cli.tasks.project import class_folders, design
from darknet_cli.tasks.project.dataset import DataOptions, ProjectData, write_project_data
from darknet_cli.tasks.project.design import Overrides, Scale
from darknet_cli.tasks.project.networks import Stages
from darknet_cli.tasks.project.sources import read_labelled_folder
from darknet_cli.tasks.ranking import TRAINING_LIST
from darknet_cli.training.task import Score, TrainTask

Images = TypeVar("Images", list[str], ClassifiedImages)
Designer = Callable[[Scale, Overrides, Stages | None], str]


class Kind(ABC, Generic[Images]):
    command: ClassVar[str]
    predict: ClassVar[str]  # The verb that runs a model on an image.
    score_name: ClassVar[str]
    scales: ClassVar[tuple[Scale, ...]]

    @abstractmethod
    def source_images(self, source: Path, options: DataOptions) -> list[str]: ...

    @abstractmethod
    def write_data(self, source: Path, out: Path, options: DataOptions) -> ProjectData: ...

    @abstractmethod
    def designer(self, made: ProjectData) -> Designer: ...

    @abstractmethod
    def usable_images(self, made: ProjectData) -> Images:
        """The training images that have passed the check."""

    @abstractmethod
    def sample(self, images: Images, count: int) -> Images:
        """About so many, evenly spread."""

    @abstractmethod
    def read(self, images: Images, index: int, at_least: tuple[int, int]) -> ImageArray: ...

    @abstractmethod
    def checked_images(
        self, data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool
    ) -> Images: ...

    @abstractmethod
    def valid_count(self, data: DataFile) -> int: ...

    @abstractmethod
    def task(
        self, data: DataFile, architecture: Architecture, images: Images, seed: int, threads: int | None, show: bool
    ) -> TrainTask: ...

    @abstractmethod
    def score(self, network: Network, data: DataFile, report: Path | None, title: str) -> tuple[Score, str]:
        """The validation score and a line that sums it up. With a folder, the `report` is written there."""


class DetectorKind(Kind[list[str]]):
    command, predict, score_name, scales = "detector", "test", "AP", design.DETECTORS

    def source_images(self, source: Path, options: DataOptions) -> list[str]:
        return list(map(str, read_labelled_folder(source, prefer=[options.labels] if options.labels else []).images))

    def write_data(self, source: Path, out: Path, options: DataOptions) -> ProjectData:
        return write_project_data(source, out, options)

    def designer(self, made: ProjectData) -> Designer:
        sizes = design.box_sizes(made.train.usable)
        return lambda scale, *rest: design.detector_cfg(scale, len(made.names), sizes, made.image_size, *rest)

    def usable_images(self, made: ProjectData) -> list[str]:
        return made.train.usable

    def sample(self, images: list[str], count: int) -> list[str]:
        return images[:: ceil_div(len(images), count)]

    def read(self, images: list[str], index: int, at_least: tuple[int, int]) -> ImageArray:
        return read_image(images[index], 3, at_least)

    def checked_images(
        self, data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool
    ) -> list[str]:
        return check.checked_detector_images(data, architecture, threads, skip_bad, True)

    def valid_count(self, data: DataFile) -> int:
        return len(data.images("valid"))

    def task(
        self, data: DataFile, architecture: Architecture, images: list[str], seed: int, threads: int | None, show: bool
    ) -> TrainTask:
        return detector_task(data, architecture, images, seed, threads, show)

    def score(self, network: Network, data: DataFile, report: Path | None, title: str) -> tuple[Score, str]:
        """COCO's AP picks the best weights, as mAP at 0.5 soon stops telling good boxes from fair ones."""
        scores = detector_scores.score_valid_list(network, data, MapOptions(), report, title)
        ap = scores.coco["AP"] or 0.0
        line = f"COCO AP {ap:.1%}, mAP@0.50 {scores.mean:.1%}" + f". {TRAINING_LIST}" * scores.is_of_training_list
        return Score(ap, detector_scores.HEADING + scores.report()), line


class ClassifierKind(Kind[ClassifiedImages]):
    command, predict, score_name, scales = "classifier", "predict", "top 1", design.CLASSIFIERS

    def source_images(self, source: Path, options: DataOptions) -> list[str]:
        return class_folders.source_images(source)

    def write_data(self, source: Path, out: Path, options: DataOptions) -> ProjectData:
        return class_folders.write_classifier_data(source, out, options)

    def designer(self, made: ProjectData) -> Designer:
        return lambda scale, *rest: design.classifier_cfg(scale, len(made.names), made.image_size, *rest)

    def usable_images(self, made: ProjectData) -> ClassifiedImages:
        if not (paths := made.train.usable):  # CIFAR's batches.
            return ClassifiedImages.read(DataFile.read(made.data), "train")
        return ClassifiedImages.of(made.names, paths, map(ClassFinder(made.names), paths))

    def sample(self, images: ClassifiedImages, count: int) -> ClassifiedImages:
        chosen = slice(count) if images.records else slice(None, None, ceil_div(len(images), count))
        return replace(images, paths=images.paths[chosen], classes=images.classes[chosen])

    def read(self, images: ClassifiedImages, index: int, at_least: tuple[int, int]) -> ImageArray:
        return images.image(index, 3, at_least)

    def checked_images(
        self, data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool
    ) -> ClassifiedImages:
        return check.checked_classifier_images(data, architecture, threads, skip_bad, True)

    def valid_count(self, data: DataFile) -> int:
        return len(ClassifiedImages.read(data, "valid", labelled=False))

    def task(
        self,
        data: DataFile,
        architecture: Architecture,
        images: ClassifiedImages,
        seed: int,
        threads: int | None,
        show: bool,
    ) -> TrainTask:
        return classifier_task(architecture, images, seed, threads, show)

    def score(self, network: Network, data: DataFile, report: Path | None, title: str) -> tuple[Score, str]:
        accuracy = classifier_scores.evaluate(
            network, data, data.integer("top", defaults.TOP), Skipped(), None, report, title
        )
        line = f"top 1 {accuracy.top1:.1%}" + f". {TRAINING_LIST}" * accuracy.is_of_training_list
        return Score(accuracy.top1, accuracy.line()), line


KINDS: dict[str, Kind[Any]] = {"detector": DetectorKind(), "classifier": ClassifierKind()}
