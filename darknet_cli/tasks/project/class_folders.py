"""The data side of a classifier's project, from a folder of class folders or a data file."""

from pathlib import Path

from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.data.findings import Findings
from darknet_cli.data.split import split_by_content
from darknet_cli.data.validate import ListStats, check_images, class_reader, summarize
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.cifar import batch_files
from darknet_cli.formats.datafile import DataFile, write_data_file
from darknet_cli.formats.lists import Entry, write_list
from darknet_cli.formats.names import read_names, write_names
from darknet_cli.formats.paths import BESIDE
from darknet_cli.tasks.project.dataset import DataOptions, ProjectData, typical_size
from darknet_cli.tasks.project.lists import listed_from, without_copies

_CIFAR_SIZE = 32, 32


def source_images(source: Path) -> list[str]:
    data = DataFile.read(source)
    return [] if _is_cifar(data) else [image for images in _listed_parts(data).values() for image in images]


def write_classifier_data(source: Path, out: Path, options: DataOptions) -> ProjectData:
    """Write all of a classifier's project but the cfg into `out`, and check every image."""
    data, findings = DataFile.read(source), Findings()
    if not (options.names or data.has_names()):
        raise DarknetError("found no classes: put each class's images in a folder of its name, or give -names", source)
    labels = read_names(options.names) if options.names else data.names("labels")
    if len(labels) < 2:
        raise DarknetError("a classifier needs at least two classes", source)
    if _is_cifar(data):
        places: dict[str, object] = {key: data.file(key).resolve() for key in ("train", "valid")}
        train, valid = (ListStats(images=len(ClassifiedImages.read(data, key))) for key in places)
        size = _CIFAR_SIZE
    else:
        train, valid = _write_lists(data, labels, out, options, findings)
        places, size = {key: f"{BESIDE}{key}.txt" for key in ("train", "valid")}, typical_size(train.usable)
    cfg, data_file, names = (out / f"project.{suffix}" for suffix in ("cfg", "data", "names"))
    write_names(names, labels)
    places |= {"labels": BESIDE + names.name, "backup": BESIDE + prepare_folder(out / "backup").name}
    write_data_file(data_file, {"classes": len(labels), **places, "top": min(5, len(labels))})
    return ProjectData(data_file, cfg, labels, train, valid, size, findings)


def _is_cifar(data: DataFile) -> bool:
    return bool(batch_files(data.file("train"), training=True))


def _listed_parts(data: DataFile) -> dict[str, list[str]]:
    """The training images, and the validation images if the source sets any apart."""
    held_out = (key for key in ("valid", "test") if key in data.values and data.files(key) != data.files("train"))
    return {"train": data.images("train"), "valid": data.images(key) if (key := next(held_out, "")) else []}


def _write_lists(
    data: DataFile, labels: list[str], out: Path, options: DataOptions, findings: Findings
) -> tuple[ListStats, ListStats]:
    parts = {
        key: list(check_images((Entry(image, data.path) for image in images), class_reader(labels), options.threads))
        for key, images in _listed_parts(data).items()
    }
    if parts["valid"]:
        by_image = {Path(each.image): each for each in parts["train"]}
        kept = without_copies(by_image, parts["valid"], findings)
        parts["train"] = [each for each in parts["train"] if Path(each.image) in kept]  # A list may repeat images.
    else:
        pool = parts["train"]
        classes = [each.classes[0] if each.classes else None for each in pool]
        fingerprints = [each.fingerprint for each in pool]
        sides = split_by_content([each.image for each in pool], options.seed, None, classes, fingerprints)
        for key, is_valid in ("train", False), ("valid", True):
            parts[key] = [each for each, side in zip(pool, sides, strict=True) if side == is_valid]
    train = summarize(parts["train"], findings)
    valid = summarize(parts["valid"], findings, train)
    if not train.usable or not valid.usable:
        message = "too few images can be used: each class needs one to train on, and one to validate on"
        raise DarknetError("\n".join([message, *findings.lines()]), data.path)
    folder = data.path if data.path.is_dir() else data.path.parent
    for key, checks in parts.items():
        write_list(
            out / f"{key}.txt", listed_from([Path(each.image).absolute() for each in checks], folder.absolute(), out)
        )
    return train, valid
