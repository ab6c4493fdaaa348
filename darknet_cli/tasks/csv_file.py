"""CSV files that are written as they grow, and that a spreadsheet opens safely."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from darknet_cli.formats.paths import as_text
from darknet_cli.tasks.file_names import protect

Row = Sequence[str | float | None]


@contextmanager
def open_csv(path: Path, header: Row = (), suffix: str = ".csv") -> Iterator[Callable[[Iterable[Row]], None]]:
    """Gives a function that appends rows. It replaces only a file that ends in `suffix`."""

    def append(rows: Iterable[Row]) -> None:
        writer.writerows([_as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        file.flush()  # Scripts follow the file while it grows.

    protect(path, suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Excel knows UTF-8 only by its byte order mark. A file without a header is for programs.
    with path.open("w", encoding="utf-8-sig" if header else "utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\r\n" if header else "\n")
        append([header] if header else [])
        yield append


def _as_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from taking the text for a formula."""
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + as_text(text)
