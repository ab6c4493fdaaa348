"""Arguments and helpers that commands share."""

import math
import os.path
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from darknet_cli import defaults
from darknet_cli.errors import DarknetError
from darknet_cli.progress import note

if TYPE_CHECKING:
    from darknet_cli.backends.device import Device
    from darknet_cli.formats.datafile import DataFile
    from darknet_cli.network.network import Network

F = TypeVar("F", bound=Callable[..., Any])


class _File(click.Path):
    """A path, with `~` expanded for the shells that do not. The readers say what is wrong with it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return Path(os.path.expanduser(value))  # noqa: PTH111 (pathlib's raises on a name like "~draft.jpg")


class _Fraction(click.FloatRange):
    name = "fraction"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):  # It passes any range test, and then finds nothing.
            self.fail(f"{value} is not a number.", param, ctx)
        return number


FILE = _File()
FRACTION = _Fraction(0, 1)
POSITIVE = click.IntRange(min=1)
PORT = click.IntRange(-1, 65535)  # −1 is off, and 0 is any free port.


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several of Click's decorators as one."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


data_argument = click.argument("data", type=FILE)
network_arguments = together(click.argument("cfg", type=FILE), click.argument("weights", type=FILE, required=False))
models_arguments = together(click.argument("cfg", type=FILE), click.argument("weights", type=FILE, nargs=-1))
score_options = together(
    click.option("-out", type=FILE, help="Save the scores as JSON."),
    click.option(
        "-report", type=FILE, metavar="DIR", help="Write DIR/report.html, with confusions and worst mistakes."
    ),
)
skip_classes_option = click.option("-skip_classes", metavar="A,B,...", help="Leave out these classes, as in cat,2,5-8.")
images_argument = click.argument("images", nargs=-1)
demo_options = together(
    click.argument("video", required=False),
    click.option("-c", "camera", type=click.IntRange(0, 1 << 20), default=0, help="The camera, if no video is named."),
    click.option("-s", "skip", type=click.IntRange(min=0), default=0, help="Frames to skip after each one used."),
    click.option("-time_limit_sec", type=click.FloatRange(min=0), default=0, help="Stop after so long; 0 for never."),
    click.option(
        "-reconnect_sec",
        type=click.FloatRange(min=0),
        default=defaults.RECONNECT_SEC,
        help="Give a live source that drops so long to come back.",
    ),
    click.option("-out_filename", type=FILE, help="Save the annotated video (.mp4, .avi, .mkv, .webm)."),
    click.option("-prefix", metavar="PREFIX", help="Save each annotated frame as PREFIX_00000001.jpg and so on."),
    click.option("-json_file_output", type=FILE, help="Save the results as JSON."),
    click.option("-mjpeg_port", type=PORT, default=-1, help="Serve the annotated video, for a browser."),
    click.option("-json_port", type=PORT, default=-1, help="Serve the results as a growing JSON array."),
    click.option("-host", default="127.0.0.1", help="The address on which those ports listen."),
    click.option("-dont_show", is_flag=True, help="Open no window."),
    click.option("-dontdraw_bbox", is_flag=True, help="Leave the frames as they are."),
    click.option("-benchmark", is_flag=True, help="Print only the frame rate, and open no window."),
)


def chosen_device() -> "Device":
    """What the global flags ask for."""
    from darknet_cli.backends.device import Device

    flags = click.get_current_context().find_root().params
    declined = flags["nogpu"] or (flags["gpu"] is not None and flags["gpu"] < 0)  # `-i -1` is Darknet's other -nogpu.
    return Device(False if declined else flags["gpu"], flags["threads"], flags["precision"])


def open_device(device: "Device | None" = None) -> "Device":
    """That device, or else the chosen one, after saying on stderr which it turned out to be."""
    from darknet_cli.backends.device import open_backend

    device = device or chosen_device()
    note(f"Device: {open_backend(device).description}")
    return device


def read_data(path: Path) -> "DataFile":
    from darknet_cli.formats.bundled import find_file
    from darknet_cli.formats.datafile import DataFile

    return DataFile.read(find_file(path))


def load_network(cfg: Path, weights: Path | None, device: "Device | None" = None) -> "Network":
    """A network for inference, by default on the device that the global flags ask for."""
    from darknet_cli.layers.architecture import Architecture
    from darknet_cli.network.network import Network

    if weights is None and Architecture.read(cfg).parameters:
        raise DarknetError("name a weights file after the cfg; without one the results would be random", cfg)
    return Network.load(cfg, weights, open_device(device))


def load_models(cfg: Path, files: Sequence[Path], device: "Device") -> Iterator[tuple[str, "Network"]]:
    """Each weights file's name and network, loaded when its turn comes. A cfg applies to the weights after it."""
    from darknet_cli.network.network import Network

    if len(files) < 2:
        yield str(files[0] if files else cfg), load_network(cfg, files[0] if files else None, device)
        return
    models = []
    for file in files:
        if file.suffix.lower() == ".cfg":
            cfg = file
        elif file.exists():
            models.append((cfg, file))
        else:
            raise DarknetError("no such file", file)
    if files[-1] == cfg:
        raise DarknetError("name this cfg's weights after it", cfg)
    open_device(device)
    for own_cfg, weights in models:
        note(f"Scoring {weights}")
        yield str(weights), Network.load(own_cfg, weights, device, quiet=True)
