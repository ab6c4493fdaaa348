"""The report's two tables: the classes, and the confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from darknet_cli.tasks.detector.report.curves import RECALLS, THRESHOLDS, ClassCurves
from darknet_cli.tasks.detector.report.markup import tag
from darknet_cli.tasks.detector.report.mistakes import BACKGROUND

MAX_IN_MATRIX = 100
MAX_BEFORE_DENSE = 24
_OTHERS = -2
_COLUMNS = ("Class", "AP", "", "Curve", "Objects", "Found", "False alarms", "Best F1", "at threshold")


def class_table(classes: Sequence[ClassCurves]) -> Element:
    ranked = sorted(classes, key=lambda each: (-each.score.ap, -each.score.objects))
    head = tag("thead", tag("tr", *(tag("th", title) for title in _COLUMNS)))
    return tag("div.scroll", tag("table.classes", head, tag("tbody", *map(_class_row, ranked))))


def _class_row(curves: ClassCurves) -> Element:
    score, best = curves.score, curves.counts.best
    points = zip(60 * RECALLS[::5], 18 - 18 * curves.precisions[::5], strict=True)
    outline = tag("polygon", points="0,18 " + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) + " 60,18")
    cells: list[Element | str] = [
        f"{100 * score.ap:.1f}%" if score.objects else "–",
        tag("div.bar", tag("div", style=f"width:{100 * score.ap:.1f}%")),
        tag("svg", outline, width="60", height="18"),
        *(f"{count:,}" for count in (score.objects, score.true_positives, score.false_positives)),
        *(("–", "–") if best is None else (f"{curves.counts.f1[best]:.2f}", f"{THRESHOLDS[best]:.2f}")),
    ]
    return tag("tr", tag("th", score.name), *(tag("td", cell) for cell in cells))


def confusion_table(confusion: Counter[tuple[int, int]], names: Sequence[str]) -> Element:
    """Of the classes that occur. Past the limit, the rarest share one row and column."""
    uses: Counter[int] = Counter()
    for pair, count in confusion.items():
        uses.update(dict.fromkeys(set(pair) - {BACKGROUND}, count))
    titles = {number: names[number] for number in sorted(dict(uses.most_common(MAX_IN_MATRIX)))}
    titles |= ({_OTHERS: "(other classes)"} if len(uses) > MAX_IN_MATRIX else {}) | {BACKGROUND: "(nothing)"}
    cells: Counter[tuple[int, ...]] = Counter()
    for pair, count in confusion.items():
        cells[tuple(number if number in titles else _OTHERS for number in pair)] += count

    rows = [tag("tr", tag("td"), *(tag("th", tag("span", title), title=title) for title in titles.values()))]
    for labelled, title in titles.items():
        total, row = sum(cells[labelled, detected] for detected in titles), tag("tr", tag("th", title, title=title))
        for detected, other in titles.items():
            is_right = labelled == detected != _OTHERS
            row.append(_cell(cells[labelled, detected], total, is_right, f"{title}, detected as {other}"))
        rows.append(row)
    return tag("div.scroll", tag("table.matrix" + ".dense" * (len(titles) > MAX_BEFORE_DENSE), *rows))


def _cell(count: int, total: int, is_right: bool, meaning: str) -> Element:
    if not count:
        return tag("td")
    shade = f"background:rgb(var(--{'right' if is_right else 'wrong'}) / {0.15 + 0.6 * count / total:.2f})"
    return tag("td", str(count), style=shade, title=f"{meaning}: {count} of {total}")
