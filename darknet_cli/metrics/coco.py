"""COCO AP (Lin and others, 2014) for any data set. hotcoco computes it, as pycocotools does but from arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from darknet_cli.inference.boxes import Boxes, corners
from darknet_cli.metrics.eval_image import EvalImage

FIGURES = ("AP", "AP50", "AP75", "AP small", "AP medium", "AP large")


@dataclass(frozen=True)
class CocoScores:
    figures: dict[str, float | None]  # None where there is no object to score.

    def report(self) -> str:
        parts = [f"{name} = {'n/a' if ap is None else f'{100 * ap:.2f} %'}" for name, ap in self.figures.items()]
        return f"\n COCO {', '.join(parts[:3])} \n COCO {', '.join(parts[3:])} \n"


def coco_scores(images: Sequence[EvalImage]) -> CocoScores:
    """An object's size is its box's area in pixels. `difficult` objects take the part of COCO's crowds."""
    from hotcoco import COCO, COCOeval

    if not any(len(image.truth) for image in images):
        return CocoScores(dict.fromkeys(FIGURES))
    objects = np.concatenate([_objects(number, image) for number, image in enumerate(images)])
    classes = np.unique(objects[:, 6]).astype(int)  # No other class counts, and each takes time and memory.
    truth = COCO.from_arrays(
        [{"id": number} for number in range(len(images))],
        [{"id": number, "name": str(number)} for number in classes.tolist()],
        objects[:, 0].astype(int),
        objects[:, 6].astype(int),
        objects[:, 1:5],
        iscrowd=objects[:, 5].astype(bool),
    )
    results = np.concatenate([_results(number, image) for number, image in enumerate(images)])
    evaluation = COCOeval(truth, truth.load_res(results[np.isin(results[:, 6], classes)]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()  # Fills `stats` without printing.
    return CocoScores(
        {name: None if ap < 0 else float(ap) for name, ap in zip(FIGURES, evaluation.stats, strict=False)}
    )


def _objects(number: int, image: EvalImage) -> NDArray[np.float64]:
    labels = np.concatenate([image.truth, image.difficult])
    return _rows(number, image, labels[:, 1:], np.arange(len(labels)) >= len(image.truth), labels[:, 0])


def _results(number: int, image: EvalImage) -> NDArray[np.float64]:
    detections = image.detections
    return _rows(number, image, detections.boxes, detections.scores, detections.classes)


def _rows(number: int, image: EvalImage, boxes: Boxes, *columns: NDArray[np.generic]) -> NDArray[np.float64]:
    """The image's number, left, top, width and height, and the columns. Boxes end at the edge, as `valid`'s do."""
    edges = corners(boxes, *image.size).clip(0, image.size * 2)
    return np.column_stack([np.full(len(boxes), float(number)), edges[:, :2], edges[:, 2:] - edges[:, :2], *columns])
