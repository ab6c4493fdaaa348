"""The native loop by which threads share a table of steps, with no Python between them.

Each thread owns a stretch of the current step's tasks, so that from layer to layer it works on the part of the
image that its cache holds. It takes from the front of its own stretch, and then from the back of the others'.
Whoever finishes a step's last task opens the next. Nobody waits for a thread that is merely late or asleep.
"""

from typing import NamedTuple

from darknet_cli.backends.cpu.primitives import (
    add_shared,
    call_c,
    call_kernel,
    flush_denormals,
    load_shared,
    relax,
    restore_float_mode,
    store_shared,
    swap_shared,
)
from darknet_cli.backends.cpu.step import share
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

# Byte offsets on the board. What different threads write has a cache line, and its neighbour, to itself.
FIRST, END, SCRATCH, SCRATCH_BYTES, RUNNING = 0, 8, 16, 24, 32
UNFINISHED, STRETCHES, STRETCH_BYTES = 128, 256, 128
ROW_BYTES = 24  # A step's function, the address of its words, and its count of tasks.
BACK = 1 << 32  # A stretch is one word: its end times this, plus its start.
ROW = 8  # The step that it belongs to lies beside it, as every line that passes between cores delays the step.

SPINS = 6000  # About a fifth of a millisecond. A longer wait means that another thread has lost its core.
NAP_MICROSECONDS = 20


class Team(NamedTuple):
    board: int
    threads: int
    nap: int  # The C function that gives up the core for a moment.
    nap_length: int


@compiled
def work(team: Team, me: int, unused: Pointer) -> None:
    """Thread 0 opens the first step and returns when all are done. The others return when there is nothing to do."""
    mode = flush_denormals()
    if me == 0:
        open_step(team, me, load_shared(team.board + FIRST))
    idle, distance = 0, 0
    while True:
        done, row = run_tasks(team, me, distance)
        distance = 0 if done or distance + 1 == team.threads else distance + 1
        if done:
            idle = 0
            if add_shared(team.board + UNFINISHED, -done) == done:
                open_step(team, me, row + ROW_BYTES)
        elif distance:
            continue
        elif not load_shared(team.board + RUNNING) and (me == 0 or idle >= SPINS):
            break
        elif idle < SPINS:
            idle += 1
            relax()
        else:
            call_c(team.nap, team.nap_length)
    restore_float_mode(mode)


@compiled
def run_tasks(team: Team, me: int, distance: int) -> tuple[int, int]:
    """Those left in one thread's stretch. Gives their count, and their step."""
    done, row, address = 0, 0, stretch_of(team, me, distance)[1]
    task = claim(address, distance > 0)
    while task >= 0:
        # The step cannot change while this task is unfinished, so only now is it safe to look.
        row = load_shared(address + ROW)
        scratch = load_shared(team.board + SCRATCH) + me * load_shared(team.board + SCRATCH_BYTES)
        call_kernel(load_shared(row), load_shared(row + 8), task, scratch)
        done, task = done + 1, claim(address, distance > 0)
    return done, row


@compiled
def stretch_of(team: Team, me: int, distance: int) -> tuple[int, int]:
    owner = me + distance - (team.threads if me + distance >= team.threads else 0)
    return owner, team.board + STRETCHES + owner * STRETCH_BYTES


@compiled
def claim(address: int, from_back: bool) -> int:
    while True:
        stretch = load_shared(address)
        start, end = stretch % BACK, stretch // BACK
        if start >= end:
            return -1
        if swap_shared(address, stretch, stretch - BACK if from_back else stretch + 1):
            return end - 1 if from_back else start


@compiled
def open_step(team: Team, me: int, row: int) -> None:
    if row == load_shared(team.board + END):
        store_shared(team.board + RUNNING, 0)
        return
    tasks = load_shared(row + 16)
    store_shared(team.board + UNFINISHED, tasks)
    for distance in range(1, team.threads + 1):
        owner, address = stretch_of(team, me, distance)
        start, end = share(tasks, owner, team.threads)
        # An empty stretch is left alone: the step may be over by now, and the word may belong to the next.
        if start < end:
            store_shared(address + ROW, row)
            store_shared(address, end * BACK + start)
