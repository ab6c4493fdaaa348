"""COCO AP (Lin and others, 2014) for any data set. The figures equal pycocotools', but it matches image by image."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darknet_cli.inference.boxes import Boxes, corners, intersections
from darknet_cli.metrics.by_class import RecordsByClass
from darknet_cli.metrics.curves import Floats, precision_at
from darknet_cli.metrics.eval_image import EvalImage

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MAX_DETECTIONS = 100  # Of one class in one image.
AREA_LIMITS = 32**2, 96**2
# Each figure's area range (all, small, medium, large) and IoU thresholds.
FIGURES: dict[str, tuple[int, int | slice]] = {
    "AP": np.s_[0, :],
    "AP50": np.s_[0, 0],
    "AP75": np.s_[0, 5],
    "AP small": np.s_[1, :],
    "AP medium": np.s_[2, :],
    "AP large": np.s_[3, :],
}

FALSE_POSITIVE, TRUE_POSITIVE, IGNORED = map(np.int8, range(3))
Verdicts = NDArray[np.int8]  # (detections, area ranges, IoU thresholds)

# The ranges that hold each of `_sizes`. They include their ends, so a box of exactly 32² is both small and medium.
_IN_RANGE = np.array([[1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 1, 0], [1, 0, 1, 1], [1, 0, 0, 1]], bool)
_UNMATCHED: Verdicts = np.where(_IN_RANGE, FALSE_POSITIVE, IGNORED)[..., None].repeat(len(IOU_THRESHOLDS), axis=2)
# Most detections overlap nothing, and share the row of verdicts for their size.
_RECORD = np.dtype([("score", np.float32), ("row", np.int32)])


@dataclass(frozen=True)
class CocoScores:
    figures: dict[str, float | None]  # None where there is no object to score.

    def report(self) -> str:
        parts = [f"{name} = {'n/a' if ap is None else f'{100 * ap:.2f} %'}" for name, ap in self.figures.items()]
        return f"\n COCO {', '.join(parts[:3])} \n COCO {', '.join(parts[3:])} \n"


class CocoAccumulator:
    """An object's size is its box's area in pixels. `difficult` objects take the part of COCO's crowds."""

    def __init__(self) -> None:
        self._records = RecordsByClass(_RECORD)
        self._verdicts, self._rows = [_UNMATCHED], len(_UNMATCHED)
        self._object_sizes: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, image: EvalImage) -> None:
        detections, labels = image.detections, np.concatenate([image.truth, image.difficult])
        order = np.lexsort((-detections.scores, detections.classes))
        classes = detections.classes[order]
        best = np.arange(len(order)) - np.searchsorted(classes, classes) < MAX_DETECTIONS
        order, classes = order[best], classes[best]
        edges, areas = _in_pixels(detections.boxes[order], image.size)
        object_edges, object_areas = _in_pixels(labels[:, 1:], image.size)
        object_sizes, is_crowd = _sizes(object_areas), np.arange(len(labels)) >= len(image.truth)
        for class_id, size in zip(image.truth[:, 0].astype(int).tolist(), object_sizes.tolist(), strict=False):
            self._object_sizes[class_id].append(size)

        records = np.empty(len(order), _RECORD)
        records["score"], records["row"] = detections.scores[order], _sizes(areas)
        same_class = classes[:, None] == labels[:, 0]
        relevant = np.flatnonzero(same_class.any(axis=1))
        shared = intersections(edges[relevant], object_edges) * same_class[relevant]
        # A box inside a crowd counts as lying on it, however large the crowd is.
        ious = shared / np.maximum(areas[relevant, None] + (object_areas - shared) * ~is_crowd, 1e-300)
        rows, objects = np.nonzero(ious >= IOU_THRESHOLDS[0])
        if len(rows):
            touching, owners = np.unique(relevant[rows], return_inverse=True)
            verdicts = _UNMATCHED[records["row"][touching]]
            counts = _IN_RANGE[object_sizes] & ~is_crowd[:, None]
            _match(verdicts, owners, objects, ious[rows, objects], counts, is_crowd)
            records["row"][touching] = self._rows + np.arange(len(touching))
            self._verdicts.append(verdicts)
            self._rows += len(touching)
        self._records.add(classes, records)

    def finish(self) -> CocoScores:
        table = np.concatenate(self._verdicts).transpose(1, 2, 0).copy()
        aps: list[list[list[float]]] = [[] for _ in table]  # By area range, class and IoU threshold.
        for class_id, sizes in self._object_sizes.items():
            rows = self._records.take_ranked(class_id)["row"].astype(np.intp)
            for area, objects in enumerate(_IN_RANGE[sizes].sum(axis=0).tolist()):
                if objects:
                    aps[area].append([_average_precision(verdicts[rows], objects) for verdicts in table[area]])
        return CocoScores(
            {
                name: float(np.array(aps[area])[:, thresholds].mean()) if aps[area] else None
                for name, (area, thresholds) in FIGURES.items()
            }
        )


