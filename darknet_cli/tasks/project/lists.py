"""A project's lists: which side each image is on, and the line that names it."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_cli.data.findings import Findings
from darknet_cli.data.split import split_by_content
from darknet_cli.data.validate import ImageCheck, box_reader, check_images
from darknet_cli.errors import DarknetError
from darknet_cli.formats.lists import Entry
from darknet_cli.formats.paths import BESIDE
from darknet_cli.tasks.project.converted import relative_path
from darknet_cli.tasks.project.sources import LabelledFolder

# Each source image, and the check of the file that stands for it.
Part = dict[Path, ImageCheck]


def listed_from(images: Sequence[Path], folder: Path, out: Path) -> list[str]:
    """The lines of a list in `out`, for images that were found by way of `folder`."""
    real = folder.resolve()  # As `out` is, since `..` does not lead back through a link.
    return [_listed(image, folder, real, out) for image in images]


def list_lines(source: LabelledFolder, links: dict[Path, Path], out: Path) -> dict[str, str]:
    """Each image's line, by its path from the source folder."""
    lines = listed_from([links.get(image, image) for image in source.images], source.folder, out)
    return {relative_path(image, source.folder): line for image, line in zip(source.images, lines, strict=True)}


def _listed(image: Path, folder: Path, real: Path, out: Path) -> str:
    """Relative where the project would be moved with the image, as it lies in or next to the images' folder."""
    if image.is_relative_to(folder):
        image = real / image.relative_to(folder)
    together = image.is_relative_to(out) or (
        image.is_relative_to(real) and (out.is_relative_to(real) or out.parent == real.parent)
    )
    return BESIDE + Path(os.path.relpath(image, out)).as_posix() if together else str(image)


def checked_parts(
    source: LabelledFolder, links: dict[Path, Path], seed: int, threads: int | None, findings: Findings
) -> dict[str, Part]:
    """The images of "train", "valid" and "test". `links` stand for those whose labels were converted."""
    entries = (Entry(str(links.get(image, image)), source.folder) for image in source.images)
    results = check_images(entries, box_reader(len(source.labels.names) or None), threads)
    checks = dict(zip(source.images, results, strict=True))
    parts: dict[str, Part] = {"train": {}, "valid": {}, "test": {}}
    for image, check in checks.items():
        parts[source.split.get(image, "train")][image] = check
    if not parts["train"]:
        # Such as COCO's val2017 alone: that is a name, not a split.
        parts = {"train": dict(checks), "valid": {}, "test": {}}
    if not parts["valid"]:
        parts["valid"], parts["test"] = parts["test"], {}
    pool = parts["train"]
    if parts["valid"]:
        return {**parts, "train": without_copies(pool, parts["valid"].values(), findings)}
    if len(pool) < 2:
        raise DarknetError("one labelled image cannot be split for training and validation", source.folder)
    # Each side needs an image with objects.
    has_objects = [True if each.objects else None for each in pool.values()]
    sides = split_by_content(list(pool), seed, None, has_objects, [each.fingerprint for each in pool.values()])
    parts["valid"] = {image: pool.pop(image) for image, is_valid in zip(list(pool), sides, strict=True) if is_valid}
    if not parts["valid"]:
        findings.warnings.append("no image is left for validation, so scores will be those of the training images")
    return parts


def without_copies(train: Part, valid: Iterable[ImageCheck], findings: Findings) -> Part:
    """The training images but for exact copies of validation images, unless that leaves none."""
    held_out = {each.fingerprint.digest for each in valid if each.fingerprint}
    kept = {
        image: each for image, each in train.items() if not each.fingerprint or each.fingerprint.digest not in held_out
    }
    if kept and (copies := [image for image in train if image not in kept]):
        what = "training images are copies of validation images, and are left out"
        findings.warnings.append(f"{len(copies):,} {what}, such as {copies[0]}")
    return kept or train
