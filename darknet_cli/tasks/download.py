"""Fetching published weights. A file takes its name only once it is whole and fits its cfg."""

import http.client
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.weights import Header, open_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.loading import supplied_arrays
from darknet_cli.progress import note, progress

_RELEASES = "https://github.com/AlexeyAB/darknet/releases/download"
_PJREDDIE = "https://pjreddie.com/media/files"
_MEGABYTE = 1_000_000
_TIMEOUT_SECONDS = 60


class Published(NamedTuple):
    folder: str
    model: str
    # A backbone holds only the first so many layers.
    layers: int | None = None


PUBLISHED = {
    "yolov4-tiny.weights": Published(f"{_RELEASES}/darknet_yolo_v4_pre", "yolov4-tiny"),
    "yolov4-tiny.conv.29": Published(f"{_RELEASES}/darknet_yolo_v4_pre", "yolov4-tiny", 29),
    "yolov4.weights": Published(f"{_RELEASES}/darknet_yolo_v3_optimal", "yolov4"),
    "yolov4.conv.137": Published(f"{_RELEASES}/darknet_yolo_v3_optimal", "yolov4", 137),
    "yolov3.weights": Published(_PJREDDIE, "yolov3"),
    "darknet53.conv.74": Published(_PJREDDIE, "yolov3", 74),
    "yolov3-tiny.weights": Published(_PJREDDIE, "yolov3-tiny"),
    "yolov2.weights": Published(_PJREDDIE, "yolov2"),
    "yolov2-tiny.weights": Published(_PJREDDIE, "yolov2-tiny"),
}


def backbone_of(model: str) -> str | None:
    return next((name for name, each in PUBLISHED.items() if each.model == model and each.layers), None)


def download(name: str, folder: Path = Path(), mirror: str | None = None) -> Path:
    """Fetch a file of `PUBLISHED` into `folder`, going on from where an earlier attempt stopped."""
    name = name if name in PUBLISHED else f"{name}.weights"
    if name not in PUBLISHED:
        raise DarknetError(
            f"{name.removesuffix('.weights')!r} is not a published file; choose from {', '.join(PUBLISHED)}"
        )
    published = PUBLISHED[name]
    url = f"{(mirror or published.folder).rstrip('/')}/{name}"
    if not url.startswith(("https://", "http://")):
        raise DarknetError(f"a mirror's address starts with https:// or http://, and {mirror!r} does not")
    architecture = Architecture.read(bundled_file(f"cfg/{published.model}.cfg"))
    layers = architecture.layers[: published.layers]
    values = sum(array.size for array in architecture.stored_arrays(Header(), layers))

    target = prepare_folder(folder) / name
    if target.exists():
        if problem := _mismatch(target, architecture, values):
            raise DarknetError(f"{problem}. Move this file away to download it again", target)
        note(f"{target} is there already")
        return target
    partial = target.with_name(f"{name}.part")
    _fetch(url, partial, 4 * values + 20)
    if problem := _mismatch(partial, architecture, values):
        partial.unlink()
        raise DarknetError(f"{problem}. Nothing was kept", url)
    return partial.replace(target)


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
