"""The C library's array of DETECTION."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from darknet_cli.api.bindings.net import DetectRequest, Net
from darknet_cli.errors import DarknetError
from darknet_cli.inference.boxes import best_classes, rows
from darknet_cli.inference.detections import Detections

Box = tuple[float, float, float, float]  # Centre x, centre y, width, height.
DetectionTuple = tuple[str, Any, Box]  # The name, and a probability or a percentage as text.


class BOX(NamedTuple):
    x: float
    y: float
    w: float
    h: float


class DetectionArray:
    """The boxes with a score above the threshold. NMS zeroes scores but keeps the length, which scripts loop over."""

    def __init__(self, net: Net, request: DetectRequest, width: int, height: int) -> None:
        self.net, self.request, self.scale = net, request, np.array([width, height] * 2, np.float32)
        self.kept = self._all = net.detect(request)

    def __len__(self) -> int:
        return len(self._first_rows)

    def __getitem__(self, index: int) -> "DETECTION":
        row = self._first_rows[index]
        return DETECTION(self, self._all.predictions[row], BOX(*(self._all.boxes[row] * self.scale).tolist()))

    def listed(self, names: Sequence[str], only_best: bool = False) -> list[DetectionTuple]:
        if hasattr(names, "classes"):
            raise DarknetError("pass a list of class names here, not load_meta's result")
        if len(self.kept) and self.kept.classes.max() >= len(names):
            raise DarknetError(f"there are {len(names)} class names, but the network has {self.net.classes} classes")
        detections = best_classes(self.kept) if only_best else self.kept
        each = zip(
            detections.classes.tolist(),
            detections.scores.tolist(),
            (detections.boxes * self.scale).tolist(),
            strict=True,
        )
        return [(names[class_id], score, tuple(box)) for class_id, score, box in each]

    def suppress_by_class(self, nms: float) -> None:
        self.kept = self.net.suppress(self.kept, nms)

    def suppress_by_objectness(self, nms: float) -> None:
        if self.net.is_recurrent:  # The best score stands in.
            best = best_classes(self.kept)
            ranked = Detections(best.boxes, 0 * best.classes, best.scores, best.predictions)
        else:
            ranked = self.objects
        self.objects = self.net.suppress(ranked, nms)
        self.kept = rows(self.kept, np.isin(self.kept.predictions, self.objects.predictions))

    @cached_property
    def objects(self) -> Detections:
        """Scored by objectness. The engine gives only its product with each class, so this takes a second pass."""
        if self.net.is_recurrent:
            raise DarknetError("a recurrent network cannot give objectness, as it would see the frame twice; use prob")
        return self.net.detect(self.request, by_objectness=True)

    @cached_property
    def _first_rows(self) -> list[int]:
        first: list[int] = np.unique(self._all.predictions, return_index=True)[1].tolist()
        return first


class DETECTION:
    """The fields for masks, uncertainty and tracking are there, but empty."""

    mask = uc = embeddings = None
    sort_class = points = embedding_size = track_id = 0
    sim = 0.0

    def __init__(self, boxes: DetectionArray, prediction: int, bbox: BOX) -> None:
        self._boxes, self._prediction, self.bbox, self.classes = boxes, prediction, bbox, boxes.net.classes

    @property
    def prob(self) -> list[float]:
        kept, scores = self._boxes.kept, np.zeros(self.classes)
        own = kept.predictions == self._prediction
        scores[kept.classes[own]] = kept.scores[own]
        listed: list[float] = scores.tolist()
        return listed

    @property
    def best_class_idx(self) -> int:
        scores = self.prob
        return scores.index(max(scores)) if any(scores) else -1

    @property
    def objectness(self) -> float:
        objects = self._boxes.objects
        return float(objects.scores[objects.predictions == self._prediction].sum())
