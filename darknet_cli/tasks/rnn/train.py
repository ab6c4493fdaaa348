"""`rnn train`."""

from collections.abc import Generator, Iterable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_cli.data.loader import Batch, BatchRequest
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.text import read_text
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.net import NetOptions
from darknet_cli.ranks import ranks
from darknet_cli.tasks.rnn.symbols import Symbols, byte_symbols, one_hot, token_symbols, vocabulary_size
from darknet_cli.training.checkpoint.files import Checkpoints, run_name
from darknet_cli.training.console import report_rnn
from darknet_cli.training.distributed.data_parallel import own_mini_batches
from darknet_cli.training.forward_backward import CONTINUES
from darknet_cli.training.loop import open_trainer
from darknet_cli.training.task import TrainOptions, TrainTask

JUMP_CHANCE = 0.1
# All sequences also jump after this many mini-batches, so that a position follows from a bounded number of draws.
_PERIOD = 1000


def train_rnn(cfg: Path, text_file: Path, tokenized: bool, options: TrainOptions) -> None:
    architecture = Architecture.read(cfg)
    vocabulary, text = vocabulary_size(architecture), read_text(text_file)
    if tokenized:
        symbols = token_symbols(text, vocabulary, text_file)
    else:
        symbols = byte_symbols(text.encode(), vocabulary, text_file)
    if len(symbols) < 2:
        raise DarknetError("there is too little text here to learn from", text_file)
    checkpoints = Checkpoints(prepare_folder("backup"), run_name(cfg), writes_backup=True)
    with open_trainer(architecture, options, checkpoints) as trainer:
        sequences = TextSequences(symbols, architecture.net, trainer.seed)
        trainer.run(TrainTask(sequences.load, partial(report_rnn, len(symbols)), one_hot=True))


class TextSequences:
    """Each sequence reads on from a random place, and now and then jumps to another and forgets its state.

    A state cannot pass between ranks, so each rank has sequences of its own.
    """

    def __init__(self, symbols: Symbols, net: NetOptions, seed: int) -> None:
        self._symbols, self._net, self._seed = symbols, net, seed
        self._period = lru_cache(maxsize=1)(self._plan_period)

    def load(self, requests: Iterable[BatchRequest]) -> Generator[Batch, None, None]:
        own = own_mini_batches(self._net)
        for request in requests:
            iteration, part = divmod(request.first // request.count, self._net.subdivisions)
            period, number = divmod(iteration * len(own) + part - own.start, _PERIOD)
            starts, jumps = self._period(period)
            places = starts[number] + np.arange(self._net.time_steps + 1)[:, None]
            window = self._symbols.take(places, mode="wrap")
            yield {
                "pixels": one_hot(window[:-1], self._net.inputs, np.uint8(255)),
                "targets": one_hot(window[1:], self._net.inputs, np.float32(1)),
                CONTINUES: ~jumps[number + 1],
            }

    def _plan_period(self, period: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """For each mini-batch and sequence, where it starts to read, and whether it has just jumped there."""
        random = np.random.default_rng([self._seed, period, ranks().rank])
        shape = _PERIOD + 1, self._net.mini_batch // self._net.time_steps
        jumps, landings = random.random(shape) < JUMP_CHANCE, random.integers(len(self._symbols), size=shape)
        jumps[[0, -1]] = True
        numbers = np.arange(_PERIOD + 1)[:, None]
        last_jump = np.maximum.accumulate(numbers * jumps)
        starts = np.take_along_axis(landings, last_jump, 0) + (numbers - last_jump) * self._net.time_steps
        return starts % len(self._symbols), jumps
