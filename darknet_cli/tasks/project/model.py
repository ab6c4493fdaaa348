"""Adapting a model's cfg to a data set. Only the lines that must change do, so its comments and layout stay."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.cfg import parse_cfg
from darknet_cli.formats.text import read_text
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.base import SizeError
from darknet_cli.network.loading import class_layers
from darknet_cli.training.recipe import SHORT_RUN_BATCH, Edits, Keys, length_keys, recipe_edits

_SIZE_STEPS = (32, 64, 128)
_LINE_END = re.compile(r"\r\n|\r|\n")
_BUNDLED = {"detector": ("yolo",), "classifier": ("cifar", "darknet", "resnet")}


class CfgChanges(NamedTuple):
    classes: int
    max_labels: int
    # Of the typical image.
    image_size: tuple[int, int]
    # Of the network, where the user chose it.
    width: int | None = None
    height: int | None = None
    batch: int | None = None


def read_model(model: str, command: str, designs: Sequence[str]) -> Architecture:
    """A cfg file, or the name of a bundled one. `designs` are the other names that -model takes."""
    bundled = {file.stem: file for file in bundled_file("cfg").glob("*.cfg")}
    path = Path(model) if Path(model).is_file() else bundled.get(Path(model).name.removesuffix(".cfg"))
    if path is None:
        names = sorted(name for name in bundled if name.startswith(_BUNDLED[command]))
        raise DarknetError(f"there is no model {model!r}; give a cfg file, or one of {', '.join([*designs, *names])}")
    architecture = Architecture.read(path)
    if command == "detector" and not architecture.heads:
        raise DarknetError("this network is not a detector: it has no [yolo], [region] or [detection] layer", path)
    return architecture


def adapted_cfg(model: Architecture, changes: CfgChanges, rate: float | None) -> str:
    """The model's cfg at the first size that its layers accept. With a learning `rate`, it gets the modern recipe."""
    *sizes, last = _sizes(model, changes)
    for size in sizes:
        try:
            return _checked(model, _edited(model, changes, rate, *size))
        except SizeError:
            continue
    return _checked(model, _edited(model, changes, rate, *last))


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


def _edited(model: Architecture, changes: CfgChanges, rate: float | None, width: int, height: int) -> str:
    net = model.net
    edits: Edits = [(net.section, {"width": width, "height": height})]
    edits += (
        recipe_edits(model, rate) if rate else [(net.section, {"policy": "steps", "steps": "1,1", "scales": ".1,.1"})]
    )
    # Published files are often set for prediction.
    batch, mini_batch = (64, 4) if net.batch == 1 else (net.batch, net.batch // net.subdivisions)
    if changes.batch or net.batch == 1:
        batch = changes.batch or batch
        # No more memory than the model's, but enough images for batch norm where the recipe moves fast.
        most = max(mini_batch, SHORT_RUN_BATCH // 2) if rate else mini_batch
        mini_batch = max(size for size in range(1, most + 1) if batch % size == 0)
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


def _with_keys(text: str, edits: Edits) -> str:
    lines = _LINE_END.split(text)
    for section, keys in edits:
        for key, value in keys.items():
            if key in section.entries:
                lines[section.entries[key].line - 1] = f"{key}={value}"
            else:
                lines[section.line - 1] += f"\n{key}={value}"
    return "\n".join(lines)


def with_length(text: str, iterations: int) -> str:
    """The cfg with this `max_batches`, and a schedule to match."""
    net = parsed_cfg(text).net
    keys: Keys = {"max_batches": iterations, "burn_in": min(net.burn_in, iterations // 6)}
    if net.optimizer == "muon":
        keys = length_keys(iterations)
    if net.policy == "steps":
        keys |= {"steps": f"{iterations * 8 // 10},{iterations * 9 // 10}", "scales": ".1,.1"}
    return _with_keys(text, [(net.section, keys)])


def with_max_batches(text: str, iterations: int) -> str:
    return _with_keys(text, [(parsed_cfg(text).net.section, {"max_batches": iterations})])


def for_ranks(text: str, world_size: int, keep_batch: bool) -> str:
    """The cfg with as many mini-batches for each rank."""
    net = parsed_cfg(text).net
    if not net.subdivisions % world_size:
        return text
    keys: Keys = {"batch": net.batch * (1 if keep_batch else world_size), "subdivisions": net.subdivisions * world_size}
    return _with_keys(text, [(net.section, keys)])


def parsed_cfg(text: str, path: Path = Path("project.cfg")) -> Architecture:
    lines = ((number, line.strip()) for number, line in enumerate(_LINE_END.split(text), 1) if line.strip())
    return Architecture(parse_cfg(lines, path))


def _checked(model: Architecture, text: str) -> str:
    parsed_cfg(text, model.path).check_trainable()
    return text
