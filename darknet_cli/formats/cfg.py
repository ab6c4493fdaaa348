"""The grammar of a .cfg file: sections of `key=value` lines. What the keys mean is up to `layers`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName, read_lines

MAX_BYTES = 16 << 20
MAX_SECTIONS = 10_000
MAX_KEYS = 1000

_HEADER = re.compile(r"\[([^][]*)\]\s*(?:(?:[#;]|//).*)?")
_ORDER = "the order of the arguments is: data file (if the command takes one), cfg, weights"
_OTHER_FILES = {".weights": "a weights file", ".data": "a data file", ".names": "a names file"}


class Entry(NamedTuple):
    text: str
    line: int


class Section(NamedTuple):
    name: str
    entries: dict[str, Entry]
    path: Path
    line: int

    def error(self, message: str, key: str | None = None) -> DarknetError:
        """An error that points at the key's line, or at the heading if the section lacks that key."""
        return DarknetError(message, self.path, self.entries[key].line if key in self.entries else self.line)


class Cfg(NamedTuple):
    sections: list[Section]
    warnings: list[DarknetError]


def read_cfg(path: PathName) -> Cfg:
    path = Path(path)
    try:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise DarknetError(f"this is too large for a cfg file (the limit is {MAX_BYTES >> 20} MB)", path)
        return parse_cfg(read_lines(path, errors="replace"), path)  # Comments come in every encoding.
    except DarknetError:
        if path.is_file() and (kind := _OTHER_FILES.get(path.suffix.lower())):
            raise DarknetError(f"this seems to be {kind}, where a cfg is expected; {_ORDER}", path) from None
        raise


def parse_cfg(lines: Iterable[tuple[int, str]], path: Path) -> Cfg:
    """`lines` are numbered and stripped, and none is blank."""
    cfg = Cfg([], [])
    for number, line in lines:
        if line.startswith(("#", ";", "//")):
            continue
        if line.startswith("["):
            _add_section(cfg, line, path, number)
        elif cfg.sections:
            _add_entry(cfg, line, path, number)
        elif line.startswith("<"):
            raise DarknetError("this is a web page, not a cfg; download the raw file", path, number)
        else:
            raise DarknetError(f"a cfg starts with [net], not with {line[:40]!r}; {_ORDER}", path, number)
    if not cfg.sections:
        raise DarknetError("this cfg has no sections; it must start with [net]", path)
    return cfg


def _add_section(cfg: Cfg, line: str, path: Path, number: int) -> None:
    if not (header := _HEADER.fullmatch(line)):
        raise DarknetError(f"{line[:40]!r} is not a section heading such as [convolutional]", path, number)
    if len(cfg.sections) > MAX_SECTIONS:
        raise DarknetError(f"a network may have at most {MAX_SECTIONS:,} layers", path, number)
    cfg.sections.append(Section(header[1].strip(), {}, path, number))


def _add_entry(cfg: Cfg, line: str, path: Path, number: int) -> None:
    key, equals, text = (part.strip() for part in line.split("#")[0].partition("="))
    key, entries = "".join(key.split()), cfg.sections[-1].entries
    if len(entries) >= MAX_KEYS:
        raise DarknetError(f"a section may have at most {MAX_KEYS:,} keys", path, number)
    if not equals:
        cfg.warnings.append(DarknetError(f"{line[:40]!r} is not `key=value`, and is ignored", path, number))
    elif not text:
        cfg.warnings.append(DarknetError(f"{key}= has no value, and is ignored", path, number))
    elif (first := entries.setdefault(key, Entry(text, number))).text != text:
        message = f"{key}={text} is ignored, as line {first.line} has already set {key}={first.text}"
        cfg.warnings.append(DarknetError(message, path, number))


def format_cfg(sections: Iterable[tuple[str, dict[str, object]]]) -> str:
    """The text of a cfg with these section names and keys."""
    return "\n".join(
        "".join([f"[{name}]\n", *(f"{key}={value}\n" for key, value in keys.items())]) for name, keys in sections
    )
