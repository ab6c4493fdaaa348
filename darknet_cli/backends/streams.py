"""Multi-stream inference: replicas of one program, which several threads run at once."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import LifoQueue

from darknet_cli.backends.parameter_store import ParameterStore
from darknet_cli.backends.program import Program
from darknet_cli.graph.graph import Graph
from darknet_cli.graph.values import Value


class Streams:
    """Each replica has a share of the cores. On a list they beat one program, as they need no barrier between them."""

    def __init__(self, graph: Graph, outputs: Sequence[Value], store: ParameterStore, count: int = 1) -> None:
        self._first = Program(graph, outputs, store, streams=count)
        self._preparing, self._idle = threading.Lock(), LifoQueue[Program]()
        for program in (self._first, *map(self._first.replica, range(1, count))):
            self._idle.put(program)

    @contextmanager
    def borrow(self) -> Iterator[Program]:
        with self._preparing:
            self._first.prepare()
        program = self._idle.get()
        try:
            yield program
        finally:
            self._idle.put(program)
