"""Classifying images from Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from darknet_cli.api.model import Image, Model, Names, read_data
from darknet_cli.backends.device import Device
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.text import PathName
from darknet_cli.inference.batching import Skipped
from darknet_cli.metrics.accuracy import Accuracy, top_k_accuracy
from darknet_cli.progress import Listener
from darknet_cli.tasks.classifier.scoring import Scorer, best, class_names, output_count


class Prediction(NamedTuple):
    class_id: int
    name: str
    score: float


class Classifier(Model):
    """A classifier, as `darknet classifier predict` runs it: on a crop from the image's centre."""

    def __init__(self, cfg: PathName, weights: PathName, names: Names = None, *, device: Device | None = None) -> None:
        super().__init__(cfg, weights, device)
        self.names = class_names(self._network, self._naming(names, output_count(self._network)), "names")
        self._scorer = Scorer(self._network)

    def classify(self, image: Image, top: int = 5) -> list[Prediction]:
        """The `top` likeliest classes, best first."""
        return self._classify([self._borrowed(image)], top)[0]

    def classify_batch(self, images: Iterable[Image], top: int = 5) -> list[list[Prediction]]:
        """`classify` for each of any number of images, decoding ahead and running them together."""
        return [ranked for batch in self._batches(images) for ranked in self._classify(batch, top)]

    def evaluate(self, data: PathName, top: int = 0, *, progress: Listener | None = None) -> Accuracy:
        """What `darknet classifier valid` ends with. `progress` hears (images done, images in all)."""
        with self._turn, Skipped() as skipped:
            return top_k_accuracy(self._network, read_data(data, self.names), top, skipped, progress)

    def export(
        self, out: PathName, *, batch: int | None = None, width: int | None = None, height: int | None = None
    ) -> Path:
        """`darknet export`, with this classifier's names."""
        return self._export(out, self.names, None, batch=batch, width=width, height=height)

    def _classify(self, images: list[ImageArray], top: int) -> list[list[Prediction]]:
        with self._turn:
            scores = self._scorer.score(images)
        return [
            [Prediction(class_id, self.names[class_id], float(row[class_id])) for class_id in ranking]
            for row, ranking in zip(scores, best(scores, top).tolist(), strict=True)
        ]
