"""Ground-truth boxes, and detections beside them."""

from collections.abc import Iterator, Sequence
from os.path import exists

from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import boxes_of, label_path
from darknet_cli.inference.boxes import Boxes
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.detector import DetectionPredictor
from darknet_cli.inference.pipeline import ImageResult, predict_files
from darknet_cli.inference.reading import Skipped


def labelled_images(data: DataFile, key: str) -> list[str]:
    """A list's images. Without any label file, every figure would be a quiet zero."""
    paths = data.images(key)
    if not any(map(exists, map(label_path, paths))):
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
    for result in predict_files(predictor, paths, skipped):
        try:
            truth = true_boxes(result.path, classes)
        except DarknetError as error:
            skipped.add(error)
        else:
            yield result, truth
