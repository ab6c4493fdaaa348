"""`detector map`, for the command, the API and training: run the `valid` list, score it, and write the report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from os.path import exists
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli import defaults
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import label_path
from darknet_cli.inference.boxes import rows
from darknet_cli.inference.detect_program import last_head
from darknet_cli.inference.detector import DetectionPredictor, DetectOptions, tile_shape
from darknet_cli.inference.reading import Skipped
from darknet_cli.layers.heads.region import Region
from darknet_cli.metrics.coco import CocoAccumulator
from darknet_cli.metrics.eval_image import EvalImage
from darknet_cli.metrics.map import MapAccumulator, MapOptions
from darknet_cli.metrics.significance import paired_bootstrap, resampled_means
from darknet_cli.network.network import Network
from darknet_cli.progress import Listener, note
from darknet_cli.ranks import ranks
from darknet_cli.tasks.detector.class_filter import chosen_classes
from darknet_cli.tasks.detector.evaluation import Evaluation as Evaluation
from darknet_cli.tasks.detector.ground_truth import detect_with_truth, labelled_images, true_boxes
from darknet_cli.tasks.detector.records import head_lines
from darknet_cli.tasks.detector.report.mistakes import Mistakes
from darknet_cli.tasks.detector.report.page import write_report
from darknet_cli.tasks.ranking import rank, ranking_table, write_ranking

HEADING = "\n calculation mAP (mean average precision)...\n"
_MIN_SCORE = 0.005


class EvalOptions(NamedTuple):
    """How the scored detections are made."""

    nms: float = defaults.NMS
    letter_box: bool | None = None  # In place of the cfg's.
    tile: bool | int = False
    # As `-classes` and `-skip_classes` list them. Only the chosen classes' detections and objects count.
    classes: str | None = None
    skip_classes: str | None = None


_PLAIN = EvalOptions()


class _Run(NamedTuple):
    scores: Evaluation
    names: list[str]
    mistakes: Mistakes | None
    skipped: Skipped

    def write_report(self, folder: Path | None, title: str, verbose: bool) -> Path | None:
        if not folder or not self.mistakes:
            return None
        page = write_report(folder, title, self.scores, self.mistakes, self.names)
        if verbose:
            note(f"Wrote {page}")
        return page


def score_valid_list(
    network: Network, data: DataFile, options: MapOptions, folder: Path | None = None, title: str = ""
) -> Evaluation:
    """For training: scores for every rank, and the report if there is a `folder`. It goes past unusable files."""
    run = _run(network, data, options, _PLAIN, folder)
    run.write_report(folder, title, False)
    return run.scores


def evaluate(
    network: Network,
    data: DataFile,
    options: MapOptions,
    title: str,
    folder: Path | None,
    listener: Listener | None = None,
    verbose: bool = False,
    detection: EvalOptions = _PLAIN,
) -> Evaluation:
    """The scores, and the HTML report if there is a `folder`. Unusable files are left out, and raise at the end."""
    run = _run(network, data, options, detection, folder, listener, verbose)
    with run.skipped:
        return replace(run.scores, page=run.write_report(folder, title, verbose))


def print_scores(
    models: Iterable[tuple[str, Network]],
    data: DataFile,
    options: MapOptions,
    detection: EvalOptions,
    folder: Path | None,
    out: Path | None,
) -> None:
    """Each model's scores, and then a ranking if there are several. The report is on the best."""
    names, runs = [], []
    for name, network in models:
        names.append(name)
        runs.append(_run(network, data, options, detection, folder, verbose=True))
    if not ranks().is_root:
        return
    means, counts = [run.scores.mean for run in runs], [run.scores.images for run in runs]
    resampled = cache(lambda model: resampled_means(runs[model].scores))
    places = rank(
        means, counts, lambda a, b: paired_bootstrap(means[a] - means[b], resampled(a) - resampled(b), counts[a])
    )
    best = places[0].model
    with runs[best].skipped:
        if len(runs) > 1:
            heading = f"mAP@{options.iou_thresh:.2f}, with a paired bootstrap over {counts[best]:,} images:"
            print(ranking_table(places, names, means, heading), flush=True)
        if out:
            write_ranking(out, places, names, [run.scores.record() for run in runs])
        runs[best].write_report(folder, f"{Path(names[best]).name} on {data.path.name}", verbose=True)


