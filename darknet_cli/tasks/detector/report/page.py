"""The report's sections, in order."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.metrics.coco import CocoScores
from darknet_cli.metrics.map import Precision
from darknet_cli.tasks.detector.examples import Example
from darknet_cli.tasks.detector.report import figures
from darknet_cli.tasks.detector.report.curves import THRESHOLDS, ClassCurves, Counts
from darknet_cli.tasks.detector.report.figures import FAINT, INK, PALETTE
from darknet_cli.tasks.detector.report.markup import document, legend, tag
from darknet_cli.tasks.detector.report.mistakes import (
    NOTHING,
    Case,
    Mistakes,
    explain_false_alarm,
    explain_miss,
    find_mistakes,
)
from darknet_cli.tasks.detector.report.tables import class_table, confusion_table

FILE_NAME = "report.html"
MOST_CURVES = 100
MOST_MIX_UPS = 5


def write_report(
    folder: Path, title: str, precision: Precision, coco: CocoScores, examples: Sequence[Example], skipped: int = 0
) -> Path:
    names, thresh, iou_thresh = [score.name for score in precision.classes], precision.thresh, precision.iou_thresh
    classes = [ClassCurves.of(score) for score in precision.classes]
    total = Counts.total([each.counts for each in classes])
    mistakes = find_mistakes(examples, thresh, iou_thresh)
    extent = (
        f"Images: {len(examples):,}{f', and {skipped:,} that could not be used' if skipped else ''}. "
        f"Objects: {total.objects:,}. Classes: {len(names):,}. A box must overlap its label by more than "
        f"{iou_thresh:g} (IoU). Counts and mistakes are for scores above {thresh:g}."
    )
    page = document(
        title,
        tag("header", tag("h1", title), tag("p", extent), _headlines(precision, coco)),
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
            "The surest wrong boxes, one to an image. Where the box looks right, mend the label.",
            [explain_false_alarm(alarm, names, iou_thresh) for alarm in mistakes.false_alarms],
        ),
    )
    write_atomically(folder / FILE_NAME, page.encode(errors="replace"))  # A path need not be valid text.
    return folder / FILE_NAME


def _headlines(precision: Precision, coco: CocoScores) -> Element:
    scores: dict[str, float | None] = {f"mAP@{precision.iou_thresh:.2f}": precision.mean}
    scores |= {f"COCO {name}": ap for name, ap in coco.figures.items()}
    tiles = (tag("div", tag("b", "–" if ap is None else f"{100 * ap:.1f}%"), name) for name, ap in scores.items())
    return tag("div.tiles", *tiles)


def _section(title: str, about: str, *parts: Element) -> Element:
    return tag("section", tag("h2", title), tag("p", about), *parts)


def _plot(title: str, about: str, address: str, keys: Iterable[tuple[str, str]]) -> Element:
    return _section(title, about, tag("img.plot", src=address, alt=title), legend(keys))


def _precision_section(classes: Sequence[ClassCurves]) -> Element:
    present = [each for each in classes if each.score.objects]
    mean = np.mean([each.precisions for each in present or classes], axis=0)
    if len(present) <= len(PALETTE):
        colours: Sequence[str] = PALETTE[: len(present)]
        keys = list(zip((each.score.name for each in present), colours, strict=True))
    else:
        keys = [("each class" if len(present) <= MOST_CURVES else f"the {MOST_CURVES} commonest classes", FAINT)]
        present = sorted(present, key=lambda each: -each.score.objects)[:MOST_CURVES]
        colours = [FAINT] * len(present)
    address = figures.precision_plot([each.precisions for each in present], colours, mean)
    about = "The area under a class's curve is its AP."
    return _plot("Precision and recall", about, address, [("mean of the classes with objects", INK), *keys])


def _threshold_section(total: Counts) -> Element:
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
    mix_ups = [
        f"{names[labelled]} as {names[detected]} ({count:,})"
        for (labelled, detected), count in mistakes.confusion.most_common()
        if len({labelled, detected, NOTHING}) == 3
    ]
    if mix_ups:
        about += f" Most often mixed up: {', '.join(mix_ups[:MOST_MIX_UPS])}."
    return _section("Confusion matrix", about, confusion_table(mistakes.confusion, names))


def _gallery(title: str, about: str, cases: Sequence[Case]) -> Element:
    if not cases:
        return _section(title, "There are none.")
    keys = legend([("label", figures.LABELLED), ("detection", figures.DETECTED)])
    return _section(title, about, keys, tag("div.gallery", *map(_card, cases)))


def _card(case: Case) -> Element:
    try:
        image = tag("img", src=figures.close_up(case), alt=case.title)
    except DarknetError as error:  # The file has gone since it was scored.
        image = tag("p", error.message)
    return tag("figure", image, tag("figcaption", tag("b", case.title), f": {case.reason}", tag("small", case.path)))
