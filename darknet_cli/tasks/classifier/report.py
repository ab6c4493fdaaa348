"""`classifier valid -report`: one self-contained page on what a classifier gets right and wrong."""

from functools import partial
from pathlib import Path

import numpy as np

from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.formats.images import ImageArray
from darknet_cli.metrics.accuracy import Accuracy, Answers
from darknet_cli.tasks.ranking import training_remarks
from darknet_cli.tasks.report.gallery import SHOWN, Figure, gallery, thumbnail
from darknet_cli.tasks.report.markup import header, image_count, percentage, section, write_page
from darknet_cli.tasks.report.tables import bar, class_table, confusion_section


def write_report(
    folder: Path, title: str, accuracy: Accuracy, answers: Answers, images: ClassifiedImages, skipped: int
) -> Path:
    names = images.labels
    extent = f"{image_count(accuracy.images, skipped)} Classes: {len(names):,}."
    headlines = {"top-1 accuracy": accuracy.top1, f"top-{accuracy.k} accuracy": accuracy.topk}
    classes = [each for each in answers.by_class(names) if each.images or each.answered]
    rows = [
        (each.name, percentage(each.recall), bar(each.recall or 0), percentage(each.precision), f"{each.images:,}")
        for each in sorted(classes, key=lambda each: (-(each.recall or 0), -each.images))
    ]
    about = "Best first. Recall is the share of a class's images that got its name; precision, of the images that did."
    wrong = np.flatnonzero(~answers.is_right)
    figures = [
        Figure(
            images.paths[answers.positions[row]],
            names[answers.truth[row]],
            f"taken for {names[answers.best[row]]}, at {answers.scores[row]:.2f}",
            partial(_thumbnail_of, images, int(answers.positions[row])),
        )
        for row in wrong[np.argsort(-answers.scores[wrong], kind="stable")[:SHOWN]].tolist()
    ]
    return write_page(
        folder,
        title,
        header(title, extent, training_remarks(accuracy.training_share), headlines),
        section("Accuracy by class", about, class_table(("Class", "Recall", "", "Precision", "Images"), rows)),
        confusion_section("Rows are labels and columns are answers.", answers.confusion(), names),
        gallery("Worst mistakes", "The surest wrong answers. Where the answer looks right, mend the label.", figures),
    )


def _thumbnail_of(images: ClassifiedImages, position: int) -> ImageArray:
    return thumbnail(images.image(position))
