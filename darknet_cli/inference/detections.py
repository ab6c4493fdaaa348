"""What a detector finds in one image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Detections:
    """One row for each box and class that is kept, ordered by class and then by descending score."""

    boxes: NDArray[np.float32]  # (rows, 4): centre x, centre y, width, height, as fractions of the image; unclipped.
    classes: NDArray[np.int32]
    scores: NDArray[np.float32]
    predictions: NDArray[np.int32]  # Which of the network's boxes it is: rows with one number are one box.
    embeddings: NDArray[np.float32] | None = None  # (rows, size), from a head's `embedding_layer`, if asked for.
    track_ids: NDArray[np.int32] | None = None  # From a tracker.

    def __len__(self) -> int:
        return len(self.scores)
