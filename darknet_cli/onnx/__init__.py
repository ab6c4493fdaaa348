"""`darknet export`: from the op graph to ONNX. These modules need the `onnx` extra."""

from importlib.util import find_spec
from pathlib import Path

from darknet_cli.errors import DarknetError
from darknet_cli.installation import install_command

MAX_CANDIDATES = 10_000  # NMS holds a matrix with a row and a column for each.


def check_target(out: Path) -> None:
    """Call this before importing the rest of the package, which needs onnx."""
    if out.suffix.lower() != ".onnx":  # A slip in the order of the arguments must not cost a weights file.
        raise DarknetError("this is taken for the file to write, whose name must end in .onnx", out)
    if not find_spec("onnx"):
        raise DarknetError(f"export needs the onnx package: {install_command('onnx')}")
