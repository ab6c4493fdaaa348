"""Fetching published weights and hub models. A file takes its name only once it is whole and fits its cfg."""

import filecmp
import http.client
import urllib.error
import urllib.request
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from darknet_cli import defaults
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder, write_atomically
from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.datafile import write_data_file
from darknet_cli.formats.names import write_names
from darknet_cli.formats.paths import BESIDE
from darknet_cli.formats.weights import Header, open_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.loading import supplied_arrays
from darknet_cli.progress import note, progress
from darknet_cli.tasks import hub

_ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download"
_HANK_AI = "https://github.com/hank-ai/darknet/releases/download/v2.0"
_PJREDDIE = "https://data.pjreddie.com/files"
_PJREDDIE_OLD = "https://pjreddie.com/media/files"
_YOLOV4_TINY = (f"{_ALEXEYAB}/darknet_yolo_v4_pre", f"{_ALEXEYAB}/yolov4")
_YOLOV4 = (f"{_ALEXEYAB}/darknet_yolo_v3_optimal", f"{_ALEXEYAB}/yolov4")
_MOVE_AWAY = "Move this file away to download it again"
_MEGABYTE = 1_000_000
_TIMEOUT_SECONDS = 60


class Published(NamedTuple):
    folders: tuple[str, ...]  # Tried in this order.
    model: str
    # A backbone holds only the first so many layers.
    layers: int | None = None
    trained_on: str = "COCO"

    @property
    def cfg(self) -> Path:
        return bundled_file(f"cfg/{self.model}.cfg")


PUBLISHED = {
    "yolov7-tiny.weights": Published((f"{_ALEXEYAB}/yolov4", _HANK_AI), "yolov7-tiny"),
    "yolov4-tiny.weights": Published(_YOLOV4_TINY, "yolov4-tiny"),
    "yolov4-tiny.conv.29": Published(_YOLOV4_TINY, "yolov4-tiny", 29),
    "yolov4.weights": Published(_YOLOV4, "yolov4"),
    "yolov4.conv.137": Published(_YOLOV4, "yolov4", 137),
    "yolov3.weights": Published((_PJREDDIE, _HANK_AI), "yolov3"),
    "darknet53.conv.74": Published((_PJREDDIE, _PJREDDIE_OLD), "yolov3", 74),
    "yolov3-tiny.weights": Published((_PJREDDIE, _HANK_AI), "yolov3-tiny"),
    "yolov2.weights": Published((_PJREDDIE, _HANK_AI), "yolov2"),
    "yolov2-tiny.weights": Published((_PJREDDIE, _HANK_AI), "yolov2-tiny"),
    "darknet19.weights": Published((_PJREDDIE, _PJREDDIE_OLD), "darknet19", trained_on="ImageNet"),
    "resnet18.weights": Published((_PJREDDIE, _PJREDDIE_OLD), "resnet18", trained_on="ImageNet"),
}


def backbone_of(model: str) -> str | None:
    return next((name for name, each in PUBLISHED.items() if each.model == model and each.layers), None)


def published_name(name: str) -> str | None:
    """The key of `PUBLISHED` that a user means, who may leave out `.weights`."""
    return next((each for each in (name, f"{name}.weights") if each in PUBLISHED), None)


def download(name: str, folder: Path = Path(), mirror: str | None = None) -> list[Path]:
    """Fetch a published file or a hub model into `folder`. No file that is there changes."""
    if mirror and not mirror.startswith(("https://", "http://")):
        raise DarknetError(f"a mirror's address starts with https:// or http://, and {mirror!r} does not")
    mirror = mirror.rstrip("/") if mirror else None
    if published := published_name(name):
        return [download_published(published, folder, mirror)]
    if hub.is_hub_name(name):
        return _download_from_hub(name, prepare_folder(folder), mirror)
    choices = ", ".join([*PUBLISHED, *hub.EXAMPLES])
    raise DarknetError(f"{name.removesuffix('.weights')!r} is not a published file; choose from {choices}")


