"""HTML as a tree. Text and attributes are escaped when it is written, so no name or path can become markup."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from darknet_cli.formats.atomic import write_atomically

FILE_NAME = "report.html"
# The page needs nothing from elsewhere and no script, so the browser may refuse both.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def tag(kind: str, *children: Element | str, **attributes: str) -> Element:
    """`kind` is a tag's name and then its classes, as in CSS: "td.number"."""
    name, *classes = kind.split(".")
    element = Element(name, attributes | ({"class": " ".join(classes)} if classes else {}))
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def legend(entries: Iterable[tuple[str, str]]) -> Element:
    """From names and their colours."""
    keys = (tag("span", tag("i", style=f"background:{colour}"), name) for name, colour in entries)
    return tag("p.legend", *keys)


def percentage(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}%"


def image_count(images: int, skipped: int) -> str:
    return f"Images: {images:,}{f', and {skipped:,} that could not be used' if skipped else ''}."


def header(title: str, extent: str, remarks: Iterable[str], headlines: Mapping[str, float | None]) -> Element:
    tiles = tag("div.tiles", *(tag("div", tag("b", percentage(share)), name) for name, share in headlines.items()))
    return tag("header", tag("h1", title), tag("p", extent), *(tag("p.remark", text) for text in remarks), tiles)


def section(title: str, about: str, *parts: Element) -> Element:
    return tag("section", tag("h2", title), tag("p", about), *parts)


def write_page(folder: Path, title: str, *body: Element) -> Path:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", files(__package__).joinpath("style.css").read_text(encoding="utf-8")),
    )
    page = "<!DOCTYPE html>\n" + tostring(tag("html", head, tag("body", *body), lang="en"), "unicode", method="html")
    write_atomically(folder / FILE_NAME, page.encode(errors="replace"))  # A path need not be valid text.
    return folder / FILE_NAME
