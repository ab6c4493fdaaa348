"""Sharing a verb's work among the ranks of a launcher, or among several GPUs."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from darknet_cli.cli.common import chosen_device
from darknet_cli.errors import DarknetError
from darknet_cli.installation import mpi_command
from darknet_cli.ranks import Ranks, describe_failure, join_ranks, launched_world_size

if TYPE_CHECKING:
    from darknet_cli.backends.device import Device

# All ranks meet most errors together. The others give the first this long to report one and end the run.
_SECONDS_TO_DEFER = 3


def on_all_ranks(verb: Callable[..., None]) -> Callable[..., None]:
    """Goes directly above the function of a verb whose task knows about `ranks()`. It gets this rank's `device`."""

    @click.option("-gpus", callback=_parse_gpus, metavar="0,1,...", help="Use these GPUs, with one process for each.")
    @wraps(verb)
    def shared(gpus: list[int], **arguments: Any) -> None:
        if len(gpus) > 1 and launched_world_size() == 1:
            _relaunch(len(gpus))
        ranks = join_ranks()
        device = device_for_rank(chosen_device(), ranks, gpus)
        if ranks.world_size == 1:
            verb(device=device, **arguments)
        else:
            _run_together(ranks, lambda: verb(device=device, **arguments))

    return shared


def _parse_gpus(ctx: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    words = [] if text is None else [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter("give GPU numbers with commas between them, as in 0,1")
    return list(map(int, words))


def _relaunch(count: int) -> None:
    """Become `mpiexec -n COUNT` of the same command line."""
    folders = Path(sys.executable).parent, Path(sys.prefix, "Library", "bin")  # Where pip puts it; on Windows.
    path = os.pathsep.join([*map(str, folders), *os.get_exec_path()])
    if not (launcher := shutil.which("mpiexec", path=path)):
        raise DarknetError(f"several GPUs need MPI: {mpi_command()}")
    if os.environ.get("DARKNET_RELAUNCHED"):
        raise DarknetError(f"{launcher} has started this process without telling it of the others")
    command = [launcher, "-n", str(count), sys.executable, *sys.orig_argv[1:]]
    environment = os.environ | {"DARKNET_RELAUNCHED": "1"}
    if sys.platform == "win32":
        # There `execve` returns to the shell at once with status 0, and splits arguments at their spaces.
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)  # The console gives Ctrl-C to the launcher too.
        sys.exit(subprocess.call(command, env=environment))
    os.execve(launcher, command, environment)


def device_for_rank(device: "Device", ranks: Ranks, gpus: list[int]) -> "Device":
    """The chosen device, with this rank's GPU and its share of the cores where the user has left those open."""
    from dataclasses import replace

    from darknet_cli.backends.device import gpu_count

    if not gpus and device.gpu is None and ranks.world_size > 1:
        gpus = list(range(gpu_count()))
    gpu = gpus[ranks.local_rank % len(gpus)] if gpus and device.gpu is not False else device.gpu
    return replace(device, gpu=gpu, threads=device.threads or ranks.cores)


def _run_together(ranks: Ranks, work: Callable[[], None]) -> None:
    """A rank that fails ends them all, as they would otherwise wait for it for ever."""
    errors = sys.stderr
    if not ranks.is_root:
        sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: PTH123, SIM115
    try:
        work()
    except BaseException as error:
        try:
            time.sleep(0 if ranks.is_root else _SECONDS_TO_DEFER)
            sys.stdout.flush()
            print(_describe(error, ranks), file=errors, flush=True)
            time.sleep(0.2)  # The launcher drops what it has not passed on yet.
        finally:
            ranks.abort(130 if isinstance(error, KeyboardInterrupt) else 1)


def _describe(error: BaseException, ranks: Ranks) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    heading = "Error" if ranks.is_root else f"Error on rank {ranks.rank}"
    return f"{heading}: {error if isinstance(error, click.ClickException) else describe_failure(error)}"
