"""Everything that needs a GPU, with no network: python -m benchmarks.gpu_check [SHARED_FOLDER [PART...]]

The parts are tests, conformance, accuracy, turing and benchmark. The middle three need the reference material, which
by default lies in ../shared, and the last needs PyTorch and torchvision.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from darknet_cli.backends.device import Device, gpu_report, open_backend
from darknet_cli.cores import usable_cores
from tests.conformance import failures

ROOT = Path(__file__).resolve().parents[1]
DARKNET = [sys.executable, "-m", "darknet_cli", "-i", "0"]
WORKERS = max(1, usable_cores() * 3 // 4)
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
DESCRIBE = "from darknet_cli.backends.device import *; print(open_backend(Device(gpu=0)).description)"
LEAST_BCCD_MAP = 0.83
MOST_MAP_LOST = 0.003


def run(*command, folder=ROOT, **variables):
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT | variables, capture_output=True, text=True, check=False)


def tests(shared):
    suites = "tests/ops", "tests/cuda", "--ignore", "tests/cuda/test_commands.py"
    done = run(sys.executable, "-m", "pytest", "-q", "--tb=short", "-n", str(min(WORKERS, 6)), *suites, TEST_GPU="0")
    print(done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1])
    return not done.returncode


def conformance(shared):
    return not failures(shared, [*DARKNET, "-precision", "fp32"], WORKERS, ENVIRONMENT)


def _darknet(folder, *arguments):
    done = run(*DARKNET, *arguments, folder=folder)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def _mean_precisions(title, folder, *files):
    reports = (_darknet(folder, "detector", "map", *files, "-precision", precision) for precision in ("fp32", "half"))
    full, half = (float(re.search(r"\(mAP@0.50\) = ([\d.]+)", report)[1]) for report in reports)
    print(f"{title}: mAP@0.5 is {full:.4f} in float32 and {half:.4f} in half precision")
    return full, abs(full - half) <= MOST_MAP_LOST


def accuracy(shared):
    model = [shared / "models" / f"yolo-fastest-1.1.{kind}" for kind in ("cfg", "weights")]
    with tempfile.TemporaryDirectory() as scratch:
        bccd, coco = (Path(scratch, name) for name in ("bccd", "coco"))
        for folder in (bccd, coco):
            folder.mkdir()
            for item in (shared / "data" / folder.name).iterdir():
                (folder / item.name).symlink_to(item)
        start = time.perf_counter()
        _darknet(bccd, "detector", "train", "bccd.data", "bccd-small.cfg", "-dont_show", "-srand", "1")
        print(f"BCCD: trained from nothing, in half precision, in {time.perf_counter() - start:.0f} s")
        reached, close = _mean_precisions(
            "BCCD", bccd, "bccd.data", "bccd-small.cfg", "backup/bccd-small_final.weights"
        )
        _, also_close = _mean_precisions("yolo-fastest-1.1 on COCO", coco, "coco.data", *model)
    return reached >= LEAST_BCCD_MAP and close and also_close


def turing(shared):
    """The same accuracy from Turing's kernels, in float16 with loss scaling, on any later GPU."""
    with mock.patch.dict(ENVIRONMENT, DARKNET_CUDA_ARCH="7.5"):
        # It says float32 if the self-check has failed.
        print(device := run(sys.executable, "-c", DESCRIBE).stdout.strip())
        return device.endswith("half precision") and accuracy(shared)


def benchmark(shared):
    done = run(sys.executable, "-m", "benchmarks.gpu")
    print(done.stdout + done.stderr * bool(done.returncode))
    return not done.returncode


def main(shared=ROOT.parent / "shared", *names):
    shared = Path(shared).resolve()
    parts = {part.__name__: part for part in (tests, conformance, accuracy, turing, benchmark)}
    print(*gpu_report(), f"Device: {open_backend(Device(gpu=0)).description}\n", sep="\n", flush=True)
    failed = []
    for name in names or parts:
        start = time.perf_counter()
        if name in ("conformance", "accuracy", "turing") and not shared.is_dir():
            print(f"== {name}: skipped, as there is no {shared}\n")
            continue
        if not (passed := parts[name](shared)):
            failed.append(name)
        print(f"== {name}: {'passed' if passed else 'FAILED'} in {time.perf_counter() - start:.0f} s\n", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
