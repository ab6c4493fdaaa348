"""A family of small residual networks (He and others, 2016) for short runs, as cfg sections.

They are made of dense 3×3 filters, which Winograd's algorithm makes cheap, and only of layers that AlexeyAB's Darknet
and OpenCV run too.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

Section = tuple[str, dict[str, object]]

ACTIVATION = "swish"
# A prediction can place its centre in the neighbouring cells too, so that nine cells compete for each object.
SCALE_X_Y = 3
_MAX_POOLED_SIDE = 64


class Stages(NamedTuple):
    """A backbone."""

    sections: list[Section]
    outputs: dict[int, tuple[int, int]]  # By stride: the index of the last layer there, and its channels.
    input_channels: int = 3
    side: int = 0  # Of the input that a given classifier was made for.
    may_freeze: bool = False  # Its early layers are trained, and suit any data.

    def up_to(self, stride: int) -> "Stages":
        outputs = {each: output for each, output in self.outputs.items() if each <= stride}
        return self._replace(sections=self.sections[: outputs[stride][0] + 1], outputs=outputs)

    def frozen_up_to(self, stride: int) -> "Stages":
        """The last stage always learns. A frozen one costs a third as much, so a short run gets more iterations."""
        frozen = [each for each in sorted(self.outputs)[:-1] if each <= stride]
        if not (self.may_freeze and frozen):
            return self
        first, sections = self.outputs[frozen[-1]][0] + 1, list(self.sections)
        sections[first] = sections[first][0], sections[first][1] | {"stopbackward": 1}
        return self._replace(sections=sections)


def _conv(filters: int, size: int = 3, stride: int = 1) -> Section:
    keys = {"filters": filters, "size": size, "stride": stride, "pad": 1}
    return "convolutional", {"batch_normalize": 1, **keys, "activation": ACTIVATION}


def _linear(filters: int) -> Section:
    return "convolutional", {"filters": filters, "size": 1, "stride": 1, "pad": 1, "activation": "linear"}


def _shortcut(source: int) -> Section:
    return "shortcut", {"from": source, "activation": "linear"}


def _residual_blocks(filters: int, depth: int) -> list[Section]:
    counts = [2] * (depth // 2) + [1] * (depth % 2)
    return [section for count in counts for section in (*[_conv(filters)] * count, _shortcut(-count - 1))]


def residual_stages(widths: Sequence[int], depths: Sequence[int]) -> Stages:
    """A stage for each stride from 2 up: a strided convolution, and then `depth` more."""
    stages = Stages([], {})
    for level, (filters, depth) in enumerate(zip(widths, depths, strict=True), 1):
        stages.sections.extend([_conv(filters, stride=2), *_residual_blocks(filters, depth)])
        stages.outputs[2**level] = len(stages.sections) - 1, filters
    return stages


def pooled_stages(widths: Sequence[int], depths: Sequence[int], side: int) -> Stages:
    """For classifiers: strided layers down to 32 pixels or so, and then stages that each open with a max-pool."""
    sections, stride = [], 1
    while side // stride >= _MAX_POOLED_SIDE:
        sections.append(_conv(widths[0] // 2 if side // stride >= 2 * _MAX_POOLED_SIDE else widths[0], stride=2))
        stride *= 2
    sections = (sections or [_conv(widths[0])]) + _residual_blocks(widths[0], depths[0])
    for filters, depth in zip(widths[1:], depths[1:], strict=True):
        sections += [_conv(filters), ("maxpool", {"size": 2, "stride": 2}), *_residual_blocks(filters, depth)]
        stride *= 2
    return Stages(sections, {stride: (len(sections) - 1, widths[-1])})


def classifier(stages: Stages, classes: int) -> list[Section]:
    return [*stages.sections, ("avgpool", {}), _linear(classes), ("softmax", {})]


def fpn_detector(
    stages: Stages,
    widths: Mapping[int, int],
    anchors: Mapping[int, Sequence[int]],
    classes: int,
    keys: dict[str, object],
) -> list[Section]:
    """A feature pyramid (FPN; Lin and others, 2017), with a one-anchor [yolo] head at each stride of `anchors`."""
    sections, listed = list(stages.sections), ", ".join(f"{w},{h}" for _, (w, h) in sorted(anchors.items()))

    def carry_on_from(layer: int) -> None:
        if layer != len(sections) - 1:
            sections.append(("route", {"layers": layer}))

    above = None
    for stride in sorted((stride for stride in stages.outputs if stride >= min(anchors)), reverse=True):
        (lateral, channels), filters = stages.outputs[stride], widths[stride]
        if channels != filters:  # A pretrained backbone's.
            carry_on_from(lateral)
            sections.append(_conv(filters, 1))
            lateral = len(sections) - 1
        if above is None:
            carry_on_from(lateral)
        else:
            carry_on_from(above)
            sections += [_conv(filters, 1), ("upsample", {"stride": 2}), _shortcut(lateral), _conv(filters)]
        above = len(sections) - 1
        if stride in anchors:
            head = {"mask": sorted(anchors).index(stride), "anchors": listed, "classes": classes, "num": len(anchors)}
            sections += [_conv(filters), _linear(classes + 5), ("yolo", {**head, "scale_x_y": SCALE_X_Y, **keys})]
    return sections
