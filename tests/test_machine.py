"""What is read from the machine and the environment: cores, the cache folder and installed packages."""

import os
import runpy
import sys
import tomllib
from pathlib import Path

import pytest

from darknet_cli.backends.compilation.cache import cache_folder
from darknet_cli.cores import usable_cores
from darknet_cli.installation import install_command

ROOT = Path(__file__).parents[1]
CGROUP, OWN = "sys/fs/cgroup", "proc/self/cgroup"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="is about Linux's files")


def capacities(*values):
    return {f"sys/devices/system/cpu/cpu{core}/cpu_capacity": f"{value}\n" for core, value in enumerate(values)}


def v1_quota(group, quota):
    return {f"{CGROUP}/cpu/{group}/cpu.cfs_{name}_us": f"{us}\n" for name, us in [("quota", quota), ("period", 100)]}


@linux_only
@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({f"{CGROUP}/cpu.max": "50 100\n"}, 1),
        ({f"{CGROUP}/cpu.max": "max 100\n"}, 6),
        (v1_quota("", 100), 1),
        (v1_quota("", -1), 6),
        ({OWN: "0::/a/b\n", f"{CGROUP}/a/b/cpu.max": "500 100\n", f"{CGROUP}/a/cpu.max": "250 100\n"}, 3),
        ({OWN: "0::/a\n", f"{CGROUP}/other/cpu.max": "100 100\n"}, 6),
        ({OWN: "5:cpuset:/x\n4:cpu,cpuacct:/job/step\n0::/\n", **v1_quota("job", 200)}, 2),
        ({OWN: "4:cpu,cpuacct:/docker/seen-from-the-host\n", **v1_quota("", 200)}, 2),
        (capacities(414, 414, 1024, 1024, 1024, 1024), 4),
        (capacities(700, 700, 1024, 1024, 1024, 1024), 6),
    ],
)
def test_cores_follow_quotas_and_kinds_of_core(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


@linux_only
def test_the_cache_folder_with_and_without_a_home(tmp_path, monkeypatch):
    for name in ("DARKNET_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache_folder() == tmp_path / ".cache" / "darknet-cli"
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert cache_folder().is_absolute()
    assert cache_folder().stat().st_mode & 0o777 == 0o700


def test_advice_names_an_extras_own_packages():
    assert install_command("mpi", "mpich").endswith(' -m pip install "mpi4py>=4" mpich')
    sources = [path for path in (ROOT / "darknet_cli").rglob("*.py") if "darknet-cli[" in path.read_text("utf-8")]
    assert [path.name for path in sources] == ["installation.py"]


def test_version_reports_two_opencv_wheels(darknet, tmp_path, monkeypatch):
    assert "overwrite" not in darknet("version").out
    (folder := tmp_path / "opencv_contrib_python-4.11.0.86.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: opencv-contrib-python\nVersion: 4.11.0.86\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "and then pip install opencv-contrib-python==4.11.0.86\n" in darknet("version").out


@pytest.mark.parametrize("wheels", [[], ["opencv-contrib-python==4.11.0.86"]])
def test_the_install_for_libraries_brings_no_other_opencv(wheels):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = runpy.run_path(ROOT / "scripts" / "install_keeping_opencv.py")["requirements"](project, ["mpi"], wheels)
    assert [line for line in listed if "opencv" in line] == [f"{wheel},>=4.10.0.84,<6" for wheel in wheels]
    assert {"mpi4py>=4", "numpy>=2.0"} < set(listed)