def _average_precision(verdicts: Verdicts, objects: int) -> float:
    return float(precision_at(RECALLS, verdicts[verdicts != IGNORED] == TRUE_POSITIVE, objects).mean())


def _match(
    verdicts: Verdicts,
    owners: NDArray[np.intp],
    objects: NDArray[np.intp],
    ious: Floats,
    counts: NDArray[np.bool_],
    is_crowd: NDArray[np.bool_],
) -> None:
    """Greedy matching, for all area ranges and IoU thresholds at once. It fills in the verdicts of those that match.

    Each pair of a detection (`owners`, by descending score) and an object overlaps by `ious`. A detection takes the
    free object with the highest IoU, and one that `counts` in the area range before any that does not. A round decides
    all detections that have no undecided rival with a higher score, so an image takes few rounds.
    """
    pairs = len(owners)
    by_iou = np.argsort(np.lexsort((objects, ious))) + 1
    preference = (by_iou[:, None] + pairs * counts[objects])[..., None] * (ious[:, None, None] >= IOU_THRESHOLDS)
    free = np.ones((len(counts), *verdicts.shape[1:]), bool)
    pending = np.arange(pairs)
    while len(pending):
        first_claim, waits = np.full(len(counts), pairs), np.zeros(len(verdicts), bool)
        claimants, claimed = owners[pending], objects[pending]
        np.minimum.at(first_claim, claimed, claimants)
        waits[claimants[(first_claim[claimed] < claimants) & ~is_crowd[claimed]]] = True
        ready, pending = pending[~waits[claimants]], pending[waits[claimants]]
        offers = preference[ready] * free[objects[ready]]
        decided, starts, owner_of = np.unique(owners[ready], return_index=True, return_inverse=True)
        best = np.maximum.reduceat(offers, starts)
        free[objects[ready]] &= (offers < np.maximum(best, 1)[owner_of]) | is_crowd[objects[ready], None, None]
        verdicts[decided] = np.where(best > pairs, TRUE_POSITIVE, np.where(best > 0, IGNORED, verdicts[decided]))


def _in_pixels(boxes: Boxes, size: tuple[int, int]) -> tuple[Floats, Floats]:
    """Corners and areas. Boxes end at the image's edge, as `valid`'s do."""
    edges = np.minimum(np.maximum(corners(boxes, *size), 0), size * 2, dtype=np.float64)
    return edges, (edges[:, 2] - edges[:, 0]) * (edges[:, 3] - edges[:, 1])


def _sizes(areas: Floats) -> NDArray[np.intp]:
    """0, 2 and 4 for small, medium and large; 1 and 3 on the limits between them."""
    return np.searchsorted(AREA_LIMITS, areas) + np.searchsorted(AREA_LIMITS, areas, "right")
