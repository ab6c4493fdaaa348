"""What a `Detector` gives."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.inference.detections import Detections

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels. As in Darknet, it may reach past the image's edge."""


class Detection(NamedTuple):
    class_id: int
    name: str
    score: float
    box: Box


class TrackedObject(NamedTuple):
    class_id: int
    name: str
    score: float
    box: Box
    track_id: int


Item = TypeVar("Item", Detection, TrackedObject)


class Results(list[Item], Generic[Item]):
    """A list of one image's objects, best first, that gives them as arrays too."""

    error: DarknetError | None = None  # Why the image was skipped, if it was.

    @property
    def boxes(self) -> NDArray[np.float32]:
        return np.array([each.box for each in self], np.float32).reshape(-1, 4)

    @property
    def scores(self) -> NDArray[np.float32]:
        return np.array([each.score for each in self], np.float32)

    @property
    def class_ids(self) -> NDArray[np.int64]:
        return np.array([each.class_id for each in self], np.int64)

    def arrays(self) -> dict[str, Any]:
        """Under supervision's names: `supervision.Detections(**results.arrays())`."""
        names = {"class_name": np.array([each.name for each in self], str)}
        return {"xyxy": self.boxes, "confidence": self.scores, "class_id": self.class_ids, "data": names}


class TrackedResults(Results[TrackedObject]):
    @property
    def track_ids(self) -> NDArray[np.int64]:
        return np.array([each.track_id for each in self], np.int64)

    def arrays(self) -> dict[str, Any]:
        return super().arrays() | {"tracker_id": self.track_ids}


class TrackedFrame(NamedTuple):
    number: int  # In the source, from 1.
    time: float  # In seconds, from the first frame.
    image: NDArray[np.uint8]  # BGR.
    objects: TrackedResults


def detection_results(detections: Detections, names: Sequence[str], shape: tuple[int, ...]) -> Results[Detection]:
    return Results(sorted(_listed(detections, names, shape), key=lambda each: -each.score))


def tracked_results(tracks: Detections, names: Sequence[str], shape: tuple[int, ...]) -> TrackedResults:
    assert tracks.track_ids is not None
    listed = zip(_listed(tracks, names, shape), tracks.track_ids.tolist(), strict=True)
    return TrackedResults(
        sorted((TrackedObject(*each, number) for each, number in listed), key=lambda each: -each.score)
    )


def _listed(detections: Detections, names: Sequence[str], shape: tuple[int, ...]) -> list[Detection]:
    """In plain Python: for an image's few boxes, NumPy's calls would cost more than they save."""
    height, width = shape[:2]
    listed = []
    for class_id, score, (x, y, w, h) in zip(
        detections.classes.tolist(), detections.scores.tolist(), detections.boxes.tolist(), strict=True
    ):
        box = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
        listed.append(Detection(class_id, names[class_id], score, box))
    return listed
