"""The report's sections, in order."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.metrics.coco import CocoScores
from darknet_cli.metrics.eval_image import EvalImage
from darknet_cli.metrics.map import MapScores
from darknet_cli.tasks.detector.report import figures
from darknet_cli.tasks.detector.report.curves import THRESHOLDS, ClassCurves, ThresholdCounts
from darknet_cli.tasks.detector.report.figures import FAINT, INK, PALETTE
from darknet_cli.tasks.detector.report.markup import document, legend, tag
from darknet_cli.tasks.detector.report.mistakes import (
    BACKGROUND,
    GalleryItem,
    Mistakes,
    explain_false_positive,
    explain_miss,
    find_mistakes,
)
from darknet_cli.tasks.detector.report.tables import class_table, confusion_table

FILE_NAME = "report.html"
MAX_CURVES = 100
MAX_CONFUSIONS = 5


def write_report(
    folder: Path, title: str, scores: MapScores, coco: CocoScores, images: Sequence[EvalImage], skipped: int = 0
) -> Path:
    names, thresh, iou_thresh = [score.name for score in scores.classes], scores.thresh, scores.iou_thresh
    classes = [ClassCurves.of(score) for score in scores.classes]
    total = ThresholdCounts.total([each.counts for each in classes])
    mistakes = find_mistakes(images, thresh, iou_thresh)
    extent = (
        f"Images: {len(images):,}{f', and {skipped:,} that could not be used' if skipped else ''}. "
        f"Objects: {total.objects:,}. Classes: {len(names):,}. A box must overlap its label by more than "
        f"{iou_thresh:g} (IoU). Counts and mistakes are for scores above {thresh:g}."
    )
    page = document(
        title,
        tag("header", tag("h1", title), tag("p", extent), _headlines(scores, coco)),
        tag("div.pair", _precision_section(classes), _threshold_section(total)),
        _class_section(classes),
        _confusion_section(mistakes, names),
        _gallery(
            "Worst misses",
            "The largest objects that were not found, one to an image.",
            [explain_miss(miss, names, thresh, iou_thresh) for miss in mistakes.misses],
        ),
        _gallery(
            "Worst false alarms",
            "The highest-scored wrong boxes, one to an image. Where the box looks right, mend the label.",
            [explain_false_positive(mistake, names, iou_thresh) for mistake in mistakes.false_positives],
        ),
    )
    write_atomically(folder / FILE_NAME, page.encode(errors="replace"))  # A path need not be valid text.
    return folder / FILE_NAME


def _headlines(scores: MapScores, coco: CocoScores) -> Element:
    aps: dict[str, float | None] = {f"mAP@{scores.iou_thresh:.2f}": scores.mean}
    aps |= {f"COCO {name}": ap for name, ap in coco.figures.items()}
    tiles = (tag("div", tag("b", "–" if ap is None else f"{100 * ap:.1f}%"), name) for name, ap in aps.items())
    return tag("div.tiles", *tiles)


def _section(title: str, about: str, *parts: Element) -> Element:
    return tag("section", tag("h2", title), tag("p", about), *parts)


def _plot(title: str, about: str, url: str, keys: Iterable[tuple[str, str]]) -> Element:
    return _section(title, about, tag("img.plot", src=url, alt=title), legend(keys))


def _precision_section(classes: Sequence[ClassCurves]) -> Element:
    present = [each for each in classes if each.score.objects]
    mean = np.mean([each.precisions for each in present or classes], axis=0)
    if len(present) <= len(PALETTE):
        colours: Sequence[str] = PALETTE[: len(present)]
        keys = list(zip((each.score.name for each in present), colours, strict=True))
    else:
        keys = [("each class" if len(present) <= MAX_CURVES else f"the {MAX_CURVES} commonest classes", FAINT)]
        present = sorted(present, key=lambda each: -each.score.objects)[:MAX_CURVES]
        colours = [FAINT] * len(present)
    url = figures.precision_plot([each.precisions for each in present], colours, mean)
    about = "The area under a class's curve is its AP."
    return _plot("Precision and recall", about, url, [("mean of the classes with objects", INK), *keys])


def _threshold_section(total: ThresholdCounts) -> Element:
    about = "No object is found at any threshold."
    if (best := total.best) is not None:
        about = (
            f"F1 is best, {total.f1[best]:.2f}, with -thresh {THRESHOLDS[best]:.2f}: "
            f"precision {total.precision[best]:.2f}, recall {total.recall[best]:.2f}."
        )
    keys = ("F1", INK), ("precision", PALETTE[0]), ("recall", PALETTE[1])
    return _plot("Choosing the threshold", about, figures.threshold_plot(total), keys)


def _class_section(classes: Sequence[ClassCurves]) -> Element:
    about = "Best first."
    if empty := sum(not each.score.objects for each in classes):
        about += f" Classes without objects ({empty:,} of {len(classes):,}) count as 0 in mAP; COCO leaves them out."
    listed = [each for each in classes if each.score.objects or each.score.false_positives]
    if len(listed) < len(classes):
        about += " They are listed only if they have false alarms."
    return _section("AP by class", about, class_table(listed))


def _confusion_section(mistakes: Mistakes, names: Sequence[str]) -> Element:
    about = "Rows are labels and columns are detections. The last column counts misses, and the last row false alarms."
    confusions = [
        f"{names[labelled]} as {names[detected]} ({count:,})"
        for (labelled, detected), count in mistakes.confusion.most_common()
        if len({labelled, detected, BACKGROUND}) == 3
    ]
    if confusions:
        about += f" Most often mixed up: {', '.join(confusions[:MAX_CONFUSIONS])}."
    return _section("Confusion matrix", about, confusion_table(mistakes.confusion, names))


def _gallery(title: str, about: str, items: Sequence[GalleryItem]) -> Element:
    if not items:
        return _section(title, "There are none.")
    keys = legend([("label", figures.LABELLED), ("detection", figures.DETECTED)])
    return _section(title, about, keys, tag("div.gallery", *map(_figure, items)))


def _figure(item: GalleryItem) -> Element:
    try:
        image = tag("img", src=figures.crop_around(item), alt=item.title)
    except DarknetError as error:  # The file has gone since it was scored.
        image = tag("p", error.message)
    return tag("figure", image, tag("figcaption", tag("b", item.title), f": {item.reason}", tag("small", item.path)))
