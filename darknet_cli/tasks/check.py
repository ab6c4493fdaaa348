"""Finding the mistakes in a training set-up before it runs, all at once and each with its remedy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from darknet_cli.data.classes import ClassFinder, ClassifiedImages
from darknet_cli.data.findings import Findings
from darknet_cli.data.validate import (
    NOTHING_TO_LEARN,
    LabelReader,
    ListStats,
    box_reader,
    class_reader,
    tag_reader,
    validate_lists,
)
from darknet_cli.errors import DarknetError
from darknet_cli.formats.cifar import batch_files
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.problems import Kind, Problem
from darknet_cli.formats.weights import open_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.base import DetectionHead
from darknet_cli.network.loading import supplied_for_training
from darknet_cli.progress import counted, note
from darknet_cli.tasks.project.refresh import refresh_labels
from darknet_cli.training.checkpoint.files import Checkpoints, run_name
from darknet_cli.training.checkpoint.resume import iterations_done


@dataclass
class CheckReport:
    threads: int | None  # That may read images.
    findings: Findings = field(default_factory=Findings)
    train: ListStats = field(default_factory=ListStats)
    valid: ListStats = field(default_factory=ListStats)
    # Training without validation does not need the `valid` list to be there.
    needs_valid: bool = True

    def summary(self) -> str:
        images = f"{self.train.images:,} training and {self.valid.images:,} validation images"
        errors, warnings = self.findings.error_count, self.findings.warning_count
        return f"Checked {images}: {counted(errors, 'error')}, {counted(warnings, 'warning')}."


Checker = Callable[[CheckReport, DataFile, Architecture | None], None]


def check_files(
    check: Checker, data: Path, cfg: Path, weights: Path | None, clear: bool, threads: int | None
) -> CheckReport:
    """Check the cfg, the weights and the data, each as far as the mistakes in the others allow."""
    report, architecture = CheckReport(threads), None
    with report.findings.catching():
        architecture = Architecture.read(cfg)
        report.findings.warnings += map(str, architecture.warnings)
        architecture.check_trainable()
    with report.findings.catching():
        if weights:
            file = open_weights(weights)
            if architecture:
                resuming = not clear and Checkpoints(Path(), run_name(cfg)).is_named_as_one(weights)
                file = supplied_for_training(architecture, file, resuming).file
                iterations_done(architecture, 0 if clear else file.header.seen, weights)
    with report.findings.catching():
        check(report, DataFile.read(data, report.findings.warnings.append), architecture)
    return report


def checked_detector_images(
    data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool = False, validating: bool = False
) -> list[str]:
    """The images to train on. An error stops the run, unless `skip_bad` can leave out the file that has it."""
    report = CheckReport(threads, needs_valid=validating)
    check_detector(report, data, architecture)
    return _usable(report, skip_bad)


def checked_classifier_images(
    data: DataFile, architecture: Architecture, threads: int | None, skip_bad: bool = False, validating: bool = False
) -> ClassifiedImages:
    """As `checked_detector_images`."""
    report = CheckReport(threads, needs_valid=validating)
    check_classifier(report, data, architecture)
    images = _usable(report, skip_bad)
    if batch_files(data.file("train"), training=True):
        return ClassifiedImages.read(data, "train")
    labels = data.names("labels")
    return ClassifiedImages.of(labels, images, map(ClassFinder(labels), images))


def checked_images(places: Sequence[Path], read_labels: LabelReader, threads: int | None, skip_bad: bool) -> list[str]:
    """As `checked_detector_images`, for the other tasks."""
    report = CheckReport(threads)
    report.train = validate_lists(places, read_labels, report.findings, threads)
    return _usable(report, skip_bad)


def check_detector(report: CheckReport, data: DataFile, architecture: Architecture | None) -> None:
    findings, head, classes = report.findings, None, None
    with findings.catching():
        if architecture and not architecture.heads:
            message = "this network has no [yolo], [region] or [detection] layer; is it for `darknet classifier`?"
            raise DarknetError(message, architecture.path)
        if architecture:
            head = architecture.heads[-1]
            classes = min(each.label_classes for each in architecture.heads)
    # With a map, labels count the data set's classes, and names the network's.
    mapped = head is not None and classes != head.classes
    names = _names(findings, data, "names", head.classes if head else None) if data.has_names() and not mapped else []
    classes = classes or len(names) or None
    reader = box_reader(classes, boxless_classes(head)) if head else box_reader(classes)
    with findings.catching():
        refresh_labels(data)
    _validate_lists(report, data, reader)

    if report.train.unlabelled and not report.train.labelled:
        del findings.counts[Kind.NO_LABEL], findings.counts[Kind.UNCONVERTED]
        findings.errors.append(
            f"{data.file('train')}: no label file was found for any image. The labels of x.jpg are x.txt, beside it or "
            "under labels/ in place of images/. `darknet detector new` converts other formats"
        )
    elif len(report.train.usable) > 1 and not report.train.objects:  # One background alone is a deliberate trial.
        findings.errors.append(f"{data.file('train')}: {NOTHING_TO_LEARN}")
    elif classes:
        _note_unused(report, data, range(classes), names)
        ids = report.train.class_counts + report.valid.class_counts
        if ids and min(ids) >= 1 and max(ids) == classes:
            findings.hints[Kind.CLASS_RANGE] = "The ids seem to start at 1, but they start at 0: subtract 1 from each."


def boxless_classes(head: DetectionHead) -> int:
    """How many classes a classification-only label may name. Only [region] learns from them, and without its map."""
    return head.classes if head.kind == "region" else 0


def check_classifier(report: CheckReport, data: DataFile, architecture: Architecture | None) -> None:
    findings, outputs = report.findings, None
    if architecture and architecture.heads:
        findings.errors.append(f"{architecture.path}: this network is a detector; use `darknet detector`")
    elif architecture:
        outputs = architecture.outline.output.shape.size
    if data.integer("tag", 0):
        _validate_lists(report, data, tag_reader(outputs) if outputs else lambda _: None)
        return
    labels = _names(findings, data, "labels", outputs)
    with findings.catching():
        if labels and batch_files(data.file("train"), training=True):
            _validate_cifar(report, data)
            return
    _validate_lists(report, data, class_reader(labels) if labels else lambda _: None)
    # The inner nodes of a hierarchy learn from their descendants' images.
    tree = (
        next(filter(None, (getattr(layer, "tree", None) for layer in architecture.layers)), None)
        if architecture
        else None
    )
    leaves = tree.leaves.nonzero()[0].tolist() if tree and len(tree.names) == len(labels) else range(len(labels))
    _note_unused(report, data, leaves, labels)


def _names(findings: Findings, data: DataFile, key: str, classes: int | None) -> list[str]:
    names: list[str] = []
    with findings.catching():
        names = data.names(key)
        data.names(key, classes)
    with findings.catching(fatal=False):
        if classes and (stated := data.integer("classes", classes)) != classes:
            raise data.error("classes", f"classes = {stated}, but the network has {classes}, and that is what counts")
    return names


def _validate_lists(report: CheckReport, data: DataFile, read_labels: LabelReader) -> None:
    findings, training = report.findings, []
    with findings.catching():
        training = data.files("train")
        report.train = validate_lists(training, read_labels, findings, report.threads)
    with findings.catching(fatal=report.needs_valid):
        if "valid" not in data.values:
            return
        if (places := data.files("valid")) == training:
            warning = data.error("valid", "`valid` is the training list, so validation will flatter the model")
            findings.warnings.append(str(warning))
        else:
            report.valid = validate_lists(places, read_labels, findings, report.threads, report.train)


def _validate_cifar(report: CheckReport, data: DataFile) -> None:
    """CIFAR's batches are checked whole as they are read."""
    for key, result in ("train", report.train), ("valid", report.valid):
        with report.findings.catching(fatal=key == "train" or report.needs_valid):
            if key in data.values:
                result.usable = list(ClassifiedImages.read(data, key).paths)
                result.images = len(result.usable)


def _note_unused(report: CheckReport, data: DataFile, classes: Sequence[int], names: Sequence[str]) -> None:
    for index in classes if report.train.usable else ():
        if not report.train.class_counts[index]:
            name = f" ({names[index]})" if index < len(names) else ""
            report.findings.add(Problem(Kind.UNUSED_CLASS, f"class {index}{name} has none", data.file("train")))


def _usable(report: CheckReport, skip_bad: bool) -> list[str]:
    findings = report.findings
    note("\n".join([*findings.lines(), report.summary()]))
    if findings.errors or not report.train.usable:
        raise DarknetError("training has not started: mend the errors above")
    if findings.file_errors and not skip_bad:
        raise DarknetError("training has not started: mend the errors above, or add -skip_bad to leave those files out")
    if skipped := report.train.images - len(report.train.usable):
        note(f"Going on without {counted(skipped, 'training image')}.")
    return report.train.usable
