"""One image's detections as Darknet prints them and as it writes them to JSON, and as CSV."""

from collections.abc import Iterator, Sequence

import numpy as np

from darknet_cli.inference.boxes import classes_by_box, corners, rows
from darknet_cli.inference.detections import Detections
from darknet_cli.network.network import Network
from darknet_cli.tasks.columns import tabulate, to_text
from darknet_cli.tasks.csv_file import Row
from darknet_cli.tasks.json_array import json_string

CSV_HEADER = (
    "filename",
    "class_id",
    "name",
    "confidence",
    "left",
    "top",
    "right",
    "bottom",
    "image_width",
    "image_height",
)
_EXTENT = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})"
_MIN_JSON_SCORE = 0.005


def head_lines(network: Network) -> str:
    heads = network.architecture.heads
    return "".join(f" Detection layer: {head.index} - type = {head.type_number} \n" for head in heads)


def image_lines(detections: Detections, names: Sequence[str], size: tuple[int, int], extents: bool) -> str:
    """As `test` prints them: a line for each class of each box."""
    order = np.concatenate([np.zeros(0, np.intp), *classes_by_box(detections)])
    detections = rows(detections, order)
    pixels = np.hstack([corners(detections.boxes, *size)[:, :2], detections.boxes[:, 2:] * np.array(size, np.float32)])
    rounded = np.trunc(pixels + np.copysign(0.5, pixels, dtype=float))  # Halves go away from zero, as in C.
    endings = [_EXTENT.format(*box) for box in rounded.tolist()] if extents else [""] * len(detections)
    return "".join(f"{label}{ending}\n" for label, ending in zip(_labels(detections, names), endings, strict=True))


def frame_lines(detections: Detections, names: Sequence[str], size: tuple[int, int], extents: bool) -> str:
    """As `demo` prints them: a line for each box."""
    labels = _labels(detections, names)
    pixels = np.hstack(
        [corners(detections.boxes, *size)[:, :2].clip(0) // 1, detections.boxes[:, 2:] * np.array(size, np.float32)]
    )
    return "".join(
        " , ".join(labels[row] for row in box) + " " + (_EXTENT.format(*pixels[box[0]]) if extents else "") + "\n"
        for box in classes_by_box(detections)
    )


def _labels(detections: Detections, names: Sequence[str]) -> list[str]:
    percentages = (100 * detections.scores).tolist()
    ids = [""] * len(detections) if detections.track_ids is None else [f" #{n}" for n in detections.track_ids.tolist()]
    columns = zip(detections.classes.tolist(), ids, percentages, strict=True)
    return [f"{names[class_id]}{track_id}: {score:.0f}%" for class_id, track_id, score in columns]


def csv_rows(path: str, detections: Detections, names: Sequence[str], size: tuple[int, int]) -> Iterator[Row]:
    """Under `CSV_HEADER`, best first."""
    detections = rows(detections, np.argsort(-detections.scores, kind="stable"))
    boxes = corners(detections.boxes, *size).astype(float).round(2).tolist()
    for class_id, score, box in zip(detections.classes.tolist(), detections.scores.tolist(), boxes, strict=True):
        yield path, class_id, names[class_id], round(score, 6), *box, *size


class JsonRecords:
    def __init__(self, names: Sequence[str]) -> None:
        start = b'  {"class_id":%d, "name":%s, "relative_coordinates":{"center_x":'
        self._starts = np.array([start % (number, json_string(name)) for number, name in enumerate(names)])

    def record(self, frame_id: int, detections: Detections, path: str) -> bytes:
        return b'{\n "frame_id":%d, \n "filename":%s, \n' % (frame_id, json_string(path)) + self.objects(detections)

    def objects(self, detections: Detections) -> bytes:
        """A record's last field, and its end."""
        detections = rows(detections, detections.scores > _MIN_JSON_SCORE)
        x, y, width, height = detections.boxes.T
        columns = self._starts[detections.classes], x, b', "center_y":', y, b', "width":', width, b', "height":', height
        ids = () if detections.track_ids is None else (b', "track_id":', detections.track_ids.astype("S10"))
        objects = to_text(tabulate(len(detections), *columns, b'}, "confidence":', detections.scores, *ids, b"}, \n"))
        return b' "objects": [ \n%s\n ] \n}' % objects.removesuffix(b", \n")
