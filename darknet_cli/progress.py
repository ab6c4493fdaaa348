"""Progress bars, which only a terminal sees."""

import sys
from collections.abc import Callable, Iterable, Sized
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[int, int], None]  # Hears how many items are done, and of how many.


def progress(items: Iterable[T], total: int | None = None, unit: str = "image", label: str = "") -> Iterable[T]:
    """`items`, with a bar on stderr while they are taken."""
    if not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    if total is None and isinstance(items, Sized):
        total = len(items)
    return tqdm(items, desc=label, total=total, unit=unit, leave=False, delay=0.5, dynamic_ncols=True)


def note(message: str) -> None:
    """Write a line to stderr without breaking a bar."""
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"
