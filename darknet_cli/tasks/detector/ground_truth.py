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
from darknet_cli.progress import note
from darknet_cli.tasks.project.refresh import refresh_labels


def labelled_images(data: DataFile, key: str) -> list[str]:
    """A list's images. Missing label files lower every figure, so they are never passed over in silence."""
    refresh_labels(data)
    paths = data.images(key)
    unlabelled = [path for path in paths if not exists(label_path(path))]  # noqa: PTH110
    if len(unlabelled) == len(paths):
        raise DarknetError(f"no image has a label file; the first would be {label_path(paths[0])}", data.file(key))
    if unlabelled and data.first_time(f"missing labels of {key}"):
        note(
            f"warning: {len(unlabelled):,} of the {len(paths):,} images have no label file, such as {unlabelled[0]}. "
            "They count as showing no object, so whatever is found in them lowers the score"
        )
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
