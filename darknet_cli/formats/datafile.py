"""The .data file, which names a data set's lists, class names and output folders."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from os.path import exists, isdir, realpath, splitext
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.formats import dataset_layouts
from darknet_cli.formats.atomic import prepare_folder, write_atomically
from darknet_cli.formats.bundled import find_file
from darknet_cli.formats.lists import read_list
from darknet_cli.formats.names import read_names
from darknet_cli.formats.paths import is_foreign, locate
from darknet_cli.formats.text import PathName, read_lines, without_comment
from darknet_cli.progress import note

# Where Darknet looks when a key is absent.
_DEFAULT_FILES = {
    "train": ("data/train.txt", "data/train.list"),
    "test": ("data/test.list",),
    "names": ("data/names.list",),
    "labels": ("data/labels.list",),
}
_ORDER = "the data file comes first; the order of the arguments is data, cfg, weights"
_NAMES_SUFFIXES = ".names", ".txt", ".list", ".labels"
_STANDS_IN = {"valid": "train", "names": "labels", "labels": "names"}
_KEYS = (
    *("classes", "train", "valid", "test", "names", "labels", "backup", "results", "eval", "map", "top"),
    *("difficult", "leaves", "saveweights", "savelast", "tree", "tag", "alphabet"),
)
_SPELLINGS = {word: key for key, words in dataset_layouts.SPLITS.items() for word in words}


def _warn(message: str) -> None:
    note(f"warning: {message}")


@dataclass(frozen=True)
class DataFile:
    """Files are looked for only when asked for: prediction must not need the training list."""

    path: Path
    values: Mapping[str, str]
    lines: Mapping[str, int] = field(default_factory=dict)
    # Class names that come with the description itself, not from a names file.
    own_names: Sequence[str] = ()
    is_names_file: bool = False
    _done: set[str] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def read(cls, path: PathName, warn: Callable[[str], None] = _warn) -> "DataFile":
        """Read a .data file, an Ultralytics data.yaml, a names file, or the folder of a project or an export."""
        path = Path(_located(str(path)))
        if isdir(path):  # noqa: PTH112 (unlike Path.is_dir, it accepts any text)
            if not (own := next(dataset_layouts.description_files(path), None)):
                return cls.of_folder(path)
            path = dataset_layouts.only_one(own)
        data = cls._read_file(path)
        for key in data.values:
            if key not in _KEYS:
                warn(str(data.error(key, f"`{key[:60]}` is ignored: {_why_ignored(key)}")))
        return data

    @classmethod
    def of_folder(cls, folder: Path) -> "DataFile":
        """What the folder's layout says, whatever data file it holds."""
        found = dataset_layouts.describe_folder(folder)
        return cls(folder, found.values, own_names=found.names)

    @classmethod
    def of_names(cls, path: PathName) -> "DataFile":
        """For where names are asked for: any file but a .data or YAML file is a names file."""
        path = find_file(path)
        if path.is_dir() or path.suffix.lower() == ".data" or dataset_layouts.is_yaml(path):
            return cls.read(path)
        return cls(path, {}, own_names=read_names(path), is_names_file=True)

    @classmethod
    def _read_file(cls, path: Path) -> "DataFile":
        if dataset_layouts.is_yaml(path):
            found = dataset_layouts.describe_yaml(path)
            return cls(path, found.values, own_names=found.names)
        if path.suffix.lower() in _NAMES_SUFFIXES and not any("=" in line for _, line in read_lines(path)):
            return cls.of_names(path)
        if path.suffix.lower() == ".weights" or ".conv." in path.name:
            raise DarknetError(f"this is a weights file, but {_ORDER}", path)
        values: dict[str, str] = {}
        lines: dict[str, int] = {}
        for number, line in read_lines(path):
            if line[0] in "#;":
                continue
            if line.startswith("["):
                raise DarknetError(f"this is a cfg file, but {_ORDER}", path, number)
            key, equals, value = line.partition("=")
            if not equals:
                raise DarknetError(f"expected `key = value`, as in a .data file, not {line[:60]!r}", path, number)
            key, value = key.strip().lower(), _bare(value)
            if value and key not in values:
                values[key], lines[key] = value, number
        for word, key in _SPELLINGS.items():
            if word in values and key not in values:
                values[key], lines[key] = values.pop(word), lines.pop(word)
        return cls(path, values, lines)

    def first_time(self, step: str) -> bool:
        """For what a run is to do once, however often it scores the set."""
        is_new = step not in self._done
        self._done.add(step)
        return is_new

    def error(self, key: str, message: str) -> DarknetError:
        return DarknetError(message, self.path, self.lines.get(key))

    def text(self, key: str, default: str = "") -> str:
        return self.values.get(key, default)

    def integer(self, key: str, default: int) -> int:
        if key not in self.values:
            return default
        if not (match := re.fullmatch(r"\+?(\d{1,18})(?:\.0*)?\s*(?:[#;].*)?", self.values[key])):
            raise self.error(key, f"`{key}` must be a whole number, not {self.values[key][:60]!r}")
        return int(match[1])

    def file(self, key: str) -> Path:
        """The existing file or folder that `key` names."""
        return self.files(key)[0]

    def files(self, key: str) -> list[Path]:
        """A data.yaml may name several. `train` stands in for `valid`, and `labels` and `names` for each other."""
        given = next((each for each in (key, _STANDS_IN.get(key)) if each in self.values), None)
        if self.is_names_file:
            raise self.error(key, f"a names file has no `{key}` list; give a .data file or a project's folder")
        if given is None:
            for default in _DEFAULT_FILES.get("train" if key == "valid" else key, ()):
                if Path(default).exists():
                    return [Path(default)]
            if self.path.is_dir():
                raise self.error(key, f"found no `{key}` in this folder; write a .data file that names it")
            raise self.error(key, f"`{key}` is missing; add a line `{key} = PATH`")
        places = [_located(text, self.path) for text in self.values[given].split("\n")]
        for missing in filterfalse(exists, places):
            message = f"`{given}` names {missing[:200]!r}, which is neither in the working folder nor beside this file"
            raise self.error(given, message)
        return list(map(Path, places))

    def images(self, key: str) -> list[str]:
        return [image for place in self.files(key) for image in read_list(place)]

    def training_share(self, key: str = "valid") -> float:
        """The share of `key`'s images that the `train` list has too."""
        try:
            images = set(map(realpath, self.images(key)))
            return len(images.intersection(map(realpath, self.images("train")))) / len(images)
        except DarknetError:
            return 0.0

    def has_names(self) -> bool:
        return bool(self.own_names or self.values.keys() & {"names", "labels"})

    def names(self, key: str = "names", classes: int | None = None) -> list[str]:
        """The class names; with key="labels", a classifier's labels. There must be `classes` of them, if given."""
        names = list(self.own_names) or _names_in(self.file(key))
        if classes is not None and len(names) != classes:
            message = f"there are {len(names)} class names, but the network has {classes} classes; make them agree"
            raise DarknetError(message, self.path if self.own_names else self.file(key))
        return names

    def shown_names(self, classes: int) -> list[str]:
        """The names to print for a network's classes. Spare ones do no harm there."""
        if len(names := self.names()) <= classes:
            return self.names(classes=classes)
        _warn(f"{self.path}: there are {len(names)} class names for {classes} classes, so the first are used")
        return names[:classes]

    def output_folder(self, key: str) -> Path:
        """The `backup` or `results` folder, created and tried."""
        if "\0" in self.text(key):
            raise self.error(key, f"`{key}` is not a folder's name")
        text = self.text(key)
        if not is_foreign(text):
            return prepare_folder(locate(text, self.path) if text else key)
        # A path that is yet to be made looks like another machine's. The training list tells which it is.
        if is_foreign(self.text("train")) or not Path(text).is_absolute():
            found = locate(text, self.path)
            text = found if isdir(found) else str(self.path.parent / Path(found).name)  # noqa: PTH112
            _warn(f"`{key}` names a folder of another machine, so {text} is used")
        return prepare_folder(text)


