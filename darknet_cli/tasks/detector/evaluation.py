"""All of a detector's scores on one list, as text and as a JSON record."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from darknet_cli.metrics.coco import CocoScores
from darknet_cli.metrics.curves import OperatingPoint
from darknet_cli.metrics.map import MapScores
from darknet_cli.tasks.ranking import training_remarks, unlabelled_remarks

_CLASS_FIELDS = "class_id", "name", "ap", "objects", "true_positives", "false_positives"


@dataclass(frozen=True)
class Evaluation(MapScores):
    coco: dict[str, float | None]
    """By name: "AP", "AP50", "AP75", "AP small", "AP medium" and "AP large"; None where there is no object to score."""
    training_share: float
    """Of the images, those that the training list has too."""
    unlabelled: Mapping[int, str] = field(repr=False)
    """The images without a label file, by their number among those that were scored."""
    skipped: int
    page: Path | None = None
    """The HTML report, if one was asked for."""

    @property
    def is_of_training_list(self) -> bool:
        return self.training_share == 1

    @property
    def best_threshold(self) -> OperatingPoint | None:
        """The score threshold with the best F1; None if nothing is ever found."""
        return self.counts.best_threshold()

    @property
    def labelled_mean(self) -> float:
        """mAP without the images that have no label file."""
        return self.weighted_mean(np.isin(range(self.images), list(self.unlabelled), invert=True).astype(np.intp))

    def remarks(self) -> list[str]:
        """What flatters or lowers these scores."""
        remarks = training_remarks(self.training_share)
        for remark in unlabelled_remarks(list(self.unlabelled.values()), self.images):
            remarks.append(f"{remark} Without them, mAP is {100 * self.labelled_mean:.2f} %.")
        aps = [score.ap for score in self.classes if score.objects]
        if 0 < len(aps) < len(self.classes):
            remarks.append(
                f"Classes without objects count as 0: {len(self.classes) - len(aps):,} of {len(self.classes):,}. "
                f"Without them, mAP is {100 * sum(aps) / len(aps):.2f} %."
            )
        return remarks

    def report(self) -> str:
        """Darknet's lines, and then ours."""
        lines = [*([best.line()] if (best := self.best_threshold) else []), *self.remarks()]
        return super().report() + CocoScores(self.coco).report() + "".join(f"\n {line} \n" for line in lines)

    def record(self) -> dict[str, Any]:
        return {
            "mAP": self.mean,
            "coco": self.coco,
            "best_threshold": _as_record(self.best_threshold),
            **{name: getattr(self, name) for name in ("thresh", "iou_thresh", "points", "images", "skipped")},
            "unlabelled": len(self.unlabelled),
            "labelled_mAP": self.labelled_mean,
            "training_share": self.training_share,
            "classes": [
                {name: getattr(score, name) for name in _CLASS_FIELDS}
                | {"best_threshold": _as_record(score.counts.best_threshold())}
                for score in self.classes
            ],
        }


def _as_record(point: OperatingPoint | None) -> dict[str, float] | None:
    return point._asdict() if point else None
