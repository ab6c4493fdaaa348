"""A data set's class names, and the boxes of each image whose labels training cannot read as they are."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from darknet_cli.data.findings import Findings
from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.base import FRACTIONS, Annotation, NamedBox
from darknet_cli.formats.dataset_layouts import MAX_UNNAMED_CLASSES, names_file, split_named
from darknet_cli.formats.labels import label_path, read_boxes
from darknet_cli.formats.names import KEPT_CLASSES, read_names
from darknet_cli.tasks.project.matching import Matches
from darknet_cli.tasks.project.merging import merged, paired_names
from darknet_cli.tasks.project.placement import Labelling, placed

_SHOWN_ERRORS = 10


@dataclass
class Labels:
    # Empty if only class ids are known. The boxes' names are then those ids.
    names: list[str]
    # The images whose Darknet labels are right as they are, and where training looks.
    in_place: set[Path] = field(default_factory=set)
    to_convert: dict[Path, Labelling] = field(default_factory=dict)
    # "train", "valid" or "test", where an annotation or its file's name says so.
    split: dict[Path, str] = field(default_factory=dict)


def read_labels(
    images: Sequence[Path],
    files: Sequence[Path],
    names: list[str],
    names_are_final: bool,
    prefer: Sequence[str],
    warnings: list[str],
) -> Labels:
    """`names` are those of Darknet's class ids. Unless they are final, other formats add theirs."""
    findings = Findings()
    matches = Matches(images, files, findings)
    own_names = _own_names(matches.darknet, names, names_are_final)
    kept = _kept_classes(matches.darknet) if not names_are_final else None
    annotated = {each.image for each in matches.labellings}
    labels, darknet = Labels(list(names)), []
    for image, file in matches.darknet.items():
        is_found = file == Path(label_path(image))
        if is_found and image not in annotated and kept is None and own_names(file) == names[: len(own_names(file))]:
            labels.in_place.add(image)
            if matches.labellings:
                with findings.catching():
                    read_boxes(file, len(names) or None)  # A mistaken id must not pass for a class that others add.
            continue
        with findings.catching():
            darknet.append(_darknet_labelling(image, file, own_names(file)))
    labellings = placed(darknet + matches.labellings, findings)
    _raise_any(findings)

    if matches.darknet and matches.labellings:
        labellings = _in_common_names(labellings, labels, matches.darknet)
    for image, group in _by_image(labellings).items():
        with findings.catching():
            labels.to_convert[image] = merged(group, prefer)
        parts = {split_named([each.annotation.subset, each.file.stem]) for each in group if not each.is_sidecar}
        if part := next((each for each in ("valid", "train", "test") if each in parts), None):
            labels.split[image] = part
    _raise_any(findings)

    used = {box.name for each in labels.to_convert.values() for box in each.annotation.boxes}
    if not names_are_final and (labels.names or matches.labellings):
        listed = [name for file in matches.darknet.values() for name in own_names(file) if name not in names]
        declared = [name for name in matches.declared_names if name in used or not matches.darknet]
        labels.names += [
            name for name in dict.fromkeys([*listed, *declared, *sorted(used)]) if name not in labels.names
        ]
        if not labels.in_place:
            # labelme's list of classes starts with two that are none.
            spare = {"__ignore__", "_background_"} if kept is None else set(labels.names) - kept
            labels.names = [name for name in labels.names if name in used or name not in spare]
    warnings += _look_alikes(labels.names) if matches.labellings else []
    warnings += findings.warnings + _left_out([each.annotation for each in labels.to_convert.values()])
    return labels


def _own_names(darknet: dict[Path, Path], names: list[str], are_final: bool) -> Callable[[Path], list[str]]:
    """The names of a label file's ids. labelImg keeps a list in each folder, in the order of first use there."""

    @cache
    def of_folder(folder: Path) -> list[str]:
        return read_names(file) if not are_final and (file := names_file(folder)) else []

    lists = {tuple(of_folder(folder)) for folder in {file.parent for file in darknet.values()}} - {()}
    if not names and lists:
        names += min(lists, key=lambda each: (-len(each), each))
    # One list that differs from the description's is the same classes by other names.
    return (lambda file: of_folder(file.parent) or names) if len(lists) > 1 else lambda _: names


