"""What the API's classes share: loading, locking the device, and reading the caller's images."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from numbers import Real
from operator import call
from pathlib import Path

from darknet_cli.api.images import Image, decode, is_one_image, view
from darknet_cli.backends.base import Backend
from darknet_cli.backends.device import Device
from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import find_file
from darknet_cli.formats.datafile import DataFile, names_beside
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import PathName
from darknet_cli.inference.pipeline import Output, Predictor, predict_iterable
from darknet_cli.network.network import Network
from darknet_cli.onnx import ExportOptions, check_export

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

    def _export(self, out: PathName, names: Sequence[str], options: ExportOptions) -> Path:
        check_sizes(batch=options.batch, width=options.width, height=options.height)
        check_export(path := Path(out).expanduser(), options)
        from darknet_cli.onnx.export import export_model, save

        with self._lock:
            model = export_model(self._network, names, options)
        save(model, path)
        return path

    def _decode(self, image: Image, channels: int | None = None) -> ImageArray:
        return decode(image, channels or self.channels)

    def _decode_without_copy(self, image: Image) -> ImageArray:
        return view(image, self.channels)

    def _predict_each(
        self, predictor: Predictor[Output], images: Iterable[Image], errors: dict[int, DarknetError] | None = None
    ) -> Iterator[tuple[ImageArray, Output]]:
        """With `errors`, a bad image is left out and noted there, by its position."""
        if isinstance(images, str | os.PathLike):
            raise DarknetError("expected a list of images, not one path", images)
        if is_one_image(images):
            raise DarknetError("expected a list of images, not one image; pass [image], or use the method for one")

        def attempt(position: int, image: Image) -> ImageArray | None:
            try:
                return self._decode(image)
            except DarknetError as error:
                if errors is None:
                    raise
                errors[position] = error
                return None

        def job(position: int, image: Image) -> Callable[[], ImageArray | None]:
            if isinstance(image, str | os.PathLike | bytes):
                return partial(attempt, position, image)
            decoded = attempt(position, image)  # At once, as a video reader may hand out one array again and again.
            return lambda: decoded

        return predict_iterable(predictor, starmap(job, enumerate(images)), call, self._lock)

    def _names_file(self, names: Names, classes: int) -> DataFile:
        """Without names, a .names file beside the cfg serves, or else each class's number."""
        cfg = Path(self._network.architecture.path)
        if names is None:
            names = names_beside(cfg) or list(map(str, range(classes)))
        if isinstance(names, str | os.PathLike):
            return DataFile.of_names(names)
        return DataFile(cfg, {}, own_names=list(names))


def read_data(path: PathName, names: Sequence[str] = ()) -> DataFile:
    """`names` stand in if the file has none."""
    data = DataFile.read(find_file(path))
    return data if data.has_names() else replace(data, own_names=names)


def check_sizes(**values: int | None) -> None:
    for name, value in values.items():
        if value is not None and value < 1:
            raise DarknetError(f"{name} is at least 1, not {value}")


def check_fractions(**values: float) -> None:
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise DarknetError(f"{name} lies between 0 and 1, but it is {value!r}")


def given_device(device: object) -> Device:
    if device is not None and not isinstance(device, Device):
        raise DarknetError(f"device is a Device, such as Device(gpu=0) or Device(gpu=False), not {device!r}")
    return device or Device()
