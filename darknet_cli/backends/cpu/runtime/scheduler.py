"""A work-stealing scheduler (Blumofe and Leiserson, 1999): the native loop that runs a table of steps, with no Python.

Each thread has a queue, a range of the current step's tasks, so that from layer to layer it works on the part of
the image that its cache holds. It pops from the front of its own queue, and then steals from the back of the others'.
Whoever finishes a step's last task opens the next. Nobody waits for a thread that is merely late or asleep.
"""

from typing import NamedTuple

from darknet_cli.backends.cpu.codegen.intrinsics import (
    atomic_add,
    atomic_cas,
    atomic_load,
    atomic_store,
    call_c,
    call_kernel,
    flush_denormals,
    restore_float_mode,
    spin_pause,
)
from darknet_cli.backends.cpu.runtime.step import partition
from darknet_cli.kernels.lang.launch import compiled
from darknet_cli.kernels.lang.memory import Pointer

# Byte offsets in the shared state. Against false sharing, what different threads write lies two cache lines apart.
FIRST, END, SCRATCH, SCRATCH_BYTES, RUNNING = 0, 8, 16, 24, 32
UNFINISHED, QUEUES, QUEUE_BYTES = 128, 256, 128
ROW_BYTES = 24  # A row of a `StepTable`: the kernel, its arguments and its number of tasks.
ROW_ARGUMENTS, ROW_TASKS = 8, 16
QUEUE_END = 1 << 32  # A queue is one word: its end times this, plus its start.
ROW = 8  # Its step's row is in the same cache line, as each line that moves between cores delays the step.

SPINS = 6000  # About a fifth of a millisecond. A longer wait means that another thread has lost its core.
SLEEP_MICROSECONDS = 20


class SchedulerArgs(NamedTuple):
    state: int  # The address of the shared state.
    threads: int
    sleep: int  # The C function that gives up the core for a moment.
    sleep_time: int
    spins: int  # Before it sleeps during a run.


@compiled
def worker_loop(args: SchedulerArgs, thread: int, unused: Pointer) -> None:
    """Thread 0 opens the first step and returns when all are done. The others return when there is nothing to do."""
    mode = flush_denormals()
    if thread == 0:
        open_step(args, thread, atomic_load(args.state + FIRST))
    idle, distance = 0, 0
    while True:
        done, row = run_tasks(args, thread, distance)
        distance = 0 if done or distance + 1 == args.threads else distance + 1
        if done:
            idle = 0
            if atomic_add(args.state + UNFINISHED, -done) == done:
                open_step(args, thread, row + ROW_BYTES)
        elif distance:
            continue
        elif not atomic_load(args.state + RUNNING) and (thread == 0 or idle >= SPINS):
            break
        elif idle < args.spins:
            idle += 1
            spin_pause()
        else:
            call_c(args.sleep, args.sleep_time)
    restore_float_mode(mode)


@compiled
def run_tasks(args: SchedulerArgs, thread: int, distance: int) -> tuple[int, int]:
    """Run what is left in the queue of the thread `distance` after this one. Returns the count, and the step's row."""
    done, row, address = 0, 0, queue_of(args, thread, distance)[1]
    task = pop_task(address, distance > 0)
    while task >= 0:
        # The step cannot change while this task is unfinished, so only now is it safe to look.
        row = atomic_load(address + ROW)
        scratch = atomic_load(args.state + SCRATCH) + thread * atomic_load(args.state + SCRATCH_BYTES)
        call_kernel(atomic_load(row), atomic_load(row + ROW_ARGUMENTS), task, scratch)
        done, task = done + 1, pop_task(address, distance > 0)
    return done, row


@compiled
def queue_of(args: SchedulerArgs, thread: int, distance: int) -> tuple[int, int]:
    owner = thread + distance - (args.threads if thread + distance >= args.threads else 0)
    return owner, args.state + QUEUES + owner * QUEUE_BYTES


@compiled
def pop_task(address: int, steal: bool) -> int:
    """Pop a task from the queue at this address, or return -1 if it is empty."""
    while True:
        queue = atomic_load(address)
        start, end = queue % QUEUE_END, queue // QUEUE_END
        if start >= end:
            return -1
        if atomic_cas(address, queue, queue - QUEUE_END if steal else queue + 1):
            return end - 1 if steal else start


@compiled
def open_step(args: SchedulerArgs, thread: int, row: int) -> None:
    if row == atomic_load(args.state + END):
        atomic_store(args.state + RUNNING, 0)
        return
    tasks = atomic_load(row + ROW_TASKS)
    atomic_store(args.state + UNFINISHED, tasks)
    for distance in range(1, args.threads + 1):
        owner, address = queue_of(args, thread, distance)
        start, end = partition(tasks, owner, args.threads)
        # An empty queue is left alone: the step may be over by now, and the word may belong to the next.
        if start < end:
            atomic_store(address + ROW, row)
            atomic_store(address, end * QUEUE_END + start)
