"""The functions of Darknet's darknet.py that scripts use. Such a script changes only its import:

    from darknet_cli import darknet

New code is better served by `darknet_cli.Detector`.
"""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER as POINTER
from ctypes import c_char_p as c_char_p
from ctypes import c_float as c_float
from ctypes import c_int as c_int
from ctypes import pointer as pointer
from os import PathLike, fsdecode
from typing import Any, NamedTuple

import numpy as np

from darknet_cli import defaults
from darknet_cli.api.bindings.boxes import BOX as BOX
from darknet_cli.api.bindings.boxes import DETECTION as DETECTION
from darknet_cli.api.bindings.boxes import Box, DetectionArray, DetectionTuple
from darknet_cli.api.bindings.image import IMAGE as IMAGE
from darknet_cli.api.bindings.image import resized
from darknet_cli.api.bindings.net import DetectRequest, Net, Outputs
from darknet_cli.api.model import read_data
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, read_image
from darknet_cli.inference.boxes import corners
from darknet_cli.inference.preprocess import letterbox
from darknet_cli.inference.views import letterboxed, stretched
from darknet_cli.media.drawing import LabelledBox, class_colour, draw_labelled_boxes
from darknet_cli.media.text import Colour

_Path = str | bytes | PathLike[str]

_THRESH = 0.5  # The original's functions have a default of their own.

_device = Device()


class DETNUMPAIR(NamedTuple):
    num: int
    dets: DetectionArray


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


def set_gpu(index: int) -> None:
    """For the networks that are loaded from now on."""
    global _device
    _device = Device(index if index >= 0 else False)


def init_cpu() -> None:
    """The engine sets itself up."""


def set_verbose(flag: bool) -> None:
    """The library prints nothing, whatever this says."""


def set_output_stream(path: _Path) -> None:
    """The library prints nothing, so there is nothing to send there."""


def version_string() -> bytes:
    from importlib.metadata import version

    return version("darknet-cli").encode()


def show_version_info() -> None:
    print(f"darknet-cli {version_string().decode()}")


def add_skipped_class(net: Net, class_id: int) -> None:
    net.skipped_classes.add(class_id)


def del_skipped_class(net: Net, class_id: int) -> None:
    net.skipped_classes.discard(class_id)


def clear_skipped_classes(net: Net) -> None:
    net.skipped_classes.clear()


def load_network(
    config_file: _Path, data_file: _Path, weights: _Path, batch_size: int = 1
) -> tuple[Net, list[str], dict[str, Colour]]:
    names = read_data(fsdecode(data_file)).names()
    return load_net(config_file, weights), names, class_colors(names)


def load_net(cfg: _Path, weights: _Path, clear: int = 0, batch: int = 1) -> Net:
    return Net(fsdecode(cfg), fsdecode(weights), _device)


def load_meta(path: _Path) -> METADATA:
    names = read_data(fsdecode(path)).names()
    return METADATA(len(names), [name.encode() for name in names])


def network_width(net: Net) -> int:
    return net.width


def network_height(net: Net) -> int:
    return net.height


def network_dimensions(net: Net, *outputs: c_int) -> tuple[int, int]:
    """In hank-ai's fork, the caller passes integers to be set to the width, height and channels."""
    for output, value in zip(outputs, (net.width, net.height, net.channels), strict=False):
        getattr(output, "contents", getattr(output, "_obj", output)).value = value  # Or a pointer, or `byref`.
    return net.width, net.height


def reset_rnn(net: Net) -> None:
    net.reset()


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c)


def copy_image_from_bytes(image: IMAGE, data: bytes | c_char_p) -> None:
    """From interleaved 8-bit pixels. The network expects RGB."""
    size = image.h * image.w * image.c
    pixels = np.frombuffer(ctypes.string_at(data, size) if isinstance(data, c_char_p) else data, np.uint8)
    if pixels.size != size:
        raise DarknetError(f"an image of {image.w} x {image.h} x {image.c} cannot be filled from {pixels.size} bytes")
    image.fill(pixels.reshape(image.h, image.w, image.c).copy())


