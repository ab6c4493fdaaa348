"""What detectors' and classifiers' scores share: the mark on training images, rankings, and JSON."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.tasks.json_array import open_json_array

SIGNIFICANCE = 0.05
TRAINING_LIST = "These are the training images, so the score says nothing about new ones. Give `valid` its own list."


class Place(NamedTuple):
    model: int
    p_value: float | None  # Of its difference from the best.


def training_remarks(share: float) -> list[str]:
    """The mark of a score whose images are, by that share, training images."""
    partly = f"{100 * share:.3g}% of these images are training images too, which flatters the score."
    return [TRAINING_LIST if share == 1 else partly] if share else []


def unlabelled_remarks(unlabelled: Sequence[str], images: int) -> list[str]:
    """The mark of a score for which some images had no label file."""
    return [
        f"Images without a label file count as showing nothing: {len(unlabelled):,} of {images:,}, such as {first}."
        for first in unlabelled[:1]
    ]


def rank(scores: Sequence[float], images: Sequence[int], p_value: Callable[[int, int], float]) -> list[Place]:
    """Best first. Any pair of models could have ended at the extremes, so Bonferroni's correction counts all pairs."""
    if len(set(images)) > 1:
        raise DarknetError("the models cannot be compared, as files of the `valid` list changed meanwhile")
    best, *others = sorted(range(len(scores)), key=lambda model: -scores[model])
    pairs = math.comb(len(scores), 2)
    return [Place(best, None), *(Place(model, min(1.0, pairs * p_value(best, model))) for model in others)]


def ranking_table(places: Sequence[Place], names: Sequence[str], scores: Sequence[float], heading: str) -> str:
    width, lines = max(map(len, names)), [f"\n {heading}"]
    for number, (model, p_value) in enumerate(places, 1):
        line = f" {number:2}. {names[model]:<{width}}  {100 * scores[model]:6.2f} %"
        if p_value is not None:
            verdict = "worse than the best" if p_value < SIGNIFICANCE else "within chance of the best"
            p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
            line += f"  {100 * (scores[model] - scores[places[0].model]):+6.2f}  {p_text}  {verdict}"
        lines.append(line)
    return "\n".join(lines)


def write_ranking(path: Path, places: Sequence[Place], names: Sequence[str], records: Sequence[dict[str, Any]]) -> None:
    with open_json_array(path, b",\n", b"\n]\n") as append:
        for model, p_value in places:
            append(json.dumps({"weights": names[model], "p_value": p_value} | records[model], indent=2).encode())
