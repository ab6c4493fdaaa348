"""The report's sections, in order."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from darknet_cli.metrics.curves import RECALLS, Floats, ThresholdCounts, precision_at
from darknet_cli.metrics.map import ClassScore
from darknet_cli.tasks.detector.evaluation import Evaluation
from darknet_cli.tasks.detector.report import figures
from darknet_cli.tasks.detector.report.mistakes import Mistakes, explain_false_positive, explain_miss
from darknet_cli.tasks.report.gallery import gallery
from darknet_cli.tasks.report.markup import header, image_count, legend, percentage, section, tag, write_page
from darknet_cli.tasks.report.plots import FAINT, INK, PALETTE
from darknet_cli.tasks.report.tables import bar, class_table, confusion_section

MAX_CURVES = 100
_COLUMNS = ("Class", "AP", "", "Curve", "Objects", "Found", "False alarms", "Best F1", "at threshold")


class _ClassCurve(NamedTuple):
    score: ClassScore
    precisions: Floats  # At each of RECALLS.


def write_report(folder: Path, title: str, scores: Evaluation, mistakes: Mistakes, names: Sequence[str]) -> Path:
    thresh, iou_thresh, total = scores.thresh, scores.iou_thresh, scores.counts
    classes = [
        _ClassCurve(score, precision_at(RECALLS, score.ranked["iou"] > 0, max(score.objects, 1)))
        for score in scores.classes
    ]
    extent = (
        f"{image_count(scores.images, scores.skipped)} Objects: {total.objects:,}. Classes: {len(classes):,}. A box "
        f"must overlap its label by more than {iou_thresh:g} (IoU). "
        f"Counts and mistakes are for scores above {thresh:g}."
    )
    aps = {f"mAP@{iou_thresh:.2f}": scores.mean, **{f"COCO {name}": ap for name, ap in scores.coco.items()}}
    misses = (explain_miss(each, names, thresh, iou_thresh) for each in mistakes.misses.mistakes())
    false_alarms = (explain_false_positive(each, names, iou_thresh) for each in mistakes.false_positives.mistakes())
    keys = legend([("label", figures.LABELLED), ("detection", figures.DETECTED)])
    return write_page(
        folder,
        title,
        header(title, extent, scores.remarks(), aps),
        tag("div.pair", _precision_section(classes), _threshold_section(total)),
        _class_section(classes),
        confusion_section(
            "Rows are labels and columns are detections. The last column counts misses, and the last row false alarms.",
            mistakes.confusion,
            names,
            has_background=True,
        ),
        gallery(
            "Worst misses",
            "The largest objects that were not found, one to an image.",
            map(figures.figure_of, misses),
            keys,
        ),
        gallery(
            "Worst false alarms",
            "The highest-scored wrong boxes, one to an image. Where the box looks right, mend the label.",
            map(figures.figure_of, false_alarms),
            keys,
        ),
    )


def _precision_section(classes: Sequence[_ClassCurve]) -> Element:
    present = [each for each in classes if each.score.objects]
    mean = np.mean([each.precisions for each in present or classes], axis=0)
    if len(present) <= len(PALETTE):
        colours: Sequence[str] = PALETTE[: len(present)]
        keys = list(zip((each.score.name for each in present), colours, strict=True))
    else:
        keys = [("each class" if len(present) <= MAX_CURVES else f"the {MAX_CURVES} commonest classes", FAINT)]
        present = sorted(present, key=lambda each: -each.score.objects)[:MAX_CURVES]
        colours = [FAINT] * len(present)
    plot = figures.precision_plot([each.precisions for each in present], colours, mean)
    about = "The area under a class's curve is its AP."
    return section("Precision and recall", about, plot, legend([("mean of the classes with objects", INK), *keys]))


def _threshold_section(total: ThresholdCounts) -> Element:
    about = best.line() if (best := total.best_threshold()) else "No object is found at any threshold."
    keys = ("F1", INK), ("precision", PALETTE[0]), ("recall", PALETTE[1])
    return section("Choosing the threshold", about, figures.threshold_plot(total), legend(keys))


def _class_section(classes: Sequence[_ClassCurve]) -> Element:
    about = "Best first."
    listed = [each for each in classes if each.score.objects or each.score.false_positives]
    if len(listed) < len(classes):
        about += " Classes without objects are listed only if they have false alarms."
    listed.sort(key=lambda each: (-each.score.ap, -each.score.objects))
    return section("AP by class", about, class_table(_COLUMNS, map(_class_row, listed)))


def _class_row(curve: _ClassCurve) -> list[Element | str]:
    score, best = curve.score, curve.score.counts.best_threshold()
    points = zip(60 * RECALLS[::5], 18 - 18 * curve.precisions[::5], strict=True)
    outline = tag("polygon", points="0,18 " + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) + " 60,18")
    return [
        score.name,
        percentage(score.ap if score.objects else None),
        bar(score.ap),
        tag("svg", outline, width="60", height="18"),
        *(f"{count:,}" for count in (score.objects, score.true_positives, score.false_positives)),
        *((f"{best.f1:.2f}", f"{best.thresh:.2f}") if best else ("–", "–")),
    ]
