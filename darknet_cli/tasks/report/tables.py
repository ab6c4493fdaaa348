"""The two tables of a report: the classes, and the confusion matrix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from darknet_cli.tasks.report.markup import section, tag

BACKGROUND = -1
"""The class of the object behind a false positive, and of the detection of a missed object."""

MAX_IN_MATRIX = 100
MAX_BEFORE_DENSE = 24
MAX_CONFUSIONS = 5
_OTHERS = -2


def class_table(columns: Sequence[str], rows: Iterable[Sequence[Element | str]]) -> Element:
    """Each row starts with its class's name."""
    head = tag("thead", tag("tr", *(tag("th", title) for title in columns)))
    body = (tag("tr", tag("th", name), *(tag("td", cell) for cell in cells)) for name, *cells in rows)
    return tag("div.scroll", tag("table.classes", head, tag("tbody", *body)))


def bar(share: float) -> Element:
    return tag("div.bar", tag("div", style=f"width:{100 * share:.1f}%"))


def confusion_section(
    about: str, confusion: Counter[tuple[int, int]], names: Sequence[str], has_background: bool = False
) -> Element:
    """`confusion` counts by the labelled class and the predicted one."""
    confusions = [
        f"{names[labelled]} as {names[predicted]} ({count:,})"
        for (labelled, predicted), count in confusion.most_common()
        if len({labelled, predicted, BACKGROUND}) == 3
    ]
    if confusions:
        about += f" Most often mixed up: {', '.join(confusions[:MAX_CONFUSIONS])}."
    return section("Confusion matrix", about, confusion_table(confusion, names, has_background))


def confusion_table(confusion: Counter[tuple[int, int]], names: Sequence[str], has_background: bool) -> Element:
    """Of the classes that occur. Past the limit, the rarest share one row and column."""
    uses: Counter[int] = Counter()
    for pair, count in confusion.items():
        uses.update(dict.fromkeys(set(pair) - {BACKGROUND}, count))
    titles = {number: names[number] for number in sorted(dict(uses.most_common(MAX_IN_MATRIX)))}
    titles |= {_OTHERS: "(other classes)"} if len(uses) > MAX_IN_MATRIX else {}
    titles |= {BACKGROUND: "(nothing)"} if has_background else {}
    cells: Counter[tuple[int, ...]] = Counter()
    for pair, count in confusion.items():
        cells[tuple(number if number in titles else _OTHERS for number in pair)] += count

    rows = [tag("tr", tag("td"), *(tag("th", tag("span", title), title=title) for title in titles.values()))]
    for labelled, title in titles.items():
        total, row = sum(cells[labelled, predicted] for predicted in titles), tag("tr", tag("th", title, title=title))
        for predicted, other in titles.items():
            is_right = labelled == predicted != _OTHERS
            row.append(_cell(cells[labelled, predicted], total, is_right, f"{title}, taken for {other}"))
        rows.append(row)
    return tag("div.scroll", tag("table.matrix" + ".dense" * (len(titles) > MAX_BEFORE_DENSE), *rows))


def _cell(count: int, total: int, is_right: bool, meaning: str) -> Element:
    if not count:
        return tag("td")
    shade = f"background:rgb(var(--{'right' if is_right else 'wrong'}) / {0.15 + 0.6 * count / total:.2f})"
    return tag("td", str(count), style=shade, title=f"{meaning}: {count} of {total}")
