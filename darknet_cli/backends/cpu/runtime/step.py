"""The step, the unit of work on the CPU, and the even partition of work among its tasks."""

from typing import Any, NamedTuple

from darknet_cli.kernels.lang.launch import Body, compiled


class Step(NamedTuple):
    """`kernel(arguments, task, scratch)` for every task, on any threads. A step starts when the last has ended."""

    kernel: Body
    arguments: Any
    tasks: int
    scratch: int = 0  # Floats of thread-local memory that a task needs.


@compiled
def partition(length: int, index: int, count: int) -> tuple[int, int]:
    """The start and end of part `index`, of `count` nearly equal parts."""
    return length * index // count, length * (index + 1) // count
