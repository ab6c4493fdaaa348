"""`-save_labels`: writing detections as label files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_cli.formats.labels import label_path, write_boxes
from darknet_cli.inference.boxes import best_classes, corners
from darknet_cli.inference.detections import Detections
from darknet_cli.progress import note


class PseudoLabels:
    def __init__(self, names: Sequence[str], overwrite: bool) -> None:
        self._names, self._overwrite = names, overwrite

    def save(self, image: str, detections: Detections) -> None:
        path = Path(label_path(image))
        if path.exists() and not self._overwrite:
            note(f"Kept {path}. -overwrite_labels replaces label files.")
            return
        best = best_classes(detections)
        # Training expects boxes that lie within the image.
        edges = corners(best.boxes).clip(0, 1)
        centres, sizes = (edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]
        write_boxes(path, np.column_stack([best.classes, centres, sizes])[(sizes > 0).all(axis=1)], decimals=4)
