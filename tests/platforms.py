"""Other platforms, emulated on Linux for x86-64: python -m tests.platforms [PLATFORM...] [PART...] [PYTEST ARGUMENT...]

The platforms are cortex-a72 and cortex-a76 (qemu) and wine. The parts are `commands`, whose results must be this
machine's, and `tests`. It installs the emulators with apt-get, and into build/platforms a Python from conda-forge
(with micromamba) and our dependencies for each. Emulation shows neither speed nor Arm's weaker memory order.

A compiler under qemu is ten times slower. So only the Cortex-A72's commands use one, and this machine's Python
cross-compiles all other kernels for Arm, with the same Numba and LLVM.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import chdir
from functools import partial
from importlib.metadata import version
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import NamedTuple

import numpy as np
from packaging.requirements import Requirement

from tests.training.projects import FINAL, TRAIN, values, write_cfg, write_squares

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "platforms"
PYTHON = "3.11"
TESTS = "tests/ops", "tests/training/test_files_in_use.py", "tests/test_machine.py"
ARM_LIBRARIES = "/usr/aarch64-linux-gnu"
LINUX_ARM = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "aarch64"}
WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"}


class Python(NamedTuple):
    command: list
    environment: dict

    def run(self, *arguments):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | self.environment
        command = [*self.command, *map(str, arguments)]
        # Under Wine 8, Python does not start if its output is an ordinary file.
        with subprocess.Popen(command, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT) as process:
            while output := process.stdout.read1():
                os.write(sys.stdout.fileno(), output)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)


def apt_install(*packages):
    if subprocess.run(["dpkg", "-s", *packages], capture_output=True, check=False).returncode:
        apt = ["sudo"] * bool(os.geteuid()) + ["apt-get", "-qq"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", *packages], check=True)


def install_python(platform, site, tags, markers, *more):
    """pip takes wheels for another platform, but judges markers by this one, so they are settled here."""
    prefix, project = BUILD / platform, (ROOT / "pyproject.toml").read_text()
    if not (prefix / "conda-meta").is_dir():
        if not shutil.which("micromamba"):
            sys.exit("This needs micromamba, for a Python of the other platform: see mamba.readthedocs.io")
        create = "micromamba", "create", "-qy", "-c", "conda-forge", "--platform", platform, "-p", prefix
        subprocess.run([*create, f"python={PYTHON}"], check=True)
    if not (stamp := prefix / "installed.toml").exists() or stamp.read_text() != project:
        listed = map(Requirement, [*tomllib.loads(project)["project"]["dependencies"], "pytest", "hypothesis", *more])
        wanted = [f"{each.name}{each.specifier}" for each in listed if not each.marker or each.marker.evaluate(markers)]
        wanted += [f"{name}=={version(name)}" for name in ("numba", "llvmlite")]
        pip = [sys.executable, "-m", "pip", "install", "-q", "--upgrade", "--no-compile", "--target", prefix / site]
        foreign = ["--only-binary=:all:", f"--python-version={PYTHON}", *(f"--platform={tag}" for tag in tags)]
        subprocess.run([*pip, *foreign, *wanted], check=True)
        subprocess.run([*pip, "--no-deps", ROOT], check=True)  # For its metadata. PYTHONPATH puts the clone first.
        stamp.write_text(project)
    return prefix


def arm(processor, part):
    apt_install("qemu-user", "libc6-arm64-cross", "libstdc++6-arm64-cross")
    tags = [f"manylinux_2_{minor}_aarch64" for minor in range(17, 35)] + ["manylinux2014_aarch64"]
    prefix = install_python("linux-aarch64", f"lib/python{PYTHON}/site-packages", tags, LINUX_ARM)
    # With -0 this script is `sys.executable`, so it also starts the compiler processes, which alone have -P.
    script = prefix / "bin" / processor
    qemu = f'qemu-aarch64 -cpu {processor} -L {ARM_LIBRARIES} -0 "$0"'
    native = f'[ "$1" = -P ] && exec env -u PYTHONHOME PYTHONPATH="{ROOT}" "{sys.executable}" -m tests.cross_compiler\n'
    native *= (processor, part) != ("cortex-a72", "commands")
    script.write_text(f'#!/bin/sh\n{native}exec {qemu} "{prefix}/bin/python{PYTHON}" "$@"\n')
    script.chmod(0o755)
    environment = {"PYTHONHOME": str(prefix), "PYTHONPATH": str(ROOT), "DARKNET_CACHE": f"{prefix}/cache"}
    # Demanded, or the tests of half and int8 would skip if the features went unseen.
    return Python([script], environment | {"DARKNET_ISA": "neon-dotprod" * (processor == "cortex-a76")})


def wine(_):
    def windows(path):
        return "Z:" + str(path).replace("/", "\\")

    apt_install("wine", "wine64")
    prefix = install_python("win-64", "Lib/site-packages", ["win_amd64"], WINDOWS, "colorama")
    environment = {
        "WINEPREFIX": str(prefix / "wine"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",  # Wine 8's own ucrtbase lacks crealf.
        "WINEPATH": f"{windows(prefix)};{windows(prefix / 'Library' / 'bin')}",
        "PYTHONPATH": windows(ROOT),
        "DARKNET_CACHE": "",
    }
    if not (prefix / "wine").is_dir():
        Python(["wine"], environment).run("winecfg", "-v", "win10")
    return Python(["wine", prefix / "python.exe"], environment)


def train_and_detect(python):
    """The weights before and after a short run, and the boxes that it then finds."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        darknet = partial(python.run, "-m", "darknet_cli")
        image = write_squares(valid="images", saveweights=1)[0][0]
        write_cfg(max_batches=3)
        darknet("version")
        darknet(*TRAIN, "-srand", 1, "-map")
        darknet("detector", "test", *TRAIN[2:], FINAL, image, "-thresh", 0.001, "-dont_show", "-out", "boxes.json")
        (found,) = json.loads(Path("boxes.json").read_text())
        boxes = sorted([*box["relative_coordinates"].values(), box["confidence"]] for box in found["objects"])
        return values("backup/net_1.weights"), values(FINAL), np.array(boxes)


def commands(python, _):
    first, wanted, boxes = train_and_detect(Python([sys.executable], {"PYTHONPATH": str(ROOT)}))
    _, weights, found = train_and_detect(python)
    assert len(boxes) > 1
    assert np.linalg.norm(weights - wanted) < 1e-2 * np.linalg.norm(wanted - first)
    np.testing.assert_allclose(found, boxes, rtol=1e-2, atol=1e-4)


def tests(python, arguments):
    with chdir(ROOT):
        python.run("-m", "pytest", "-q", "-p", "no:cacheprovider", "--durations=5", *(arguments or TESTS))


PLATFORMS = {"cortex-a72": partial(arm, "cortex-a72"), "cortex-a76": partial(arm, "cortex-a76"), "wine": wine}
PARTS = {"commands": commands, "tests": tests}


def main(*words):
    failed, arguments = [], [word for word in words if word not in PLATFORMS | PARTS]
    for platform in [word for word in words if word in PLATFORMS] or PLATFORMS:
        for part in [word for word in words if word in PARTS] or PARTS:
            python = PLATFORMS[platform](part)
            start, verdict = time.perf_counter(), "passed"
            try:
                PARTS[part](python, arguments)
            except (AssertionError, subprocess.CalledProcessError) as error:
                verdict = f"FAILED ({error})"
                failed.append(f"{platform} {part}")
            print(f"== {platform} {part}: {verdict} in {time.perf_counter() - start:.0f} s\n", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
