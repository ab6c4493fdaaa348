"""Detections beside the boxes that should have been found."""

from collections.abc import Iterator, Sequence
from os.path import exists

from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import boxes_of, label_path
from darknet_cli.inference.batching import Skipped
from darknet_cli.inference.boxes import Boxes
from darknet_cli.inference.predictor import ImageResult, Predictor


def labelled_images(data: DataFile, key: str) -> list[str]:
    """A list's images. Without any label file, every figure would be a quiet zero."""
    paths = data.images(key)
    if not any(map(exists, map(label_path, paths))):
        raise DarknetError(f"no image has a label file; the first would be {label_path(paths[0])}", data.file(key))
    return paths


def true_boxes(image: str, classes: int | None) -> Boxes:
    """Rows of class, cx, cy, w, h, without YOLO9000's labels that have a class but no place."""
    labels = boxes_of(image, classes)
    placed: Boxes = labels[labels[:, 1:3].any(axis=1)]
    return placed


def find_with_truth(
    seeker: Predictor, paths: Sequence[str], skipped: Skipped, classes: int | None
) -> Iterator[tuple[ImageResult, Boxes]]:
    for found in seeker.find_in_files(paths, skipped):
        try:
            truth = true_boxes(found.path, classes)
        except DarknetError as error:
            skipped.add(error)
        else:
            yield found, truth
