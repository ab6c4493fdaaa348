"""What the API's classes share: loading, locking the device, and reading the caller's images."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet_cli.backends.base import Backend
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import find_file
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, from_opencv, read_image
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import PathName
from darknet_cli.inference.pipeline import Output, Predictor, predict_iterable
from darknet_cli.network.network import Network
from darknet_cli.onnx import check_target

Image = PathName | NDArray[Any]
"""A path, or an array as OpenCV holds one: 8-bit grey, BGR or BGRA."""
Names = PathName | Sequence[str] | None
"""A names file, a data file, or the names themselves."""

_registry_lock = threading.RLock()
_device_locks: dict[str, "threading.RLock"] = {}


def _before_fork() -> None:
    """A fork waits for calls in other threads, or the child would inherit locks that nobody is left to release."""
    _registry_lock.acquire()
    for lock in _device_locks.values():
        lock.acquire()


def _after_fork() -> None:
    for lock in (*_device_locks.values(), _registry_lock):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def device_lock(backend: Backend) -> "threading.RLock":
    """The lock to hold while using a device. Back ends with other threads or precision share it."""
    with _registry_lock:
        return _device_locks.setdefault(backend.name, threading.RLock())


class Model:
    def __init__(self, cfg: PathName, weights: PathName | None, device: Device | None) -> None:
        with _registry_lock:
            file = None if weights is None else locate(os.fspath(weights))
            self._network = Network.load(cfg, file, given_device(device), quiet=True)
            self._lock = device_lock(self._network.store.backend)
        net = self._network.architecture.net
        self.width, self.height, self.channels = net.width, net.height, net.channels

    def reset(self) -> None:
        """Have recurrent layers forget the frames so far."""
        with self._lock:
            self._network.reset_state()

    def _export(
        self, out: PathName, names: Sequence[str], nms_options: tuple[float, float, int] | None, **size: int | None
    ) -> Path:
        check_target(path := Path(out).expanduser())
        from darknet_cli.onnx.export import export_model, save
        from darknet_cli.onnx.nms import NmsOptions

        if wrong := [key for key, value in size.items() if value is not None and value < 1]:
            raise DarknetError(f"{wrong[0]} is at least 1, not {size[wrong[0]]}")
        with self._lock:
            model = export_model(self._network, names, nms_options and NmsOptions(*nms_options), **size)
        save(model, path)
        return path

    def _decode(self, image: Image, channels: int | None = None) -> ImageArray:
        if isinstance(image, str | os.PathLike):
            return read_image(locate(os.fspath(image)), channels or self.channels)
        return from_opencv(_checked(image), channels or self.channels)

    def _decode_without_copy(self, image: Image) -> ImageArray:
        """For use within one call. A BGR array is not copied: its channels are swapped on the way to the device."""
        if isinstance(image, np.ndarray) and self.channels == 3 and image.shape[2:] == (3,):
            return _checked(image)[..., ::-1]
        return self._decode(image)

    def _predict_each(
        self, predictor: Predictor[Output], images: Iterable[Image]
    ) -> Iterator[tuple[ImageArray, Output]]:
        if isinstance(images, str | os.PathLike):
            raise DarknetError("expected a list of images, not one path", images)
        if _is_one_image(images):
            raise DarknetError("expected a list of images, not one image; pass [image], or use the method for one")
        # A video reader may hand out one array again and again, so arrays are converted before the next is asked for.
        sources = (image if isinstance(image, str | os.PathLike) else self._decode(image) for image in images)
        return predict_iterable(
            predictor, sources, lambda each: each if isinstance(each, np.ndarray) else self._decode(each), self._lock
        )

    def _names_file(self, names: Names, classes: int) -> DataFile:
        """Without names, a .names file beside the cfg serves, or else each class's number."""
        cfg = Path(self._network.architecture.path)
        if names is None:
            beside = cfg.with_suffix(".names")
            names = beside if beside.is_file() else list(map(str, range(classes)))
        if not isinstance(names, str | os.PathLike):
            return DataFile(cfg, {}, own_names=list(names))
        if Path(names).suffix.lower() in (".data", ".yaml", ".yml"):
            return read_data(names)
        return DataFile(Path(names), {"names": str(find_file(names))})


def read_data(path: PathName, names: Sequence[str] = ()) -> DataFile:
    """`names` stand in if the file has none."""
    data = DataFile.read(find_file(path))
    return data if data.has_names() else replace(data, own_names=names)


def check_fractions(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise DarknetError(f"{name} lies between 0 and 1, but it is {value!r}")


def given_device(device: object) -> Device:
    if device is not None and not isinstance(device, Device):
        raise DarknetError(f"device is a Device, such as Device(gpu=0) or Device(gpu=False), not {device!r}")
    return device or Device()


def _is_one_image(images: object) -> bool:
    """An image array would pass for a list of its rows. A stack of grey images is wider than four channels."""
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4)
    return isinstance(images, bytes) or not isinstance(images, Iterable)


def _checked(image: object) -> NDArray[np.uint8]:
    if not isinstance(image, np.ndarray):
        advice = "; cv2.imread gives None for a file that it cannot read" if image is None else ""
        raise DarknetError(f"an image is a path or a NumPy array, not {type(image).__name__}{advice}")
    if image.dtype != np.uint8 or not image.size or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        wanted = "uint8 of shape (height, width) or (height, width, 1, 3 or 4)"
        raise DarknetError(f"an image array is {wanted}, not {image.dtype} of shape {image.shape}")
    return image