def load_image(path: _Path, w: int = 0, h: int = 0, c: int = 3) -> IMAGE:
    """`w` and `h` set the size in which boxes are given. The pixels are resized only once, by the network."""
    decoded = read_image(fsdecode(path), c or 3)
    image = IMAGE(w or decoded.shape[1], h or decoded.shape[0], c or 3)
    image.fill(decoded)
    return image


def letterbox_image(image: IMAGE, w: int, h: int) -> IMAGE:
    return IMAGE(w, h, image.c, resized(image.image(), w, h, letterbox(image.w, image.h, w, h)))


def rgbgr_image(image: IMAGE) -> None:
    image.fill(image.image()[..., ::-1].copy())


def detect_image(
    network: Net,
    class_names: Sequence[str] | METADATA,
    image: IMAGE,
    thresh: float = _THRESH,
    hier_thresh: float = defaults.HIER,
    nms: float = defaults.NMS,
    debug: bool = False,
) -> list[Any]:
    """(name, percentage as text, centre and size in pixels), in the original's order: ascending by that text.

    With `load_meta`'s result in place of the names, it is the function of before 2020, whose results are `detect`'s.
    """
    boxes = DetectionArray(network, DetectRequest(image.image(), thresh, hier_thresh, False), image.w, image.h)
    if nms:  # Always the plain kind, whatever the cfg's nms_kind.
        boxes.suppress_by_class(nms)
    if isinstance(class_names, METADATA):
        return _best_first(boxes, class_names)
    return sorted(decode_detection(boxes.listed(class_names)), key=lambda each: each[1])


def detect(
    net: Net,
    meta: METADATA,
    image: _Path,
    thresh: float = _THRESH,
    hier_thresh: float = defaults.HIER,
    nms: float = defaults.NMS,
    debug: bool = False,
) -> list[tuple[bytes, float, Box]]:
    """Of pjreddie's module, which letterboxes: (name, probability, centre and size in pixels), best first."""
    loaded = load_image(image)
    boxes = DetectionArray(net, DetectRequest(loaded.image(), thresh, hier_thresh, True), loaded.w, loaded.h)
    if nms:
        boxes.suppress_by_objectness(nms)
    return _best_first(boxes, meta)


def _best_first(boxes: DetectionArray, meta: METADATA) -> list[tuple[bytes, float, Box]]:
    detections = boxes.listed([name.decode() for name in meta.names])
    return sorted(((name.encode(), score, box) for name, score, box in detections), key=lambda each: -each[1])


def classify(net: Net, meta: METADATA, im: IMAGE) -> list[tuple[bytes, float]]:
    """Of pjreddie's module: (name, probability) for every class, best first."""
    if (outputs := predict_image_letterbox(net, im)) is None:
        raise DarknetError("this network is a detector; call detect")
    return sorted(zip(meta.names, outputs.tolist(), strict=False), key=lambda each: -each[1])


def predict_image(net: Net, image: IMAGE) -> Outputs:
    """A classifier's outputs. A detector runs in `get_network_boxes`, which brings its thresholds."""
    return net.predict(image.image(), stretched)


def predict_image_letterbox(net: Net, image: IMAGE) -> Outputs:
    return net.predict(image.image(), letterboxed)


def network_predict(net: Net, data: Any) -> Outputs:
    """`predict_image` for planar floats of the network's size."""
    return net.predict_floats(data)


def get_network_boxes(
    net: Net, w: int, h: int, thresh: float, hier: float, map: None, relative: int, pnum: Any, letter: int = 0
) -> DetectionArray:
    if net.last is None:
        raise DarknetError("call predict_image before get_network_boxes")
    boxes = _boxes(net, DetectRequest(net.last, thresh, hier, bool(letter)), w, h, map, relative)
    pnum[0] = len(boxes)
    return boxes


