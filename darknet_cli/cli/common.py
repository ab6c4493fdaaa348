"""Arguments and helpers that commands share."""

import os.path
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from darknet_cli.progress import note

if TYPE_CHECKING:
    from darknet_cli.backends.choice import Device
    from darknet_cli.network.network import Network

F = TypeVar("F", bound=Callable[..., Any])


class _File(click.ParamType):
    """A path, with `~` expanded for the shells that do not. The readers say what is wrong with it."""

    name = "file"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        return Path(os.path.expanduser(value))  # noqa: PTH111 (pathlib's raises on a name like "~draft.jpg")


FILE = _File()
FRACTION = click.FloatRange(0, 1)
POSITIVE = click.IntRange(min=1)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several of Click's decorators as one."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


data_argument = click.argument("data", type=FILE)
network_arguments = together(click.argument("cfg", type=FILE), click.argument("weights", type=FILE, required=False))


def open_device() -> "Device":
    """The device that the global flags ask for. Says on stderr which it turned out to be."""
    from darknet_cli.backends.choice import Device, open_backend

    flags = click.get_current_context().find_root().params
    declined = flags["nogpu"] or (flags["gpu"] is not None and flags["gpu"] < 0)  # `-i -1` is Darknet's other -nogpu.
    device = Device(False if declined else flags["gpu"], flags["threads"], flags["precision"])
    note(f"Device: {open_backend(device).description}")
    return device


def load_network(cfg: Path, weights: Path | None) -> "Network":
    """A network for inference, on the device that the global flags ask for."""
    from darknet_cli.network.network import Network

    return Network.load(cfg, weights, open_device())
