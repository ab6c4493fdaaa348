"""Adapting a model's cfg to a data set. Only the lines that must change do, so its comments and layout stay."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.cfg import Section, parse_cfg
from darknet_cli.formats.text import read_text
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.base import SizeError
from darknet_cli.network.loading import class_layers

_SIZE_STEPS = (32, 64, 128)


class CfgChanges(NamedTuple):
    classes: int
    max_batches: int
    max_labels: int
    # Of the typical image.
    image_size: tuple[int, int]
    # Of the network, where the user chose it.
    width: int | None = None
    height: int | None = None
    batch: int | None = None


def read_model(model: str) -> Architecture:
    """A cfg file, or the name of a bundled one."""
    bundled = {file.stem: file for file in bundled_file("cfg").glob("*.cfg")}
    path = Path(model) if Path(model).is_file() else bundled.get(Path(model).name.removesuffix(".cfg"))
    if path is None:
        detectors = ", ".join(sorted(name for name in bundled if name.startswith("yolo")))
        raise DarknetError(f"there is no model {model!r}; give a cfg file, or one of {detectors}")
    architecture = Architecture.read(path)
    if not architecture.heads:
        raise DarknetError("this network is not a detector: it has no [yolo], [region] or [detection] layer", path)
    return architecture


def adapted_cfg(model: Architecture, changes: CfgChanges) -> str:
    """The model's cfg at the first size that its layers accept."""
    *sizes, last = _sizes(model, changes)
    for size in sizes:
        try:
            return _checked(model, _edited(model, changes, *size))
        except SizeError:
            continue
    return _checked(model, _edited(model, changes, *last))


def _sizes(model: Architecture, changes: CfgChanges) -> list[tuple[int, int]]:
    """The images' shape with the model's number of pixels, or the images' own if that is less."""
    net, (width, height) = model.net, changes.image_size
    if changes.width or changes.height:
        scale = changes.width / width if changes.width else (changes.height or 0) / height
    elif any(layer.kind in ("connected", "local") for layer in model.layers):
        return [(net.width, net.height)]
    else:
        scale = min(1, math.sqrt(net.width * net.height / (width * height)))

    def rounded(length: float, step: int) -> int:
        return max(2 * step, round(length * scale / step) * step)

    return [(changes.width or rounded(width, step), changes.height or rounded(height, step)) for step in _SIZE_STEPS]


def _edited(model: Architecture, changes: CfgChanges, width: int, height: int) -> str:
    net, end = model.net, changes.max_batches
    schedule = {"max_batches": end, "policy": "steps", "steps": f"{end * 8 // 10},{end * 9 // 10}", "scales": ".1,.1"}
    edits: list[tuple[Section, dict[str, object]]] = [
        (net.section, {"width": width, "height": height, "burn_in": min(net.burn_in, end // 6), **schedule})
    ]
    # Published files are often set for prediction.
    batch, mini_batch = (64, 4) if net.batch == 1 else (net.batch, net.batch // net.subdivisions)
    if changes.batch or net.batch == 1:
        batch = changes.batch or batch
        mini_batch = max(
            size for size in range(1, mini_batch + 1) if batch % size == 0
        )  # No more memory than the model's.
        edits.append((net.section, {"batch": batch, "subdivisions": batch // mini_batch}))
    shrink = math.sqrt(width * height / (net.width * net.height))
    for head, (feeder, per_class) in zip(model.heads, class_layers(model), strict=True):
        outputs = model.shapes[feeder.index].channels + (changes.classes - head.classes) * per_class
        edits.append((feeder.section, {"output" if feeder.kind == "connected" else "filters": outputs}))
        edits.append((head.section, {"classes": changes.classes}))
        if changes.max_labels > head.max_boxes:
            edits.append((head.section, {"max": changes.max_labels}))
        if shrink < 0.8 and "anchors" in head.section.entries:
            # Anchors as large as a much bigger network's would never be chosen.
            anchors = re.findall(r"[\d.]+", head.section.entries["anchors"].text)
            edits.append((head.section, {"anchors": ",".join(f"{float(each) * shrink:.3g}" for each in anchors)}))
    return _with_keys(read_text(model.path), edits)


def _with_keys(text: str, edits: list[tuple[Section, dict[str, object]]]) -> str:
    lines = re.split(r"\r\n|\r|\n", text)
    for section, keys in edits:
        for key, value in keys.items():
            if key in section.entries:
                lines[section.entries[key].line - 1] = f"{key}={value}"
            else:
                lines[section.line - 1] += f"\n{key}={value}"
    return "\n".join(lines)


def _checked(model: Architecture, text: str) -> str:
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    Architecture(parse_cfg(lines, model.path)).check_trainable()
    return text
