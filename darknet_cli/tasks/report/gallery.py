"""Galleries of mistakes, with their images inside the page. No name is drawn into them: a browser has better fonts."""

import base64
import heapq
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar
from xml.etree.ElementTree import Element

import cv2

from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, as_image, encode_image
from darknet_cli.tasks.report.markup import section, tag

Mistake = TypeVar("Mistake")

SHOWN = 12
SIDE = 320  # Of an image, in pixels.


class Worst(Generic[Mistake]):
    """The worst mistakes so far, worst first. Of equal ones, the earlier stays."""

    def __init__(self) -> None:
        self._kept: list[tuple[float, Mistake]] = []

    def add(self, severity: float, mistake: Mistake) -> None:
        self._kept = heapq.nlargest(SHOWN, [*self._kept, (severity, mistake)], itemgetter(0))

    def mistakes(self) -> list[Mistake]:
        return [mistake for _, mistake in self._kept]


class Figure(NamedTuple):
    path: str
    title: str
    reason: str
    draw: Callable[[], ImageArray]


def gallery(title: str, about: str, figures: Iterable[Figure], *keys: Element) -> Element:
    if shown := list(prefetch(_figure, figures, None)):
        return section(title, about, *keys, tag("div.gallery", *shown))
    return section(title, "There are none.")


def thumbnail(image: ImageArray) -> ImageArray:
    longest = max(image.shape[:2])
    size = [max(side * SIDE // longest, 1) for side in image.shape[1::-1]]
    return as_image(cv2.resize(image, size, interpolation=cv2.INTER_AREA if longest > SIDE else cv2.INTER_CUBIC))


def _figure(figure: Figure) -> Element:
    try:
        data = base64.b64encode(encode_image(figure.draw())).decode()
        image = tag("img", src=f"data:image/jpeg;base64,{data}", alt=figure.title)
    except DarknetError as error:  # The file has gone since it was scored.
        image = tag("p", error.message)
    caption = tag("figcaption", tag("b", figure.title), f": {figure.reason}", tag("small", figure.path))
    return tag("figure", image, caption)
