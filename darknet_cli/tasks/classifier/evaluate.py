"""`classifier valid` and its variants, for the commands, the API and training."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_cli.data.classes import ClassFinder, ClassifiedImages
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile
from darknet_cli.inference.batching import batches
from darknet_cli.inference.classifier import ClassificationPredictor, Scores, top_k
from darknet_cli.inference.pipeline import predict_files
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import Views, centre, full_size, multi_scale, stretched, ten_crops
from darknet_cli.metrics.accuracy import Accuracy, Answers
from darknet_cli.metrics.significance import mcnemar
from darknet_cli.network.network import Network
from darknet_cli.progress import Listener, note
from darknet_cli.ranks import ranks
from darknet_cli.tasks.classifier.classes import class_names, eligible_classes
from darknet_cli.tasks.classifier.report import write_report
from darknet_cli.tasks.ranking import rank, ranking_table, training_remarks, write_ranking

_IMAGES_PER_UPDATE = 32
_VIEWS_BY_VERB: dict[str, Views] = {
    "valid": centre,
    "valid10": ten_crops,
    "validcrop": stretched,
    "validfull": full_size,
    "validmulti": multi_scale,
}


class _Run(NamedTuple):
    accuracy: Accuracy
    answers: Answers
    images: ClassifiedImages
    skipped: Skipped

    def write_report(self, folder: Path, title: str) -> Path:
        return write_report(folder, title, self.accuracy, self.answers, self.images, self.skipped.count)

    def record(self) -> dict[str, Any]:
        classes = [
            each._asdict() | {"precision": each.precision, "recall": each.recall}
            for each in self.answers.by_class(self.images.labels)
        ]
        confusion = [
            {"label": label, "answer": answer, "images": count}
            for (label, answer), count in sorted(self.answers.confusion().items())
        ]
        return self.accuracy._asdict() | {"skipped": self.skipped.count, "classes": classes, "confusion": confusion}


def print_accuracy(
    models: Iterable[tuple[str, Network]], data: DataFile, verb: str, k: int, folder: Path | None, out: Path | None
) -> None:
    """Darknet's lines for each model, and then a ranking if there are several. The report is on the best."""
    if folder and ranks().is_root:
        prepare_folder(folder)
    names, runs = [], []
    for name, network in models:
        names.append(name)
        runs.append(_run(network, data, _VIEWS_BY_VERB[verb], k, Skipped(), _printer(verb)))
    scores, counts = [run.accuracy.top1 for run in runs], [run.accuracy.images for run in runs]
    places = rank(scores, counts, lambda a, b: mcnemar(runs[a].answers.is_right, runs[b].answers.is_right))
    best = runs[places[0].model]
    with best.skipped:
        if len(runs) > 1:
            print(ranking_table(places, names, scores, f"Top-1 accuracy, with McNemar's test on {counts[0]:,} images:"))
        for remark in training_remarks(best.accuracy.training_share):
            note(remark)
        if out and ranks().is_root:
            write_ranking(out, places, names, [run.record() for run in runs])
        if folder and ranks().is_root:
            note(f"Wrote {best.write_report(folder, f'{Path(names[places[0].model]).name} on {data.path.name}')}")


def _printer(verb: str) -> Callable[[list[Accuracy], int], None]:
    start = time.perf_counter()

    def show(running: list[Accuracy], total: int) -> None:
        if verb == "validcrop":
            print(f"{running[-1].line()}, {time.perf_counter() - start:f} seconds, {running[-1].images} images")
        else:
            print("\n".join(accuracy.line() for accuracy in running))

    return show


def evaluate(
    network: Network,
    data: DataFile,
    k: int,
    skipped: Skipped,
    listener: Listener | None = None,
    folder: Path | None = None,
    title: str = "",
) -> Accuracy:
    """The accuracy on centre crops of the `valid` list, and the report if there is a `folder`.

    A k of 0 stands for the data file's `top`.
    """

    def tell(running: list[Accuracy], total: int) -> None:
        if listener:
            listener(running[-1].images, total)

    if folder and ranks().is_root:
        prepare_folder(folder)
    run = _run(network, data, centre, k, skipped, tell)
    if folder and ranks().is_root:
        run.write_report(folder, title)
    return run.accuracy


def _run(
    network: Network,
    data: DataFile,
    views: Views,
    k: int,
    skipped: Skipped,
    on_batch: Callable[[list[Accuracy], int], None],
) -> _Run:
    """`on_batch` hears the accuracy so far after each of a batch's images, and the list's length."""
    labels = class_names(network, data, "labels")
    k = min(k or max(data.integer("top", 1), 1), len(labels))
    # Classes are looked up one by one, so that a path which names none costs only its own image.
    images = ClassifiedImages.read(replace(data, own_names=labels), "valid", labelled=False)
    class_of, predictor = ClassFinder(labels), ClassificationPredictor(network, views)
    eligible = eligible_classes(predictor.tree, data)

    def scores_with_truth() -> Iterator[tuple[int, int, Scores]]:
        for result in predict_files(predictor, images.paths, skipped, images.image, show_progress=False):
            try:
                truth = images.classes[result.position] if images.records else class_of(result.path)
            except DarknetError as error:
                skipped.add(error)
            else:
                yield result.position, truth, result.output * eligible

    accuracy, parts = Accuracy(0, 0.0, 0.0, k), []
    for batch in batches(scores_with_truth(), _IMAGES_PER_UPDATE):
        positions, truth, scores = map(np.array, zip(*batch, strict=True))
        predicted = top_k(scores, k)
        parts.append(Answers(positions, truth, predicted[:, 0].copy(), scores.max(axis=1)))
        running = accuracy.continued(predicted, truth)
        on_batch(running, len(images))
        accuracy = running[-1]
    if not parts:
        raise DarknetError("none of the images could be used", data.file("valid"))
    # CIFAR's folder holds both sets, which are told apart by their files' names.
    share = 0.0 if images.records else data.training_share()
    answers = Answers._make(map(np.concatenate, zip(*parts, strict=True)))
    return _Run(accuracy._replace(training_share=share), answers, images, skipped)
