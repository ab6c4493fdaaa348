"""Commands about this machine and this installation."""

from pathlib import Path

import click

from darknet_cli.cli.common import FILE, POSITIVE, chosen_device, open_device


@click.command()
@click.argument("cfg", type=FILE)
@click.argument("count", type=POSITIVE, default=1000)
@click.option("-benchmark_layers", is_flag=True, help="Also print each layer's time and rate.")
def speed(cfg: Path, count: int, benchmark_layers: bool) -> None:
    """Time COUNT forward passes at batch 1, with random weights."""
    from darknet_cli.network.network import Network
    from darknet_cli.tasks.speed import ForwardBenchmark

    benchmark = ForwardBenchmark(Network.load(cfg, device=open_device(), seed=0, quiet=True))
    if benchmark_layers:
        print(benchmark.layer_table())
    print(benchmark.report(count), end="")


@click.command()
def version() -> None:
    """Print our version, the libraries', and the device that commands would use."""
    import platform
    from importlib.metadata import version as installed

    import cv2

    from darknet_cli.backends.device import gpu_report, open_backend
    from darknet_cli.installation import opencv_conflict

    print(f"darknet-cli {installed('darknet-cli')}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    print(f"NumPy {installed('numpy')}, Numba {installed('numba')}, OpenCV {cv2.__version__}")
    if conflict := opencv_conflict():
        print(conflict)
    print(*gpu_report(), sep="\n")
    print(f"Device: {open_backend(chosen_device()).description}")
