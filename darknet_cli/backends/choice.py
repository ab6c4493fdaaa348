"""Choosing and opening the device."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from darknet_cli.backends.base import Backend


@dataclass(frozen=True)
class Device:
    """What the user asked for. None leaves a choice to us."""

    gpu: int | Literal[False] | None = None  # `-i N` demands a card, and `-nogpu` (False) declines all.
    threads: int | None = None
    precision: Literal["fp32", "half"] | None = None


@cache
def open_backend(device: Device) -> Backend:
    from darknet_cli.backends.cpu.backend import CpuBackend

    return CpuBackend(device.threads, half=device.precision == "half")
