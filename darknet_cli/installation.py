"""What is installed beside us, and how to install an extra."""

import sys

OPENCV_WHEELS = "opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless"


def install_command(extra: str, *more: str) -> str:
    """The pip command that adds an extra's packages to this environment.

    It names them one by one: `darknet-cli[extra]` could fetch whoever registers that name on the index.
    """
    from importlib.metadata import distributions

    from packaging.requirements import Requirement

    wanted = []
    for line in next((found.requires or [] for found in distributions(name="darknet-cli")), []):
        requirement = Requirement(line)
        marker, requirement.marker = requirement.marker, None
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            wanted.append(f'"{requirement}"')
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return " ".join([python, "-m pip install", *(wanted or [f'".[{extra}]"']), *more])


def mpi_command() -> str:
    """mpi4py, with an MPI that pip has for this platform."""
    return install_command("mpi", "impi-rt" if sys.platform == "win32" else "mpich")


def opencv_wheels() -> list[str]:
    """Each installed one, as `name==version`. They all write the same `cv2` folder, so the last one wins."""
    from importlib.metadata import distributions

    return sorted({f"{name}=={found.version}" for name in OPENCV_WHEELS for found in distributions(name=name)})


def opencv_conflict() -> str:
    """A warning if several wheels have overwritten each other, or else ""."""
    wheels = opencv_wheels()
    if len(wheels) < 2:
        return ""
    names = " ".join(wheel.partition("==")[0] for wheel in wheels)
    keep = min(wheels, key=lambda wheel: ("headless" in wheel, "contrib" not in wheel))
    return (
        f"warning: {' and '.join(wheels)} overwrite each other's files, which can take away OpenCV's windows and "
        f"readNetFromDarknet. To keep one: pip uninstall {names}, and then pip install {keep}"
    )
