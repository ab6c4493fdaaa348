"""The one training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.training.chart import draw_chart
from darknet_cli.training.checkpoints import Checkpoints
from darknet_cli.training.course import Course, Options, Progress, Validation
from darknet_cli.training.history import Record, extend_log, write_log
from darknet_cli.training.interrupts import Interrupts
from darknet_cli.training.optimizer import Optimizer
from darknet_cli.training.start import find_start
from darknet_cli.training.stepper import Outcome, Stepper

LONGEST_UNSAVED = 600  # Seconds. On a slow machine, 100 iterations can take hours.
CHART_INTERVAL = 30  # Seconds. Drawing then costs under a hundredth of the time.
MOST_SKIPPED_IN_A_ROW = 20
LEAST_BETWEEN_VALIDATIONS = 100  # Iterations.


@contextmanager
def open_trainer(
    architecture: Architecture, options: Options, checkpoints: Checkpoints, may_be_endless: bool = False
) -> Iterator["Trainer"]:
    """Load the weights to start from. A task then checks its data, and makes its `Course` with the trainer's seed."""
    with checkpoints.claimed():
        yield Trainer(architecture, options, checkpoints, may_be_endless)


class Trainer:
    def __init__(
        self, architecture: Architecture, options: Options, checkpoints: Checkpoints, may_be_endless: bool
    ) -> None:
        self._start = start = find_start(architecture, options, checkpoints, may_be_endless)
        self.network, self.seed, self.iteration = start.network, start.state.seed, start.done
        self._net, self._device, self._files = architecture.net, options.device, checkpoints
        self._history = start.state.history
        self._optimizer = Optimizer(start.network, start.state.began)
        self._interrupts = Interrupts()
        self._validated = self._history.last_scored() or start.state.began
        self._best: float | None = None
        self._saved = start.done
        self._skipped_in_a_row = 0
        self._pace = math.nan
        self._saved_at = self._charted_at = time.monotonic()

    def run(self, course: Course) -> None:
        net = self._net
        note(f"Learning Rate: {net.learning_rate:g}, Momentum: {net.momentum:g}, Decay: {net.decay:g}")
        note(f"Training with -srand {self.seed}; checkpoints go to {self._files.folder}")
        stepper = Stepper(self.network, self._optimizer, course, self.seed, self.iteration)
        with self._interrupts, closing(stepper):
            if not self._start.continues:
                self._files.set_earlier_run_aside(self._start.builds_on)
            write_log(self._files.log, self._history)
            if self._start.continues and self._history:
                self._validate_if_due(course.validation)  # The run may have been stopped in the middle of one.
            while not self._finished and not self._interrupts.received:
                self._iterate(stepper, course)
                self._validate_if_due(course.validation)
                if time.monotonic() - self._charted_at > CHART_INTERVAL:
                    self._chart(course)
            self._save()
            if not self._finished:
                with suppress(OSError):  # Ctrl-C has also ended whatever reads our output.
                    note(f"Stopped after iteration {self.iteration:,}. {self._how_to_resume()}")
            self._chart(course)

    @property
    def _finished(self) -> bool:
        return self.iteration == self._net.max_batches > 0

    def _iterate(self, stepper: Stepper, course: Course) -> None:
        start = time.perf_counter()
        outcome = stepper.step()
        seconds = time.perf_counter() - start
        self._check(outcome)
        self.iteration += 1
        self.network.seen = self.iteration * self._net.samples_per_iteration
        record = Record(self.iteration, outcome.loss, self._history.average_with(outcome.loss), outcome.rate, seconds)
        self._history.add(record)
        hours_left = self._hours_left(seconds)
        try:
            course.report(Progress(*record[:5], outcome.waited, self.network.seen, hours_left, outcome.readings))
            extend_log(self._files.log, record)
        except BaseException:
            self._save()
            raise
        due = self._files.is_numbered(self.iteration) or self.iteration % self._files.last_every == 0
        if due or time.monotonic() - self._saved_at > LONGEST_UNSAVED:
            self._save()

    def _check(self, outcome: Outcome) -> None:
        if not math.isfinite(outcome.loss):
            raise self._diverged(f"the loss is {outcome.loss} at iteration {self.iteration + 1:,}")
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if outcome.skipped else 0
        if self._skipped_in_a_row == MOST_SKIPPED_IN_A_ROW:
            raise self._diverged(f"the gradients were not finite in {MOST_SKIPPED_IN_A_ROW} iterations in a row")
        if outcome.skipped:
            note(f"warning: the gradients of iteration {self.iteration + 1:,} are not finite, so it changes nothing")

    def _diverged(self, symptom: str) -> DarknetError:
        advice = "Lower learning_rate, raise burn_in or batch, or try -precision fp32 if it is not in use"
        has_last = self._start.continues or self._saved > self._start.done
        kept = f"The checkpoint of iteration {self._saved:,} is as it was. {self._how_to_resume()}"
        return DarknetError(f"training has diverged: {symptom}. {advice}. {kept if has_last else 'Nothing was saved'}")

    def _how_to_resume(self) -> str:
        return f"To resume, give {self._files.path('last')} as the weights, without -clear"

    def _hours_left(self, seconds: float) -> float:
        steps = self.iteration - self._start.done - 1  # The first one also compiles and fills caches.
        if not steps or not self._net.max_batches:
            return -1
        self._pace = seconds if steps == 1 else self._pace + (seconds - self._pace) / min(steps, 100)
        return (self._net.max_batches - self.iteration) * self._pace / 3600

    def _save(self, again: bool = False) -> None:
        """Write what this iteration is due. `_last` comes last, so that a run resumed from it has missed nothing."""
        if self._saved == self.iteration and not again:
            return
        network, files, store = self.network, self._files, self.network.store
        weights = store.read_weights()
        if not np.isfinite(weights).all():
            raise self._diverged(f"some weights are not finite after iteration {self.iteration:,}")
        if self._saved != self.iteration:
            if files.is_numbered(self.iteration):
                network.save(files.path(self.iteration), weights)
            if self._optimizer.is_averaging(self.iteration):
                network.save(files.path("ema"), self._optimizer.averaged_weights())
            if self._finished:
                files.save_final(network, weights)
        states = [(name, store.read_state(name, shape)) for name, shape in store.states]
        files.save_last(network, weights, self._start.state._replace(states=states))
        self._saved, self._saved_at = self.iteration, time.monotonic()
        if not again:
            with suppress(OSError):
                note(f"Saving weights to {files.path('final' if self._finished else 'last')}")

    def _validate_if_due(self, validation: Validation | None) -> None:
        if not validation or self._interrupts.received:
            return
        due = max(self._net.burn_in, self._validated + max(validation.every, LEAST_BETWEEN_VALIDATIONS))
        if self.iteration < due and not self._finished:
            return
        self._save()
        remembered = self.network.save_state()
        self.network.reset_state()
        with self._interrupts.allowed():
            score = validation.measure(self.network)
            print(score.report, flush=True)
            best = self._best_so_far(validation)
        self.network.restore_state(remembered)
        if score.value >= best:
            self._best = score.value
            self.network.save(self._files.path("best"))
            print(f"New best {validation.name}!", flush=True)
        self._validated = self.iteration
        self._history.score_last(score.value)
        self._save(again=True)
        write_log(self._files.log, self._history)

    def _best_so_far(self, validation: Validation) -> float:
        """A `_best` from before this process is measured again, as a note of its score could be lost or out of date."""
        if self._best is None:
            path, self._best = self._files.path("best"), -math.inf
            if path.exists():
                earlier = Network.load(self.network.architecture, path, self._device, quiet=True)
                self._best = validation.measure(earlier).value
                note(f"{path} has {validation.name} {self._best:f}")
        return self._best

    def _chart(self, course: Course) -> None:
        if not self._history:
            return
        net, base, score_name = self._net, self._files.base, course.validation.name if course.validation else "score"
        picture = draw_chart(self._history, base, score_name, net.max_batches, net.max_chart_loss)
        try:
            for name in ("chart.png", f"chart_{base}.png"):
                write_atomically(Path(name), picture, durable=False)
        except DarknetError as error:
            note(f"warning: {error}")
        self._charted_at = time.monotonic()
