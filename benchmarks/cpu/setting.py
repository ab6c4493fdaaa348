"""What the parts of the benchmark share: options, inputs and tables."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from darknet_cli.backends.device import Device
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
HELD_TO_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "OPENCV_CPU_DISABLE": "AVX512_SKX"}


@dataclass
class Setting:
    folder: Path
    peers: Path
    c_darknet: Path | None
    cfg: list[Path] | None
    size: list[int] | None
    batch: int
    threads: int
    rounds: int
    ultralytics: Path | None
    sets: list[Path] | None
    minutes: float
    seeds: int
    peer_minutes: float
    peer_model: str
    darknet_recipe: bool

    @property
    def held_to_avx2(self):
        return os.environ.get("DARKNET_ISA") == "avx2"

    @property
    def environment(self):
        held = HELD_TO_AVX2 if self.held_to_avx2 else {}
        # A core type that was pinned for old builds of OpenBLAS would slow the peers.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
        return {
            **inherited,
            **held,
            "PYTHONPATH": str(ROOT),
            "OMP_NUM_THREADS": str(self.threads),
            "PYTHONWARNINGS": "ignore",
        }

    @property
    def darknet(self):
        return [Path(sys.executable).with_name("darknet"), "-nogpu", "-threads", str(self.threads)]

    def peer(self, module, *arguments):
        return [self.peers.absolute(), "-m", f"benchmarks.cpu.{module}", *map(str, arguments)]

    def cfg_with(self, source, **keys):
        text = source.read_text()
        for key, value in keys.items():
            text = re.sub(rf"(?m)^{key} *=.*", f"{key}={value}", text)
        (self.folder / source.name).write_text(text)
        return self.folder / source.name

    def seeded_network(self, cfg):
        """Random weights that keep every layer's values of order one."""
        architecture, rng = Architecture.read(cfg), np.random.default_rng(0)
        flat = np.empty(architecture.parameter_count, np.float32)
        for array in architecture.parameters:
            if array.role == "weights":
                flat[array.span] = (
                    rng.standard_normal(array.shape.size, "f4") * (array.shape[0] / array.shape.size) ** 0.5
                )
            else:
                flat[array.span] = (
                    1 if array.role in ("scale", "variance") else rng.uniform(-0.1, 0.1, array.shape.size)
                )
        return Network(architecture, flat, Device(gpu=False, threads=self.threads))

    def labelled_images(self, count, classes=80, size=(640, 480), distinct=100):
        """A data file for JPEGs with a photograph's size and grain, and seven boxes each."""
        rng, names = (
            np.random.default_rng(0),
            [f"{size[0]}_class{n % classes}x_{n}" for n in range(min(count, distinct))],
        )
        for name in names:
            layers = [cv2.resize(rng.normal(0, 25, (size[1] // step, size[0] // step, 3)), size) for step in (2, 8, 32)]
            cv2.imwrite(
                str(self.folder / f"{name}.jpg"),
                (sum(layers) + 128).clip(0, 255).astype("u1"),
                [cv2.IMWRITE_JPEG_QUALITY, 90],
            )
            boxes = np.column_stack(
                [rng.integers(0, classes, 7), rng.uniform(0.2, 0.8, (7, 2)), rng.uniform(0.05, 0.4, (7, 2))]
            )
            np.savetxt(self.folder / f"{name}.txt", boxes, "%d %f %f %f %f")
        (self.folder / "list.txt").write_text("".join(f"{names[n % len(names)]}.jpg\n" for n in range(count)))
        (self.folder / "set.names").write_text("".join(f"class{n}x\n" for n in range(classes)))
        keys = f"classes={classes} train=list.txt valid=list.txt names=set.names labels=set.names backup=. results=."
        (self.folder / "set.data").write_text("\n".join([*keys.split(), "eval=coco"]))
        return "set.data"

    def in_turns(self, contenders):
        """The median of what each function returns, as they are called one after another, round after round."""
        rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(self.rounds)]
        return {name: median(each[name] for each in rounds) for name in contenders}


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def print_row(*cells):
    texts = [cell if isinstance(cell, str) else format(cell, ".3g" if cell < 100 else ".0f") for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)
