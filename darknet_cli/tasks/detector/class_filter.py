"""`-classes`, `-skip_classes` and `-blur`: from the names or ids that a user gives to class ids."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.boxes import rows
from darknet_cli.inference.detections import Detections
from darknet_cli.media.blur import blur


class ClassChoice(NamedTuple):
    names: Sequence[str]
    shown: list[int] | None  # None for all.
    blurred: list[int]

    @classmethod
    def of(cls, names: Sequence[str], classes: str | None, skip_classes: str | None, blur: Sequence[str]) -> Self:
        lists = [chosen_classes(names, None if text == "all" and text not in names else text, None) for text in blur]
        if not all(lists):
            raise DarknetError("-blur needs class names or ids, or `all`")
        return cls(names, shown_classes(names, classes, skip_classes), [number for each in lists for number in each])

    @property
    def searched(self) -> list[int] | None:
        """A class is blurred even if it is not shown."""
        return None if self.shown is None else self.shown + self.blurred

    def apply(self, image: ImageArray, detections: Detections) -> Detections:
        """For the detections of the searched classes: blur the image in place, and give those that are shown."""
        if not self.blurred:
            return detections
        blur(image, detections.boxes[np.isin(detections.classes, self.blurred)])
        return detections if self.shown is None else rows(detections, np.isin(detections.classes, self.shown))


def shown_classes(names: Sequence[str], wanted: str | None, skipped: str | None = None) -> list[int] | None:
    """`chosen_classes`, or None for all. Unless they are wanted, Darknet's `dont_show` names are hidden."""
    chosen = chosen_classes(names, wanted, skipped)
    shown = [number for number in chosen if wanted is not None or not names[number].startswith("dont_show")]
    return None if wanted is None and len(shown) == len(names) else shown


def chosen_classes(names: Sequence[str], wanted: str | None, skipped: str | None) -> list[int]:
    """The ids in a list such as "person,16,5-8", or else all of them, without those in a second list."""
    chosen = range(len(names)) if wanted is None else _listed_ids(names, wanted)
    return sorted(set(chosen).difference(_listed_ids(names, skipped or "")))


def _listed_ids(names: Sequence[str], text: str) -> Iterator[int]:
    for word in [text] if text in names else filter(None, map(str.strip, text.split(","))):
        if word not in names and (ends := re.fullmatch(r"(\d{1,9})-(\d{1,9})", word)):
            first, last = sorted(class_ids(names, int(end))[0] for end in ends.groups())
            yield from range(first, last + 1)
        else:
            yield from class_ids(names, word)


def class_ids(names: Sequence[str], word: str | int) -> list[int]:
    """A number is an id. Text is a name if it can be, which several classes may share, and else an id."""
    if word in names:
        return [number for number, name in enumerate(names) if name == word]
    word = str(word)
    if word.isdecimal() and int(word) < len(names):
        return [int(word)]
    from difflib import get_close_matches

    advice = "".join(f" Did you mean '{name}'?" for name in get_close_matches(word, names, n=1))
    raise DarknetError(f"'{word}' is neither a class name nor an id from 0 to {len(names) - 1}.{advice}")