def _kept_classes(darknet: dict[Path, Path]) -> set[str] | None:
    """The classes that `-save_labels` was limited to, if it was for every folder."""
    files = [folder / KEPT_CLASSES for folder in {file.parent for file in darknet.values()}]
    return {name for file in files for name in read_names(file)} if files and all(map(Path.exists, files)) else None


def _darknet_labelling(image: Path, file: Path, names: list[str]) -> Labelling:
    boxes = [
        NamedBox(names[int(label)] if names else f"{label:.0f}", x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        for label, x, y, w, h in read_boxes(file, len(names) or None).tolist()
    ]
    return Labelling(image, file, "darknet", True, Annotation(image.name, FRACTIONS, boxes))


def _by_image(labellings: Sequence[Labelling]) -> dict[Path, list[Labelling]]:
    groups = defaultdict(list)
    for each in labellings:
        groups[each.image].append(each)
    return groups


def _in_common_names(labellings: list[Labelling], labels: Labels, darknet: dict[Path, Path]) -> list[Labelling]:
    """Darknet's classes and other formats' under the same names, going by the images that are labelled in both."""
    pairs = [(group[0], other) for group in _by_image(labellings).values() for other in group[1:]]
    seen = paired_names([pair for pair in pairs if pair[0].format == "darknet"])
    theirs = {box.name for each in labellings if each.format != "darknet" for box in each.annotation.boxes}
    sure = {name: min(others) for name, others in seen.items() if len(others) == 1}
    if labels.names:
        # Such as COCO's motorcycle, which Darknet's list calls motorbike.
        aliases = {other: name for name, other in sure.items() if other not in labels.names and name not in theirs}
        return [each if each.format == "darknet" else _renamed(each, aliases) for each in labellings]
    ids = {int(label) for file in darknet.values() for label in read_boxes(file)[:, 0].tolist()}
    unknown, free = [each for each in sorted(ids) if str(each) not in sure], sorted(theirs - set(sure.values()))
    if len(unknown) == len(free) == 1 and unknown[0] < len(theirs):
        sure[str(unknown.pop())] = free.pop()
    if unknown or len(set(sure.values())) < len(sure) or max(ids, default=0) >= MAX_UNNAMED_CLASSES:
        message = "its labels are partly class ids and partly names, and nothing says which id is which name"
        raise DarknetError(f"{message}; give a names file with -names", next(iter(darknet.values())).parent)
    for index in range(max(ids, default=-1) + 1):
        labels.names.append(sure.get(str(index)) or (free.pop(0) if free else f"class{index}"))
    return [_renamed(each, sure) if each.format == "darknet" else each for each in labellings]


def _renamed(labelling: Labelling, names: dict[str, str]) -> Labelling:
    boxes, ignored = (
        [box._replace(name=names.get(box.name, box.name)) for box in each]
        for each in (labelling.annotation.boxes, labelling.annotation.ignored)
    )
    return labelling._replace(annotation=replace(labelling.annotation, boxes=boxes, ignored=ignored))


def _left_out(annotations: Sequence[Annotation]) -> list[str]:
    counts = {
        "boxes are marked as difficult, a crowd or not to be cared for": sum(len(each.ignored) for each in annotations),
        "shapes are points or lines": sum(each.open_shapes for each in annotations),
    }
    return [f"{count:,} {what}, and are left out" for what, count in counts.items() if count]


def _look_alikes(names: Sequence[str]) -> list[str]:
    """Names that are typed box by box get misspelt. Letters and chess pieces do differ by case alone."""
    first: dict[str, str] = {}
    pairs = [(first.setdefault(name.casefold(), name), name) for name in names if len(name) > 2]
    return [f"{a!r} and {b!r} are two classes; if they are one, spell it one way" for a, b in pairs if a != b]


def _raise_any(findings: Findings) -> None:
    if errors := findings.errors:
        more = [f"and {len(errors) - _SHOWN_ERRORS:,} more"] * (len(errors) > _SHOWN_ERRORS)
        raise DarknetError("\n".join(errors[:_SHOWN_ERRORS] + more))
