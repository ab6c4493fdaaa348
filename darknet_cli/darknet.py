"""The functions of Darknet's darknet.py that scripts use. Such a script changes only its import:

    from darknet_cli import darknet

New code is better served by `darknet_cli.Detector`.
"""

from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER as POINTER
from ctypes import c_float as c_float
from ctypes import c_int as c_int
from ctypes import pointer as pointer
from os import PathLike, fsdecode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.api.model import Model, read_data
from darknet_cli.backends.choice import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import Picture, read_image
from darknet_cli.network.detections import Detections
from darknet_cli.network.sifting import suppress
from darknet_cli.tasks.classifier.scoring import Scorer
from darknet_cli.tasks.classifier.views import Views, letterboxed, stretched
from darknet_cli.tasks.detector.boxes import best_classes, rows
from darknet_cli.tasks.detector.drawing import Mark, class_colour, draw_marks
from darknet_cli.tasks.detector.search import Search, Seeker
from darknet_cli.tasks.lettering import Colour

_Path = str | bytes | PathLike[str]
_Box = tuple[float, float, float, float]  # Centre x, centre y, width, height.
_Found = tuple[str, Any, _Box]  # The name, and a probability or a percentage as text.

_device = Device()


class IMAGE:
    """`data`, if given, points at planar floats from 0 to 1: one picture's, or a batch's. They are read in 8 bits."""

    def __init__(self, w: int, h: int, c: int, data: Any = None) -> None:
        self.w, self.h, self.c, self._floats = w, h, c, data
        self._pixels: Picture = np.zeros((h, w, c), np.uint8)

    def _pictures(self, count: int = 1) -> list[Picture]:
        if self._floats is None:
            return [self._pixels] * count
        planar = np.ctypeslib.as_array(self._floats, (count, self.c, self.h, self.w))
        return list(np.rint(255 * planar.clip(0, 1)).astype(np.uint8).transpose(0, 2, 3, 1))


class _Net(Model):
    """Keeps the last picture, as the C network keeps its last outputs."""

    def __init__(self, cfg: str, weights: str) -> None:
        super().__init__(cfg, weights, _device)
        self.detects = bool(self._network.architecture.heads)
        self.last: Picture | None = None
        self._seekers: dict[bool, Seeker] = {}
        self._scorers: dict[Views, Scorer] = {
            views: Scorer(self._network, views, raw=True) for views in (stretched, letterboxed)
        }

    def boxes(self, pictures: Sequence[Picture], thresh: float, hier: float, letter_box: bool) -> list[Detections]:
        if pictures[0].shape[2] != self.channels:
            raise DarknetError(f"the image has {pictures[0].shape[2]} channels, but the network takes {self.channels}")
        with self._turn:
            if letter_box not in self._seekers:
                self._seekers[letter_box] = Seeker(self._network, Search(), letter_box=letter_box)
            return self._seekers[letter_box].find(pictures, Search(thresh, 0, hier))

    def predict(self, picture: Picture, views: Views) -> NDArray[np.float32] | None:
        self.last = picture
        if self.detects:
            return None
        with self._turn:
            outputs: NDArray[np.float32] = self._scorers[views].score([picture])[0]
        return outputs

    def suppress(self, found: Detections, nms: float) -> Detections:
        with self._turn:
            return suppress(found, nms, self._network.store.backend)


class _Boxes:
    """Stands for the C array of DETECTION, which scripts hand from one function to the next."""

    def __init__(self, net: _Net, found: Detections, width: int, height: int) -> None:
        self.net, self.found, self._scale = net, found, np.array([width, height] * 2, np.float32)

    def __len__(self) -> int:
        return len(np.unique(self.found.predictions))

    def listed(self, found: Detections, names: Sequence[str]) -> list[_Found]:
        each = zip(found.classes.tolist(), found.scores.tolist(), (found.boxes * self._scale).tolist(), strict=True)
        return [(names[class_id], score, tuple(box)) for class_id, score, box in each]


class DETNUMPAIR(NamedTuple):
    num: int
    dets: _Boxes


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


def set_gpu(index: int) -> None:
    """For the networks that are loaded from now on."""
    global _device
    _device = Device(index if index >= 0 else False)


def load_network(
    config_file: _Path, data_file: _Path, weights: _Path, batch_size: int = 1
) -> tuple[_Net, list[str], dict[str, Colour]]:
    names = read_data(fsdecode(data_file)).names()
    return load_net(config_file, weights), names, class_colors(names)


def load_net(cfg: _Path, weights: _Path, clear: int = 0, batch: int = 1) -> _Net:
    return _Net(fsdecode(cfg), fsdecode(weights))


def load_meta(path: _Path) -> METADATA:
    names = read_data(fsdecode(path)).names()
    return METADATA(len(names), [name.encode() for name in names])


def network_width(net: _Net) -> int:
    return net.width


def network_height(net: _Net) -> int:
    return net.height


def network_dimensions(net: _Net) -> tuple[int, int]:
    return net.width, net.height


def reset_rnn(net: _Net) -> None:
    net.reset()


