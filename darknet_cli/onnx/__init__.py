"""`darknet export`: from the op graph to ONNX. These modules need the `onnx` extra."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from darknet_cli import defaults
from darknet_cli.errors import DarknetError
from darknet_cli.installation import install_command

MAX_CANDIDATES = 10_000  # NMS holds a matrix with a row and a column for each.

Precision = Literal["fp32", "half", "int8"]
Layout = Literal["darknet", "ultralytics", "deepstream"]


class NmsOptions(NamedTuple):
    nms: float = defaults.NMS
    thresh: float = defaults.THRESH
    candidates: int = defaults.CANDIDATES  # The top-k of each image before NMS.


class ExportOptions(NamedTuple):
    batch: int | None = None  # None for any.
    width: int | None = None
    height: int | None = None
    precision: Precision = "fp32"
    calibration: Sequence[str] = ()  # Image files, for int8.
    layout: Layout = "darknet"
    suppression: NmsOptions | None = None


def check_export(out: Path, options: ExportOptions) -> None:
    """Call this before importing the rest of the package, which needs onnx."""
    if out.suffix.lower() != ".onnx":  # A slip in the order of the arguments must not cost a weights file.
        raise DarknetError("this is taken for the file to write, whose name must end in .onnx", out)
    for value, choices in (options.precision, get_args(Precision)), (options.layout, get_args(Layout)):
        if value not in choices:
            raise DarknetError(f"expected one of {', '.join(choices)}, not {value!r}")
    if options.suppression and options.layout != "darknet":
        raise DarknetError(f"the {options.layout} layout leaves NMS to its reader; export it without nms")
    if (options.precision == "int8") != bool(options.calibration):
        raise DarknetError("precision int8 goes with calibration images, such as some of the training set's")
    for package in "onnx", *["onnxruntime"] * (options.precision == "int8"):
        if not find_spec(package):
            raise DarknetError(f"export needs the {package} package: {install_command('onnx')}")
