"""`classifier predict`, `label` and `test`: what the network says of each image."""

import time
from collections.abc import Sequence
from functools import partial

from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.formats.tree import Tree
from darknet_cli.inference.batching import Skipped
from darknet_cli.network.network import Network
from darknet_cli.progress import progress
from darknet_cli.tasks.classifier.scoring import Scorer, Scores, answers, best, class_names
from darknet_cli.tasks.classifier.views import stretched
from darknet_cli.tasks.requests import Requests


def print_predictions(network: Network, data: DataFile, requests: Requests, top: int) -> None:
    names, scorer = class_names(network, data, "names"), Scorer(network)
    top = top or data.integer("top", 1)
    with Skipped() as skipped:
        for paths in requests:
            start = time.perf_counter()
            for batch, scores in scorer.stream(partial(_read, scorer), paths, skipped):
                timing = f"Predicted in {1000 * (time.perf_counter() - start) / len(batch):f} milli-seconds."
                for path, row in zip(batch, scores, strict=True):
                    lines = "".join(_line(class_id, row, names, scorer.tree) for class_id in best(row, top).tolist())
                    requests.answer(f"{scorer.size[0]} {scorer.size[1]}\n{path}: {timing}\n{lines}")
                start = time.perf_counter()


def _read(scorer: Scorer, path: str) -> tuple[str, ImageArray]:
    return path, read_image(path, scorer.channels)


def _line(class_id: int, scores: Scores, names: Sequence[str], tree: Tree | None) -> str:
    if tree is None:
        return f"{names[class_id]}: {scores[class_id]:f}\n"
    parent = names[tree.parents[class_id]] if tree.parents[class_id] >= 0 else "Root"
    return f"{class_id}, {names[class_id]}: {scores[class_id]:f}, parent: {parent} \n"


def print_labels(network: Network, data: DataFile) -> None:
    """One line for each image of the `test` list. A bad image's is empty, so that the others stay beside theirs."""
    names, images = class_names(network, data, "names"), ClassifiedImages.read(data, "test", labelled=False)
    scorer, printed = Scorer(network), 0
    eligible = answers(scorer.tree, data)
    with Skipped() as skipped:
        indices = progress(range(len(images)))
        for batch, scores in scorer.stream(lambda i: (i, images.image(i, scorer.channels)), indices, skipped):
            for index, class_id in zip(batch, (scores * eligible).argmax(axis=1), strict=True):
                print("\n" * (index - printed) + names[class_id])
                printed = index + 1
        print("\n" * (len(images) - printed), end="")


def print_outputs(network: Network, data: DataFile, layer: int | None) -> None:
    """The raw outputs of any network for the `test` list, in Darknet's memory order."""
    paths = data.images("test")
    scorer = Scorer(network, stretched, layer, raw=True)
    with Skipped() as skipped:
        for batch, outputs in scorer.stream(partial(_read, scorer), progress(paths), skipped):
            for path, row in zip(batch, outputs, strict=True):
                print(path + "\t%g" * len(row) % tuple(row.tolist()))
