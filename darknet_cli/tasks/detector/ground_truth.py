"""Ground-truth boxes, and detections beside them."""

from collections.abc import Iterator, Sequence
from os.path import exists

from darknet_cli.data.validate import missing_labels
from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.nearby import NearbyAnnotations
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import boxes_of, label_path
from darknet_cli.formats.problems import Kind
from darknet_cli.inference.boxes import Boxes
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.detector import DetectionPredictor
from darknet_cli.inference.pipeline import ImageResult, predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.ranks import ranks
from darknet_cli.tasks.project.refresh import refresh_labels


def labelled_images(data: DataFile, key: str) -> list[str]:
    """A list's images, of which some must have a label file. Every rank calls it."""
    ranks().run_on_root(lambda: refresh_labels(data))
    paths = data.images(key)
    if not any(exists(label_path(path)) for path in paths):  # noqa: PTH110
        raise DarknetError(f"no image has a label file; the first would be {label_path(paths[0])}", data.file(key))
    return paths


def true_boxes(image: str, classes: int | None) -> Boxes:
    """Rows of class, cx, cy, w, h, without YOLO9000's labels that have a class but no box."""
    labels = boxes_of(image, classes)
    placed: Boxes = labels[labels[:, 1:3].any(axis=1)]
    return placed


def detect_with_truth(
    predictor: DetectionPredictor, paths: Sequence[str], skipped: Skipped, classes: int | None
) -> Iterator[tuple[ImageResult[Detections], Boxes]]:
    nearby = NearbyAnnotations(quick=True)
    for result in predict_files(predictor, paths, skipped):
        try:
            is_missing = not exists(label_path(result.path))  # noqa: PTH110
            if is_missing and (problem := missing_labels(result.path, nearby)).kind is Kind.UNCONVERTED:
                raise problem
            truth = true_boxes(result.path, classes)
        except DarknetError as error:
            skipped.add(error)
        else:
            yield result, truth