def make_image(w: int, h: int, c: int) -> IMAGE:
    return IMAGE(w, h, c)


def copy_image_from_bytes(image: IMAGE, data: bytes) -> None:
    """From interleaved 8-bit pixels. The network expects RGB."""
    pixels = np.frombuffer(data, np.uint8)
    if pixels.size != image.h * image.w * image.c:
        raise DarknetError(f"an image of {image.w} x {image.h} x {image.c} cannot be filled from {pixels.size} bytes")
    image._pixels, image._floats = pixels.reshape(image.h, image.w, image.c).copy(), None


def load_image(path: _Path, w: int = 0, h: int = 0) -> IMAGE:
    """`w` and `h` set the size in which boxes are given. The pixels are resized only once, by the network."""
    picture = read_image(fsdecode(path))
    image = IMAGE(w or picture.shape[1], h or picture.shape[0], 3)
    image._pixels = picture
    return image


def rgbgr_image(image: IMAGE) -> None:
    image._pixels, image._floats = image._pictures()[0][..., ::-1].copy(), None


def detect_image(
    network: _Net,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[_Found]:
    """(name, percentage as text, centre and size in pixels), in the original's order: ascending by that text."""
    boxes = _Boxes(network, network.boxes(image._pictures(), thresh, hier_thresh, False)[0], image.w, image.h)
    if nms:  # Always the plain kind, whatever the cfg's nms_kind.
        do_nms_sort(boxes, 0, len(class_names), nms)
    return sorted(decode_detection(remove_negatives(boxes, class_names)), key=lambda found: found[1])


def predict_image(net: _Net, image: IMAGE) -> NDArray[np.float32] | None:
    """A classifier's outputs. A detector runs in `get_network_boxes`, which brings its thresholds."""
    return net.predict(image._pictures()[0], stretched)


def predict_image_letterbox(net: _Net, image: IMAGE) -> NDArray[np.float32] | None:
    return net.predict(image._pictures()[0], letterboxed)


def get_network_boxes(
    net: _Net, w: int, h: int, thresh: float, hier: float, map: None, relative: int, pnum: Any, letter: int = 0
) -> _Boxes:
    if net.last is None:
        raise DarknetError("call predict_image before get_network_boxes")
    boxes = _Boxes(net, net.boxes([net.last], thresh, hier, bool(letter))[0], *((1, 1) if relative else (w, h)))
    pnum[0] = len(boxes)
    return boxes


def network_predict_batch(
    net: _Net,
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
    size = (1, 1) if relative else (w, h)
    each = [_Boxes(net, found, *size) for found in net.boxes(images._pictures(batch), thresh, hier, bool(letter))]
    return [DETNUMPAIR(len(boxes), boxes) for boxes in each]


def do_nms_sort(detections: _Boxes, num: int, classes: int, thresh: float) -> None:
    detections.found = detections.net.suppress(detections.found, thresh)


def do_nms_obj(detections: _Boxes, num: int, classes: int, thresh: float) -> None:
    """Across classes. Boxes are ranked by their best score, where the original ranks them by objectness."""
    found, best = detections.found, best_classes(detections.found)
    kept = detections.net.suppress(Detections(best.boxes, 0 * best.classes, best.scores, best.predictions), thresh)
    detections.found = rows(found, np.isin(found.predictions, kept.predictions))


def remove_negatives(detections: _Boxes, class_names: Sequence[str], num: int = 0) -> list[_Found]:
    return detections.listed(detections.found, class_names)


def remove_negatives_faster(detections: _Boxes, class_names: Sequence[str], num: int = 0) -> list[_Found]:
    return detections.listed(best_classes(detections.found), class_names)


def decode_detection(detections: Iterable[_Found]) -> list[_Found]:
    return [(name, str(round(100 * probability, 2)), box) for name, probability, box in detections]


def bbox2points(bbox: _Box) -> tuple[int, int, int, int]:
    x, y, width, height = bbox
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def class_colors(names: Iterable[str]) -> dict[str, Colour]:
    return {name: class_colour(number) for number, name in enumerate(names)}


def print_detections(detections: Iterable[_Found], coordinates: bool = False) -> None:
    """As in the original, `left_x` and `top_y` are really the centre."""
    print("\nObjects:")
    for name, confidence, box in detections:
        place = "    (left_x: {:.0f}   top_y:  {:.0f}   width:   {:.0f}   height:  {:.0f})".format(*box)
        print(f"{name}: {confidence}%{place if coordinates else ''}")


def draw_boxes(detections: Iterable[_Found], image: Picture, colors: Mapping[str, Colour]) -> Picture:
    """Draw in place, and give the same array."""
    ids = {name: number for number, name in enumerate(colors)}
    marks = [
        Mark(bbox2points(box), name, ids[name], float(text) / 100, tuple(colors[name]))
        for name, text, box in detections
    ]
    draw_marks(image, marks)
    return image


def _nothing_to_free(*_: object) -> None:
    """Python frees these itself."""


free_image = free_detections = free_batch_detections = free_ptrs = free_network_ptr = _nothing_to_free
load_net_custom = load_net