def download_published(name: str, folder: Path, mirror: str | None = None) -> Path:
    """Fetch a file of `PUBLISHED` from the first address that has it, going on from where an earlier attempt ended."""
    published = PUBLISHED[name]
    architecture = Architecture.read(published.cfg)
    layers = architecture.layers[: published.layers]
    values = sum(array.size for array in architecture.stored_arrays(Header(), layers))

    target = folder / name
    if target.exists():
        if problem := _mismatch(target, architecture, values):
            raise DarknetError(f"{problem}. {_MOVE_AWAY}", target)
        note(f"{target} is there already")
        return target
    prepare_folder(folder)
    urls, failures = [f"{each}/{name}" for each in ([mirror] if mirror else published.folders)], []
    # Each address has its own part, so that two copies that differ are never spliced.
    parts = [folder / f"{name}{f'.{index + 1}' if index else ''}.part" for index in range(len(urls))]
    for url, partial in zip(urls, parts, strict=True):
        try:
            _fetch(url, partial, 4 * values + 20)
            if problem := _mismatch(partial, architecture, values):
                partial.unlink()
                raise DarknetError(f"{problem}. Nothing was kept", url)
        except DarknetError as error:
            failures.append(f"\n  {error}")
            continue
        partial.replace(target)
        for other in parts:
            other.unlink(missing_ok=True)
        return target
    advice = f"If another server has it as URL/{name}, run: darknet download {name} -mirror URL"
    raise DarknetError(f"cannot download {name}:{''.join(failures)}\n{advice}")


def _download_from_hub(name: str, folder: Path, mirror: str | None) -> list[Path]:
    model, stem = hub.import_model(name, mirror), Path(name).name
    with TemporaryDirectory(prefix=".", suffix=".part", dir=folder) as staging:
        weights, cfg, names, data = (Path(staging, f"{stem}.{kind}") for kind in ("weights", "cfg", "names", "data"))
        model.weights.save(weights)
        write_atomically(cfg, model.cfg)
        try:
            write_names(names, classes := hub.class_names(model, mirror))
            listed = BESIDE + names.name
            write_data_file(data, {"classes": len(classes), "labels": listed, "names": listed, "top": defaults.TOP})
        except DarknetError as error:
            note(f"warning: {error.message}. Without class names there is no data file")
        targets = {file: folder / file.name for file in (data, names, cfg, weights) if file.exists()}
        for file, target in targets.items():
            if target.exists() and not filecmp.cmp(file, target, shallow=False):
                raise DarknetError(f"it differs from that of {name}. {_MOVE_AWAY}", target)
        return [file.replace(target) for file, target in targets.items()]


def _mismatch(path: Path, architecture: Architecture, values: int) -> str | None:
    try:
        file = open_weights(path)
        if file.size != file.size_for(values):
            return f"it has {file.size:,} bytes, and {architecture.path.name} needs {file.size_for(values):,}"
        supplied_arrays(architecture, file, partial=True, resuming=True)
    except DarknetError as error:
        return error.message
    return None


def _fetch(url: str, partial: Path, max_bytes: int) -> None:
    start = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": "darknet-cli"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT_SECONDS) as response:
            # A server may ignore the range, and send everything.
            if not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                start = 0
            _save(response, partial, start, max_bytes)
    except urllib.error.HTTPError as error:
        # 416 says that the part is whole already.
        if error.code != 416 or not start:
            raise DarknetError(f"the server answered {error.code} {error.reason}", url) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "reason", None) or error
        raise DarknetError(f"the download stopped: {reason}. Run the command again to go on with it", url) from None


def _save(response: http.client.HTTPResponse, partial: Path, start: int, max_bytes: int) -> None:
    chunks = iter(lambda: response.read(_MEGABYTE), b"")
    with partial.open("ab" if start else "wb") as file:
        for chunk in progress(chunks, -((start - max_bytes) // _MEGABYTE), "MB", partial.stem):
            file.write(chunk)
            if file.tell() > max_bytes:
                return  # It cannot be the right file, and must not fill the disk.
    if response.length:
        raise ConnectionError("the connection closed early")
