"""Finding a folder's images, their labels in whatever format, and any split that it already has."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats.annotations.nearby import IMAGE_FOLDER, files_beside
from darknet_cli.formats.annotations.reading import SUFFIXES
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.dataset_layouts import SPLITS, description_files, is_yaml, only_one, split_named
from darknet_cli.formats.lists import DARKMARK_CACHE, files_under, image_stem, images_under, is_image_name
from darknet_cli.formats.text import read_lines
from darknet_cli.tasks.project.labels import Labels, read_labels


@dataclass
class LabelledFolder:
    folder: Path
    images: list[Path]
    labels: Labels
    # "train", "valid" or "test", for the images that already belong to one.
    split: dict[Path, str]
    warnings: list[str]


def read_labelled_folder(
    path: Path, names: Sequence[str] = (), names_are_final: bool = False, prefer: Sequence[str] = ()
) -> LabelledFolder:
    """`path` is a folder, or the data.yaml or .data file in one. `prefer` settles which of two formats counts.

    Unless the `names` are final, they only stand in where the folder has none.
    """
    warnings: list[str] = []
    folder = folder_of(path)
    data = _description(_unwrapped(folder), warnings) if path.is_dir() else DataFile.read(path, warnings.append)
    split = _listed_split(data, warnings, forgiving=path.is_dir())
    # A folder stands for all that is labelled in it, which a .data file's lists may be too old to know.
    is_whole = not split or (path.is_dir() and not is_yaml(data.path))
    listed = {image.resolve() for image in split} if is_whole else set()
    found = map(Path, images_under(folder)) if is_whole else ()
    images = [*split, *(image for image in found if not listed or image.resolve() not in listed)]
    if not images:
        raise DarknetError("there are no images in this folder or below it", path)
    files = label_files(folder)
    own_names = [] if names_are_final else _names(data, warnings)
    labels = read_labels(images, files, own_names or list(names), names_are_final, prefer, warnings)
    if not (labelled := labels.in_place | labels.to_convert.keys()):
        formats = "no Darknet or KITTI text, VOC or CVAT XML, COCO or LabelMe JSON, or Open Images CSV"
        raise DarknetError("\n".join([f"found no labels for its images: {formats}", *warnings]), path)
    # In a list or a data.yaml, an image without labels is meant as background. Elsewhere it is not labelled yet.
    backgrounds = split.keys() if not data.path.is_dir() and (labels.in_place or is_yaml(data.path)) else set()
    if left_out := [image for image in images if image not in labelled and image not in backgrounds]:
        warnings.append(f"{len(left_out):,} images have no labels, and are left out, such as {left_out[0]}")
    images = [image for image in images if image in labelled or image in backgrounds]
    split = {**_split_by_folder(images, folder), **split, **labels.split, **_image_sets(images, files)}
    return LabelledFolder(folder, images, labels, split, warnings)


def folder_of(path: Path) -> Path:
    return Path(os.path.abspath(path if path.is_dir() else path.parent))  # noqa: PTH100


def label_files(folder: Path) -> list[Path]:
    """All files that may hold labels. Those of a folder called `images` may lie next to it."""
    files = [Path(file) for file in files_under(folder) if file.lower().endswith(SUFFIXES)]
    return files + list(files_beside(folder.parent) if IMAGE_FOLDER.fullmatch(folder.name) else ())


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves its folder inside another."""
    shown = [each for each in folder.iterdir() if each.name[0] != "." and each.name not in ("__MACOSX", "darknet")]
    return shown[0] if len(shown) == 1 and shown[0].is_dir() and any(description_files(shown[0])) else folder


def _description(folder: Path, warnings: list[str]) -> DataFile:
    """The first description whose training images are there, or else the layout, with the names that any gives."""
    stale = []
    for files in description_files(folder):
        usable = []
        for file in files:
            try:
                stale.append(data := DataFile.read(file, warnings.append))
                _originals(data, "train")
                usable.append(data)
            except DarknetError as error:
                if is_yaml(file) and file not in (each.path for each in stale):
                    raise
                warnings.append(f"{error}; so the lists of {file.name} are not used")
        if usable:
            only_one([each.path for each in usable])
            return usable[0]
    layout = DataFile.of_folder(folder)
    names = [] if "names" in layout.values else next(filter(None, (_names(each, []) for each in stale)), [])
    # Subfolders name a classifier's classes, not a detector's.
    return DataFile(folder, layout.values, own_names=names)


def _originals(data: DataFile, key: str) -> list[str]:
    images = data.images(key)
    if DARKMARK_CACHE in Path(images[0]).parts and DARKMARK_CACHE not in data.path.absolute().parts:
        raise data.error(key, f"`{key}` lists DarkMark's resized and tiled copies")
    if not any(is_image_name(image) and Path(image).exists() for image in images):
        raise data.error(key, f"none of the images that `{key}` lists is there")
    return images


def _names(data: DataFile, warnings: list[str]) -> list[str]:
    try:
        return data.names() if data.has_names() else []
    except DarknetError as error:
        if error.path != data.path:
            raise
        warnings.append(str(error))
        layout = DataFile.of_folder(folder_of(data.path))
        return layout.names() if "names" in layout.values else []


def _listed_split(data: DataFile, warnings: list[str], forgiving: bool) -> dict[Path, str]:
    """The lists that a description or the folder's layout gives. An image in both is kept for validation.

    Descriptions often name lists that were never made. If `forgiving`, one may also name images that are gone.
    """
    if data.path.is_dir() and not ("valid" in data.values or "test" in data.values):
        return {}
    lists = {}
    for key in ("test", "train", "valid"):
        try:
            if key in data.values:
                lists[key] = _originals(data, key) if forgiving else data.images(key)
        except DarknetError as error:
            if key == "train" and not forgiving:
                raise
            warnings.append(str(error))
    if lists.get("valid") == lists.get("train"):
        lists.pop("valid", None)
    split = {Path(os.path.abspath(image)): key for key, images in lists.items() for image in images}  # noqa: PTH100
    if forgiving and (gone := {image for image in split if not image.exists()}):
        warnings.append(f"{len(gone):,} listed images are not there, and are left out, such as {min(gone)}")
        return {image: key for image, key in split.items() if image not in gone}
    return split


def _split_by_folder(images: Sequence[Path], folder: Path) -> dict[Path, str]:
    parents = {parent for parent in {image.parent for image in images} if parent.is_relative_to(folder)}
    parts = {parent: split_named(parent.relative_to(folder).parts) for parent in parents}
    return {image: part for image in images if (part := parts.get(image.parent))}


def _image_sets(images: Sequence[Path], files: Sequence[Path]) -> dict[Path, str]:
    """VOC's ImageSets/Main and KITTI's ImageSets. Each is about the images under the folder that holds it."""
    by_stem, split = defaultdict(list), {}
    for image in images:
        by_stem[image_stem(image.name)].append(image)
    for part in ("test", "train", "valid"):
        for file in (each for each in files if each.stem.lower() in SPLITS[part] and each.suffix == ".txt"):
            sets = file.parent.parent if file.parent.name == "Main" else file.parent
            if sets.name == "ImageSets":
                named = (image for _, line in read_lines(file) for image in by_stem.get(image_stem(line), ()))
                split.update({image: part for image in named if image.is_relative_to(sets.parent)})
    return split
