"""The cfg and names files that come with the package."""

from pathlib import Path

from darknet_cli.formats.text import PathName

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = ("cfg", "data")


def bundled_file(name: PathName) -> Path:
    """Where a file such as cfg/yolov4-tiny.cfg lies: inside an installed package, or beside it in a checkout."""
    root = _PACKAGE / "bundled"
    return (root if root.is_dir() else _PACKAGE.parent) / name


def find_file(path: PathName) -> Path:
    """The path as it stands if that exists, else the bundled file of that name if there is one."""
    path = Path(path).expanduser()
    if len(path.parts) == 2 and path.parts[0] in _FOLDERS and not path.exists() and bundled_file(path).is_file():
        return bundled_file(path)
    return path