def make_network_boxes(net: Net) -> DetectionArray:
    """Only C code could fill the original's array."""
    raise DarknetError("make_network_boxes has no use here; get_network_boxes makes the array and fills it")


def network_predict_batch(
    net: Net,
    images: IMAGE,
    batch: int,
    w: int,
    h: int,
    thresh: float,
    hier: float,
    map: None,
    relative: int,
    letter: int,
) -> list[DETNUMPAIR]:
    arrays = images.batch(net.shape(batch))
    each = [_boxes(net, DetectRequest(image, thresh, hier, bool(letter)), w, h, map, relative) for image in arrays]
    return [DETNUMPAIR(len(boxes), boxes) for boxes in each]


def _boxes(net: Net, request: DetectRequest, width: int, height: int, class_map: None, relative: int) -> DetectionArray:
    if class_map is not None:
        raise DarknetError("a class map is not supported here; pass None, or use `darknet detector valid`")
    return DetectionArray(net, request, *((1, 1) if relative else (width, height)))


def do_nms_sort(detections: DetectionArray, num: int, classes: int, thresh: float) -> None:
    detections.suppress_by_class(thresh)


def do_nms_obj(detections: DetectionArray, num: int, classes: int, thresh: float) -> None:
    detections.suppress_by_objectness(thresh)


def remove_negatives(detections: DetectionArray, class_names: Sequence[str], num: int = 0) -> list[DetectionTuple]:
    return detections.listed(class_names)


def remove_negatives_faster(
    detections: DetectionArray, class_names: Sequence[str], num: int = 0
) -> list[DetectionTuple]:
    return detections.listed(class_names, only_best=True)


def non_max_suppression_fast(detections: Sequence[Sequence[Any]], overlap_thresh: float) -> list[Sequence[Any]]:
    """For tuples that end with a box. The lowest box goes first, and drops those that it covers by that share."""
    edges = corners(np.array([each[-1] for each in detections], np.float32).reshape(-1, 4))
    starts, ends = edges[:, :2], edges[:, 2:] + 1  # The original counts the pixels at both ends.
    shared = (np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)).clip(0).prod(axis=2)
    covers = shared > overlap_thresh * (ends - starts).prod(axis=1)
    kept: list[int] = []
    for index in np.argsort(ends[:, 1], kind="stable")[::-1].tolist():
        if not covers[kept, index].any():
            kept.append(index)
    return [detections[index] for index in kept]


def decode_detection(detections: Iterable[DetectionTuple]) -> list[DetectionTuple]:
    return [(name, str(round(100 * probability, 2)), box) for name, probability, box in detections]


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    x, y, width, height = bbox
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    return {name: class_colour(number) for number, name in enumerate(names)}


def print_detections(detections: Iterable[DetectionTuple], coordinates: bool = False) -> None:
    """As in the original, `left_x` and `top_y` are really the centre."""
    print("\nObjects:")
    for name, confidence, box in detections:
        place = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})".format(*box)
        print(f"{name}: {confidence}%{place if coordinates else ''}")


def draw_boxes(detections: Iterable[DetectionTuple], image: ImageArray, colors: Mapping[str, Colour]) -> ImageArray:
    """Draw in place, and give the same array."""
    ids = {name: number for number, name in enumerate(colors)}
    marks = [
        LabelledBox(bbox2points(box), name, ids[name], _probability(score), tuple(colors[name]))
        for name, score, box in detections
    ]
    draw_labelled_boxes(image, marks)
    return image


def _probability(score: str | float) -> float:
    """Scripts draw both what `remove_negatives` gives and what `decode_detection` makes of it."""
    return float(score) / 100 if isinstance(score, str) or score > 1 else score


def _nothing_to_free(*_: object) -> None:
    """Python frees these itself."""


free_image = free_detections = free_batch_detections = free_ptrs = free_network_ptr = _nothing_to_free
load_net_custom = load_net
version_short = version_string
predict = network_predict
