"""Install this clone beside the OpenCV that the environment has: python scripts/install_keeping_opencv.py [EXTRA...]

OpenCV comes as four wheels that overwrite each other, and pip cannot be told that any of them will do. So this installs
the other dependencies, holds the wheel that is there at its version, and then adds darknet-cli alone.
"""

import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from darknet_cli.installation import opencv_conflict, opencv_wheels  # noqa: E402


def requirements(project: dict, extras: list[str], wheels: list[str]) -> list[str]:
    """Our range of versions applies to the user's wheel, so pip refuses one that is too old before it changes anything.

    With no wheel, OpenCV is the system's or conda's, and pip leaves it alone.
    """
    listed = [*project["dependencies"], *(line for extra in extras for line in project["optional-dependencies"][extra])]
    ours = next(line for line in listed if line.startswith("opencv"))
    versions = ours[ours.index(">") : ours.index(";")]
    return [*(line for line in listed if not line.startswith("opencv")), *(f"{wheel},{versions}" for wheel in wheels)]


def pip_install(*arguments: str) -> None:
    if status := subprocess.call([sys.executable, "-m", "pip", "install", *arguments]):
        sys.exit(status)


def main(*extras: str) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    if unknown := set(extras) - set(project["optional-dependencies"]):
        sys.exit(f"There is no extra {', '.join(unknown)}; there are {', '.join(project['optional-dependencies'])}")
    if not find_spec("cv2"):
        sys.exit("This environment has no OpenCV to keep. Use: pip install .")
    if conflict := opencv_conflict():
        sys.exit(conflict)
    pip_install(*requirements(project, list(extras), opencv_wheels()))
    pip_install("--no-deps", str(ROOT))


if __name__ == "__main__":
    main(*sys.argv[1:])
