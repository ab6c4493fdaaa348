"""`classifier valid` and its variants, for the commands, the API and training."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from darknet_cli.data.classes import ClassFinder, ClassifiedImages
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.batching import batches
from darknet_cli.inference.classifier import ClassificationPredictor, Scores, top_k
from darknet_cli.inference.pipeline import predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import Views, centre, full_size, multi_scale, stretched, ten_crops
from darknet_cli.metrics.accuracy import Accuracy, running_accuracy
from darknet_cli.network.network import Network
from darknet_cli.progress import Listener
from darknet_cli.tasks.classifier.classes import class_names, eligible_classes

_IMAGES_PER_UPDATE = 32
_VIEWS_BY_VERB: dict[str, Views] = {
    "valid": centre,
    "valid10": ten_crops,
    "validcrop": stretched,
    "validfull": full_size,
    "validmulti": multi_scale,
}


def print_accuracy(network: Network, data: DataFile, verb: str, k: int) -> None:
    start = time.perf_counter()
    with Skipped() as skipped:
        for running in _classify_valid_list(network, data, _VIEWS_BY_VERB[verb], k, skipped):
            if verb == "validcrop":
                print(f"{running[-1].line()}, {time.perf_counter() - start:f} seconds, {running[-1].images} images")
            else:
                print("\n".join(accuracy.line() for accuracy in running))


def evaluate(network: Network, data: DataFile, k: int, skipped: Skipped, listener: Listener | None = None) -> Accuracy:
    """The accuracy on centre crops of the `valid` list. A k of 0 stands for the data file's `top`."""
    accuracy = None
    for running in _classify_valid_list(network, data, centre, k, skipped, listener):
        accuracy = running[-1]
    if accuracy is None:
        raise DarknetError("none of the images could be used", data.file("valid"))
    return accuracy


def _classify_valid_list(
    network: Network, data: DataFile, views: Views, k: int, skipped: Skipped, listener: Listener | None = None
) -> Iterator[list[Accuracy]]:
    labels = class_names(network, data, "labels")
    k = min(k or max(data.integer("top", 1), 1), len(labels))
    # Classes are looked up one by one, so that a path which names none costs only its own image.
    images = ClassifiedImages.read(replace(data, own_names=labels), "valid", labelled=False)
    class_of, predictor = ClassFinder(labels), ClassificationPredictor(network, views)
    eligible = eligible_classes(predictor.tree, data)

    def scores_with_truth() -> Iterator[tuple[Scores, int]]:
        for result in predict_files(predictor, images.paths, skipped, images.image, show_progress=False):
            try:
                truth = images.classes[result.position] if images.records else class_of(result.path)
            except DarknetError as error:
                skipped.add(error)
            else:
                yield result.output, truth

    columns = (map(np.array, zip(*batch, strict=True)) for batch in batches(scores_with_truth(), _IMAGES_PER_UPDATE))
    for running in running_accuracy((top_k(scores * eligible, k), truth) for scores, truth in columns):
        if listener:
            listener(running[-1].images, len(images))
        yield running
