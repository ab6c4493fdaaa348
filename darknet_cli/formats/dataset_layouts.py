"""Data sets that come without a .data file: Ultralytics' data.yaml, and the folders that labelling tools export."""

import glob
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from os.path import exists
from pathlib import Path
from typing import Any, NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.lists import CONVERTED, DARKMARK_CACHE, is_image_name, is_project
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import read_text

# What other tools call the lists of a .data file.
SPLITS = {"train": ("train", "training"), "valid": ("valid", "val", "validation"), "test": ("test",)}
# Roboflow's, labelImg's and CVAT's.
_NAMES_FILES = ("_darknet.labels", "classes.txt", "*.names", "labels.txt")
MAX_UNNAMED_CLASSES = 10_000


class Description(NamedTuple):
    # The keys of a .data file. A list may be made of several places, one on each line.
    values: dict[str, str]
    names: list[str]


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def split_named(texts: Iterable[str]) -> str | None:
    """The first of `SPLITS` that is a word of these names."""
    words = [word for text in texts for word in re.findall(r"[a-z]+", text.lower())]
    return next((key for word in words for key, spellings in SPLITS.items() if word in spellings), None)


def description_files(folder: Path) -> Iterator[list[Path]]:
    """The folder's own .data or YAML files, in groups of equal rank from the first."""
    usual = "*.data", "data.yaml", "dataset.yaml", "data.yml"
    yield from filter(None, (_matches(folder, pattern) for pattern in usual))
    others = [file for file in _matches(folder, "*.y*ml") if file.name not in usual and _describes_a_set(file)]
    if others:
        yield others


def _describes_a_set(path: Path) -> bool:
    with suppress(DarknetError):
        keys = _read_yaml(path).keys()
        return "train" in keys and bool(keys & {"names", "nc"})
    return False


def only_one(files: list[Path]) -> Path:
    if len(files) > 1:
        message = f"the folder holds both {files[0].name} and {files[1].name}; name one of them"
        raise DarknetError(message, files[0].parent)
    return files[0]


def folders_above_labels(folder: Path) -> list[Path]:
    """A folder of label files, and those above it as far as the one that holds `labels/`."""
    folders = [folder, *folder.parents[:3]]
    depth = next((index + 1 for index, each in enumerate(folders) if each.name.lower() == "labels"), 0)
    return folders[: depth + 1]


def names_file(labels: Path) -> Path | None:
    """The class names that a labelling tool left for this folder of label files."""
    return next(filter(None, (_first_names_file([each]) for each in folders_above_labels(labels))), None)


def _first_names_file(folders: Sequence[Path]) -> Path | None:
    return next((file for name in _NAMES_FILES for folder in folders for file in _matches(folder, name)), None)


def describe_folder(folder: Path) -> Description:
    """Without a `train` part, all of the folder is one. Without a names file, subfolders are a classifier's classes."""
    values = {key: str(place) for key, words in SPLITS.items() if (place := next(_splits(folder, words), None))}
    train = Path(values.setdefault("train", str(folder)))
    if train == folder:
        values = {"train": str(folder)}
    places = folder, train, folder / "labels", folder / "images", folder / "labels" / train.name
    if names := _first_names_file(places):
        return Description({**values, "names": str(names)}, [])
    folders = (each for each in _matches(train, "*") if each.is_dir() and not is_project(each))
    classes = [each.name for each in folders if each.name not in ("__MACOSX", DARKMARK_CACHE, CONVERTED)]
    layout = {"images", "labels", "jpegimages", "annotations"}.intersection(map(str.lower, classes))
    return Description(values, [] if layout or len(classes) < 2 else classes)


def _splits(folder: Path, words: tuple[str, ...]) -> Iterator[Path]:
    for word in words:
        for name in word, word.capitalize():
            # Beside test.jpg, test.txt is a label file and no list.
            lists = [] if any(map(is_image_name, _matches(folder, f"{name}.*"))) else [folder / f"{name}.txt"]
            yield from filter(Path.exists, (*lists, folder / name, folder / "images" / name))


def _matches(folder: Path, pattern: str) -> list[Path]:
    # Unlike pathlib's, this glob passes over hidden files.
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder))]  # noqa: PTH207


def describe_yaml(path: Path) -> Description:
    document = _read_yaml(path)
    values = {}
    for key, words in SPLITS.items():
        if given := next((document[word] for word in words if document.get(word)), None):
            places = _texts(given if isinstance(given, list) else [given], key, path)
            values[key] = "\n".join(_place(place, document.get("path"), path) for place in places)
    names = document.get("names") or []
    if isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise DarknetError("the ids under `names` must run from 0 without a gap", path)
        names = [names[str(index)] for index in range(len(names))]
    if not names:
        count = str(document.get("nc"))
        if not (re.fullmatch("[0-9]{1,9}", count) and 0 < int(count) <= MAX_UNNAMED_CLASSES):
            raise DarknetError("`names` is missing; list the classes under it", path)
        names = [f"class_{index}" for index in range(int(count))]
    if isinstance(shape := document.get("kpt_shape"), list) and shape[1:] == ["2"]:
        raise DarknetError("key points without a visibility would be taken for polygons; export the boxes alone", path)
    return Description(values, [unicodedata.normalize("NFC", name) for name in _texts(names, "names", path)])


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # This loader leaves every value as text, so that a class called `no` or `007` keeps its name.
        document = yaml.load(read_text(path).expandtabs(2).replace("\N{NO-BREAK SPACE}", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "it cannot be parsed"
        raise DarknetError(f"this is not valid YAML: {problem}", path, mark and mark.line + 1) from None
    if not isinstance(document, dict):
        raise DarknetError("expected the keys `train`, `val` and `names`", path)
    return {key.lower(): value for key, value in document.items()}


def _texts(values: object, key: str, path: Path) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) and value for value in values):
        raise DarknetError(f"`{key}` must be a list of plain entries, none of them empty", path)
    return values


def _place(text: str, root: object, path: Path) -> str:
    """`path:` often describes another machine, and Roboflow writes `../train` for the folder beside the file."""
    text = text.replace("\\", "/")
    roots = [path.parent / root, Path(locate(root))] if isinstance(root, str) else []
    readings = [*(each / text for each in roots), path.parent / text.removeprefix("../"), path.parent / text]
    if text.startswith("../datasets/"):
        # Such as ../datasets/pets/images/train, which leads from where Ultralytics was installed.
        parts = text.split("/")
        readings += [path.parent.joinpath(*parts[start:]) for start in range(2, len(parts) - 1)]
    return str(next(filter(exists, readings), text))
