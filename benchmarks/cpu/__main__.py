"""The CPU benchmark: ours beside its peers, in turns, in one run. `make bench` sets it up."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.cpu import accuracy, commands, forward, training
from benchmarks.cpu.setting import Setting
from darknet_cli.backends.device import Device, open_backend
from darknet_cli.cores import usable_cores

SPEED = {"forward": forward.run, "training": training.run, "lists": commands.lists, "start": commands.start}
PARTS = SPEED | {"accuracy": accuracy.run}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all but accuracy by default")
    parser.add_argument("--peers", type=Path, required=True, help="the Python that has the peers installed")
    parser.add_argument("--c-darknet", type=Path, help="a C Darknet to time as well")
    parser.add_argument("--cfg", type=Path, nargs="+", help="networks for the forward pass, in place of the usual ones")
    parser.add_argument("--size", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="their input size")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender gets")
    group = parser.add_argument_group("accuracy")
    group.add_argument("--ultralytics", type=Path, help="the Python that has Ultralytics installed")
    group.add_argument("--sets", type=Path, nargs="+", help="folders with data.yaml, images/ and labels/")
    group.add_argument("--minutes", type=float, default=1, help="our budget")
    group.add_argument("--seeds", type=int, default=3, help="our runs on each set")
    group.add_argument("--peer-minutes", type=float, default=4)
    group.add_argument("--peer-model", default="yolo26n")
    group.add_argument("--darknet-recipe", action="store_true", help="also train yolov4-tiny as Darknet does")
    options = vars(parser.parse_args())
    parts = options.pop("parts") or SPEED
    print(open_backend(Device(gpu=False, threads=options["threads"])).description)
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            PARTS[part](Setting(Path(folder), **options))
            sys.stdout.flush()


main()
