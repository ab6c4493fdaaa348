"""Running iterations: the mini-batches, the update, and the order of work that keeps a device busy."""

import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

from darknet_cli.data.loader import BatchRequest
from darknet_cli.layers.base import SizeError
from darknet_cli.layers.loss import LossStats
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.ranks import ranks
from darknet_cli.training.distributed.data_parallel import own_mini_batches
from darknet_cli.training.forward_backward import ForwardBackward, Stage, common_inputs, lower_for_training
from darknet_cli.training.loss_scale import LossScale
from darknet_cli.training.optimizer import Optimizer
from darknet_cli.training.schedule import frames_at, rate_at, size_at
from darknet_cli.training.task import TrainTask


class StepResult(NamedTuple):
    loss: float
    rate: float
    waited: float
    skipped: bool
    loss_stats: list[LossStats]


class _MiniBatch(NamedTuple):
    iteration: int
    stage: Stage
    request: BatchRequest
    is_first: bool  # Of those that this rank runs in the iteration.
    is_last: bool


class TrainStep:
    """Trains from the iteration after `done`. Between two calls of `step`, the store is as a checkpoint needs it."""

    def __init__(self, network: Network, optimizer: Optimizer, task: TrainTask, seed: int, done: int) -> None:
        self._network, self._optimizer, self._task, self._seed = network, optimizer, task, seed
        self._net = network.architecture.net
        self._check_sizes()
        store = network.store
        self._loss_scale = LossScale(store, network.parameters) if store.backend.needs_loss_scaling else None
        self._waited = 0.0
        self._failure: Exception | None = None
        self._coming = self._mini_batches(done)
        self._next: _MiniBatch | None = next(self._coming)
        self._forward_backward: ForwardBackward | None = ForwardBackward(
            network, self._next.stage, self._next.iteration, task.one_hot
        )
        self._next_is_written = False
        self._batches = task.load(each.request for each in self._mini_batches(done))

    def close(self) -> None:
        self._batches.close()

    def step(self) -> StepResult:
        self._waited, loss_stats = 0.0, []
        while True:
            assert self._next
            current, running = self._next, self._ready_on_all_ranks(self._next)
            running.run(current.is_first, current.is_last)
            if current.is_last:
                rate = rate_at(self._net, current.iteration, self._seed)
                if self._loss_scale:
                    self._loss_scale.unscale()
                self._optimizer.step(current.iteration, rate)
            # Reading the loss waits for the device, so the next inputs are sent first.
            self._next = next(self._coming, None)
            self._next_is_written = False
            if self._next and self._next.stage == current.stage:
                try:
                    self._ready(self._next)
                except Exception as error:  # It is the next mini-batch's, and this one may have completed an iteration.
                    self._failure = error
            loss_stats += running.read()
            if current.is_last:
                loss_stats = [stats for theirs in ranks().all_gather(loss_stats) for stats in theirs]
                loss = sum(stats.cost for stats in loss_stats) / len(loss_stats) / self._net.mini_batch
                skipped = self._optimizer.was_skipped()
                if self._loss_scale:
                    self._loss_scale.update(current.iteration, skipped)
                return StepResult(loss, rate, self._waited, skipped, loss_stats)

    def _ready_on_all_ranks(self, mini_batch: _MiniBatch) -> ForwardBackward:
        """The last mini-batch sums gradients, where a rank that has failed would leave the root unable to save."""
        try:
            running = self._ready(mini_batch)
        except Exception as error:
            ranks().share_failure(error)
            raise
        if mini_batch.is_last:
            ranks().share_failure(None)
        return running

    def _ready(self, mini_batch: _MiniBatch) -> ForwardBackward:
        """The pass for this mini-batch, with its inputs written."""
        if self._failure:
            raise self._failure
        if not self._forward_backward or self._forward_backward.stage != mini_batch.stage:
            self._forward_backward = None  # Its memory is freed before more is asked for.
            if self._task.size_range and not self._net.object_mosaic:
                note(f"Resizing to {mini_batch.stage.width} x {mini_batch.stage.height}")
            self._forward_backward = ForwardBackward(
                self._network, mini_batch.stage, mini_batch.iteration, self._task.one_hot
            )
        if not self._next_is_written:
            start = time.perf_counter()
            batch = next(self._batches)
            self._waited += time.perf_counter() - start
            self._forward_backward.write(common_inputs(self._net, self._seed, mini_batch.request) | batch)
            self._next_is_written = True
        return self._forward_backward

    def _mini_batches(self, done: int) -> Iterator[_MiniBatch]:
        net, own = self._net, own_mini_batches(self._net)
        for iteration in itertools.count(done + 1):
            if iteration > net.max_batches > 0:  # A `Deadline` may move the end.
                return
            width, height = size_at(net, self._task.size_range, iteration, self._seed)
            stage = Stage(width, height, self._network.architecture.backward_stop(iteration))
            frames = frames_at(net, iteration)
            for part in own:
                first = ((iteration - 1) * net.subdivisions + part) * net.mini_batch
                request = BatchRequest(first, net.mini_batch, width, height, frames, net.eases_off_at(iteration))
                yield _MiniBatch(iteration, stage, request, part == own[0], part == own[-1])

    def _check_sizes(self) -> None:
        """Fail early if the stride is coarser than `resize_step`: then one of two adjacent sizes does not fit."""
        if self._task.size_range and not self._net.object_mosaic:
            width, height = size_at(self._net, self._task.size_range, 1, self._seed)
            step = self._net.resize_step
            try:
                for more in (0, step):
                    lower_for_training(self._network.architecture, width + more, height + more)
            except SizeError as error:
                message = f"random= resizes the network in steps of {step}, and not all those sizes fit it"
                raise self._net.error(f"{message}; set resize_step= to the network's stride ({error})") from None
