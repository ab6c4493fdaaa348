"""Sharing a verb's work among the ranks of a launcher, or among several cards."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from darknet_cli.errors import DarknetError
from darknet_cli.ranks import Ranks, join_ranks, launched_world_size

# All ranks meet most errors together. The others give the first this long to report one and end the run.
_SECONDS_TO_DEFER = 3


def on_all_ranks(verb: Callable[..., None]) -> Callable[..., None]:
    """Goes directly above the function of a verb whose task knows about `ranks()`."""

    @click.option("-gpus", callback=_cards, metavar="0,1,...", help="Use these cards, with one process for each.")
    @wraps(verb)
    def shared(gpus: list[int], **arguments: Any) -> None:
        if len(gpus) > 1 and launched_world_size() == 1:
            _relaunch(len(gpus))
        ranks = join_ranks()
        _share_machine(ranks, gpus)
        if ranks.world_size == 1:
            verb(**arguments)
        else:
            _run_together(ranks, lambda: verb(**arguments))

    return shared


def _cards(ctx: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    words = [] if text is None else [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter("give card numbers with commas between them, as in 0,1")
    return list(map(int, words))


def _relaunch(count: int) -> None:
    """Become `mpiexec -n COUNT` of the same command line."""
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])  # noqa: PTH120
    if not (launcher := shutil.which("mpiexec", path=path)):
        raise DarknetError('several cards need MPI: pip install "darknet-cli[mpi]" mpich')
    if os.environ.get("DARKNET_RELAUNCHED"):
        raise DarknetError(f"{launcher} has started this process without telling it of the others")
    command = [launcher, "-n", str(count), sys.executable, *sys.orig_argv[1:]]
    os.execve(launcher, command, os.environ | {"DARKNET_RELAUNCHED": "1"})


def _share_machine(ranks: Ranks, gpus: list[int]) -> None:
    """Settle the global flags that the user has left open."""
    flags = click.get_current_context().find_root().params
    if gpus:
        flags["gpu"] = gpus[ranks.local_rank % len(gpus)]
    elif ranks.world_size > 1 and flags["gpu"] is None and not flags["nogpu"] and (cards := _card_count()):
        flags["gpu"] = ranks.local_rank % cards
    flags["threads"] = flags["threads"] or ranks.cores


def _card_count() -> int:
    from darknet_cli.backends.device import gpu_report

    return sum(line.startswith("GPU ") for line in gpu_report())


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
    if isinstance(error, DarknetError | OSError | MemoryError | click.ClickException):
        return f"{heading}: {error}"
    import traceback

    return f"{heading}:\n{''.join(traceback.format_exception(error))}"