def _why_ignored(key: str) -> str:
    from difflib import get_close_matches

    if key in _SPELLINGS:
        return f"`{_SPELLINGS[key]}` is given too"
    return "there is no such key" + "".join(f"; did you mean `{each}`?" for each in get_close_matches(key, _KEYS, 1))


def names_beside(cfg: PathName) -> Path | None:
    """The .names file with the cfg's name and folder."""
    path = Path(f"{splitext(locate(str(cfg)))[0]}.names")  # noqa: PTH122 (pathlib's raises on a name like ".")
    return path if path.is_file() else None


def _located(text: str, named_in: Path | None = None) -> str:
    found = locate(text, named_in)
    return str(find_file(found)) if re.fullmatch(r"(cfg|data)/[\w.-]{1,100}", found) else found


def _names_in(path: Path) -> list[str]:
    return dataset_layouts.describe_yaml(path).names if dataset_layouts.is_yaml(path) else read_names(path)


def _bare(value: str) -> str:
    quoted = re.fullmatch(r"""\s*(["'])(.*?)\1\s*(?:[#;].*)?""", value)
    return quoted[2] if quoted else re.split(r"\s;", without_comment(value), maxsplit=1)[0].strip()


def write_data_file(path: PathName, values: Mapping[str, object]) -> None:
    texts = {key: str(value) for key, value in values.items()}
    lines = (f"{key} = {text}\n" if _bare(f" {text}") == text else f'{key} = "{text}"\n' for key, text in texts.items())
    write_atomically(path, "".join(lines))