def _run(
    network: Network,
    data: DataFile,
    options: MapOptions,
    detection: EvalOptions,
    folder: Path | None = None,
    listener: Listener | None = None,
    verbose: bool = False,
) -> _Run:
    """Each image is matched as it arrives, so that memory holds a few bytes for each detection and no boxes."""
    mistakes = None
    if folder and ranks().is_root:
        prepare_folder(folder)
        mistakes = Mistakes(options.thresh, options.iou_thresh)
    if verbose:
        print(HEADING + head_lines(network), end="", flush=True)
    skipped, voc, coco, unlabelled = Skipped(), MapAccumulator(options), CocoAccumulator(), {}
    names, images = detect_valid_list(network, data, skipped, listener, detection)
    if not (chosen := chosen_classes(names, detection.classes, detection.skip_classes)):
        raise DarknetError("no class is left to score")
    for image in images:
        if not len(image.truth) and not exists(label_path(image.path)):  # noqa: PTH110
            unlabelled[voc.images] = image.path
        if len(chosen) < len(names):
            image = _of_classes(image, chosen)
        voc.add(image)
        coco.add(image)
        if mistakes:
            mistakes.add(image)
    scores = Evaluation(
        **vars(voc.finish({number: names[number] for number in chosen})),
        coco=coco.finish().figures,
        training_share=data.training_share(),
        unlabelled=unlabelled,
        skipped=skipped.count,
    )
    if verbose:
        print(scores.report(), end="", flush=True)
    return _Run(scores, names, mistakes, skipped)


def _of_classes(image: EvalImage, classes: Sequence[int]) -> EvalImage:
    truth, difficult = (boxes[np.isin(boxes[:, 0], classes)] for boxes in (image.truth, image.difficult))
    detections = rows(image.detections, np.isin(image.detections.classes, classes))
    return image._replace(detections=detections, truth=truth, difficult=difficult)


def detect_valid_list(
    network: Network,
    data: DataFile,
    skipped: Skipped,
    listener: Listener | None = None,
    detection: EvalOptions = _PLAIN,
) -> tuple[list[str], Iterator[EvalImage]]:
    """The names of the scored classes, and each image's detections beside its ground truth."""
    paths = labelled_images(data, "valid")
    difficult = data.images("difficult") if "difficult" in data.values else None
    if difficult and len(difficult) != len(paths):
        raise data.error("difficult", f"`difficult` lists {len(difficult)} images, but `valid` lists {len(paths)}")
    predictor, names, class_of_label = _scored_classes(network, data, len(paths), detection)

    def images() -> Iterator[EvalImage]:
        for result, truth in detect_with_truth(predictor, paths, skipped, len(class_of_label)):
            ignored = true_boxes(difficult[result.position], len(class_of_label)) if difficult else truth[:0]
            for boxes in truth, ignored:
                boxes[:, 0] = class_of_label[boxes[:, 0].astype(int)]
            yield EvalImage(result.path, result.size, result.output, truth, ignored)
            if listener:
                listener(result.position + 1, len(paths))

    return names, images()


def _scored_classes(
    network: Network, data: DataFile, count: int, detection: EvalOptions
) -> tuple[DetectionPredictor, list[str], NDArray[np.int32]]:
    """A predictor, the names of its classes, and its class for each label's. Labels go through the cfg's `map`.

    Of a tree, only the mapped nodes are scored: a label may name an inner node, and most nodes have no boxes at all.
    """
    head = last_head(network.architecture)
    names, nodes = data.names(classes=head.classes), head.label_map()
    options = DetectOptions(_MIN_SCORE, detection.nms, hier=0, tile=tile_shape(network, detection.tile))
    if isinstance(head, Region) and head.tree and head.map_file:
        predictor = DetectionPredictor(network, options, count, letter_box=detection.letter_box, class_map=nodes)
        return predictor, [names[node] for node in nodes], np.arange(len(nodes), dtype=np.int32)
    return DetectionPredictor(network, options, count, letter_box=detection.letter_box), names, nodes
