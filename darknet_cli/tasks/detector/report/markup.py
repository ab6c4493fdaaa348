"""HTML as a tree. Text and attributes are escaped when it is written, so no name or path can become markup."""

from collections.abc import Iterable
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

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


def document(title: str, *body: Element) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", files(__package__).joinpath("style.css").read_text(encoding="utf-8")),
    )
    return "<!DOCTYPE html>\n" + tostring(tag("html", head, tag("body", *body), lang="en"), "unicode", method="html")
