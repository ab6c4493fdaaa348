"""The one training loop. Every rank runs it, and only the root rank writes files."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from darknet_cli.formats.weights import Floats
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.network.weights import HostWeights
from darknet_cli.progress import note
from darknet_cli.ranks import RankFailedError, ranks
from darknet_cli.training.averaging import WeightAverage
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.checkpoint.resume import open_resume_point
from darknet_cli.training.checkpoint.side_file import state_name
from darknet_cli.training.checkpoint.writer import CheckpointWriter, DivergedError
from darknet_cli.training.console import open_console
from darknet_cli.training.deadline import Deadline
from darknet_cli.training.history import Record
from darknet_cli.training.interrupts import Interrupts
from darknet_cli.training.optimizer import Optimizer
from darknet_cli.training.precise_bn import with_precise_bn
from darknet_cli.training.step import StepResult, TrainStep
from darknet_cli.training.task import Progress, TrainOptions, TrainTask, Validation

MAX_SKIPPED_IN_A_ROW = 20
MIN_VALIDATION_INTERVAL = 100  # Iterations.


@contextmanager
def open_trainer(
    architecture: Architecture, options: TrainOptions, checkpoints: Checkpoints, may_be_endless: bool = False
) -> Iterator["Trainer"]:
    """Load the weights to start from. The caller then checks its data, and makes a `TrainTask` with the seed."""
    with checkpoints.claimed() if ranks().is_root else nullcontext():
        yield Trainer(architecture, options, checkpoints, may_be_endless)


class Trainer:
    def __init__(
        self, architecture: Architecture, options: TrainOptions, checkpoints: Checkpoints, may_be_endless: bool
    ) -> None:
        self.network, start = open_resume_point(architecture, options, checkpoints, may_be_endless)
        self.seed, self.iteration = start.state.seed, start.done
        self._start, self._history = start, start.state.history
        self._net, self._device, self._files = architecture.net, options.device, checkpoints
        self._options = options
        self._optimizer = Optimizer(self.network, start.state.began)
        self._average = WeightAverage(self.network.store)
        self._interrupts = Interrupts()
        self._stopping = False
        self._validated = self._history.last_scored() or start.state.began
        self._best: float | None = None
        self._skipped_in_a_row = 0
        self._seconds_per_iteration = math.nan

    def run(self, task: TrainTask) -> Path:
        """Returns the weights file that the run ends with."""
        net = self._net
        decay = net.weight_decay if net.optimizer == "muon" else net.decay
        note(f"Learning Rate: {net.learning_rate:g}, Momentum: {net.momentum:g}, Decay: {decay:g}")
        on_ranks = f" on {ranks().world_size} ranks" * (ranks().world_size > 1)
        note(f"Training{on_ranks} with -srand {self.seed}; checkpoints go to {self._files.folder}")
        self._precise_bn = precise_bn = partial(with_precise_bn, self.network, task, self.seed)
        self._writer = CheckpointWriter(self.network, self._optimizer, self._start, self._files, precise_bn)
        self._writer.on_chart, self._writer.chart_folder = self._options.on_chart, self._options.chart_folder
        self._writer.resume_advice = self._options.resume_advice
        if task.validation:
            self._writer.score_name = task.validation.name
        train_step = TrainStep(self.network, self._optimizer, task, self.seed, self.iteration)
        self._console = open_console(task, self._options.report, self.iteration, net.max_batches)
        self._writer.on_save = self._console.saved
        with self._interrupts, closing(train_step), closing(self._console), self._saving_on_failure():
            ranks().run_on_root(self._writer.begin)
            self._sync_ranks()
            if self._start.continues and self._history:
                self._validate_if_due(task.validation)  # The run may have been stopped in the middle of one.
            while not self._finished and not self._stopping:
                self._iterate(train_step)
                self._validate_if_due(task.validation)
            ranks().run_on_root(self._writer.end)
        return self._files.path("final" if self._finished else "last")

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        try:
            yield
        except RankFailedError:
            if not self._skipped_in_a_row:
                ranks().run_on_root(self._writer.rescue)  # The others wait, as the first to leave ends all.
            raise
        except Exception as error:
            if ranks().is_root and not self._skipped_in_a_row and not isinstance(error, DivergedError):
                self._writer.rescue()
            raise

    @property
    def best_score(self) -> float:
        return self._best or 0.0

    @property
    def _finished(self) -> bool:
        return self.iteration == self._net.max_batches > 0

    def _iterate(self, train_step: TrainStep) -> None:
        start = time.perf_counter()
        result = train_step.step()
        seconds = time.perf_counter() - start
        self._check(result)
        self.iteration += 1
        self.network.seen = self.iteration * self._net.samples_per_iteration
        record = Record(self.iteration, result.loss, self._history.average_with(result.loss), result.rate, seconds)
        self._history.add(record)
        self._sync_ranks()
        if self._options.deadline:
            self._keep_to(self._options.deadline, seconds)
        if not ranks().is_root:
            return
        try:
            self._console.iteration(
                Progress(*record[:5], result.waited, self.network.seen, self._hours_left(seconds), result.loss_stats)
            )
        except BaseException:  # A callback may stop the run with any exception.
            self._writer.save()
            raise
        self._writer.add(record, suspect=result.skipped)

    def _keep_to(self, deadline: Deadline, seconds: float) -> None:
        def refit() -> int | None:
            if length := deadline.new_length(self._net, self.iteration, seconds):
                deadline.rewrite(length)
            return length

        if length := ranks().run_on_root(refit):
            self._net.max_batches = length
            self._console.set_length(length)

    def _sync_ranks(self) -> None:
        """Agree on whether to stop, and give the root rank the states that only the others have."""
        carries_over = not ranks().is_root and not self._net.track
        remembered = self.network.save_state() if carries_over else {}
        states = [(state_name(name, ranks().rank), values) for (name, _), values in remembered.items()]
        signals, all_states = zip(*ranks().all_gather((self._interrupts.received, states)), strict=True)
        self._writer.others_states = [state for theirs in all_states for state in theirs]
        if any(signals):
            self._stopping, self._interrupts.received = True, max(signals)

    def _check(self, result: StepResult) -> None:
        if not math.isfinite(result.loss):
            raise self._writer.diverged(f"the loss is {result.loss} at iteration {self.iteration + 1:,}")
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if result.skipped else 0
        if self._skipped_in_a_row == MAX_SKIPPED_IN_A_ROW:
            raise self._writer.diverged(f"the gradients were not finite {MAX_SKIPPED_IN_A_ROW} times in a row")
        if result.skipped:
            note(f"warning: the gradients of iteration {self.iteration + 1:,} are not finite, so it changes nothing")

    def _hours_left(self, seconds: float) -> float:
        steps = self.iteration - self._start.done - 1  # The first one also fills the caches.
        if not steps or not self._net.max_batches:
            return -1
        self._seconds_per_iteration = (
            seconds
            if steps == 1
            else self._seconds_per_iteration + (seconds - self._seconds_per_iteration) / min(steps, 100)
        )
        return (self._net.max_batches - self.iteration) * self._seconds_per_iteration / 3600

    def _validate_if_due(self, validation: Validation | None) -> None:
        if not validation or self._stopping:
            return
        due = max(self._net.burn_in, self._validated + max(validation.every, MIN_VALIDATION_INTERVAL))
        if ranks().is_root and self._net.optimizer == "muon":
            self._average.observe(due - self.iteration)
        if (self.iteration < due or self._skipped_in_a_row) and not self._finished:
            return
        ranks().run_on_root(self._writer.save)
        weights = ranks().run_on_root(self._weights_to_score)
        with self._interrupts.allowed():
            # A network of its own has the precision of inference, and leaves the recurrent state alone.
            score = validation.measure(Network(self.network.architecture, weights, self._device, self.network.seen))
            best = self._best_so_far(validation)
        self._validated, self._best = self.iteration, max(best, score.value)
        self._history.score_last(score.value)
        ranks().run_on_root(lambda: self._writer.add_score(weights if score.value >= best else None))
        self._console.scored(validation.name, score, best)

    def _weights_to_score(self) -> Floats:
        average = self._average.take()
        if average is None or self._finished:
            return self._writer.inference_weights()
        return self._precise_bn(average, eased=self._net.ease_off > 0)

    def _best_so_far(self, validation: Validation) -> float:
        """A `_best` from before this process is measured again, as a note of its score could be lost or out of date."""
        if self._best is not None:
            return self._best
        architecture, path = self.network.architecture, self._files.path("best")

        def read() -> tuple[Floats, int] | None:
            earlier = HostWeights.load(architecture, path, quiet=True) if path.exists() else None
            return (earlier.flat, earlier.seen) if earlier else None

        if not (found := ranks().run_on_root(read)):
            return -math.inf
        best = validation.measure(Network(architecture, found[0], self._device, found[1])).value
        note(f"{path} has {validation.name} {best:f}")
        return best
