"""Multi-stream inference: replicas of one program, which several threads run at once."""

import threading
from collections.abc import Callable, Sequence
from queue import LifoQueue
from typing import TypeVar

from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Value

Result = TypeVar("Result")


class Streams:
    """Each replica has a share of the cores. On a list they beat one program, as they need no barrier between them."""

    def __init__(self, graph: Graph, outputs: Sequence[Value], store: ParameterStore, count: int = 1) -> None:
        self._first = Program(graph, outputs, store, streams=count)
        self._count, self._first_lock, self._idle = count, threading.Lock(), LifoQueue[Program]()
        for program in (self._first, *map(self._first.replica, range(1, count))):
            self._idle.put(program)

    def run(self, work: Callable[[Program], Result]) -> Result:
        """Give `work` a program that no other thread is using."""
        with self._first_lock:
            self._first.prepare()
            # Ctrl-C between a queue's get and put would lose the program. It strikes only the main thread, which
            # never runs one of several streams.
            if self._count == 1:
                return work(self._first)
        program = self._idle.get()
        try:
            return work(program)
        finally:
            self._idle.put(program)
