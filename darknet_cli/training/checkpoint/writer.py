"""Everything that a run writes: checkpoints, the log and the chart."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import FileInUseError, write_atomically
from darknet_cli.formats.weights import Floats
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.training.chart import draw_chart
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.checkpoint.resume import ResumePoint
from darknet_cli.training.checkpoint.side_file import States
from darknet_cli.training.history import Record, extend_log, write_log
from darknet_cli.training.optimizer import Optimizer

MAX_UNSAVED_SECONDS = 600  # Seconds. On a slow machine, 100 iterations can take hours.
CHART_INTERVAL = 30  # Seconds. Drawing then costs about a hundredth of the time.


class DivergedError(DarknetError):
    """The live weights are not worth saving."""


class CheckpointWriter:
    """It goes by `network.seen`, and by the history in `start`, both of which the loop moves on."""

    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        start: ResumePoint,
        files: Checkpoints,
        precise_bn: Callable[[Floats], Floats],
    ) -> None:
        self._precise_bn, self._estimate = precise_bn, (-1, np.empty(0, np.float32))
        self._network, self._optimizer, self._start, self._files = network, optimizer, start, files
        self._net, self._history = network.architecture.net, start.state.history
        self._saved, self._last = start.done, files.path("last")
        self._log_is_behind = False
        self._saved_at = self._charted_at = time.monotonic()
        self.score_name, self.resume_advice = "score", ""
        self.chart_folder, self.on_save = Path(), note
        self.on_chart: Callable[[bytes], None] | None = None
        self.others_states: States = []  # What the other ranks' recurrent layers remember.

    @property
    def _iteration(self) -> int:
        return self._network.seen // self._net.samples_per_iteration

    def begin(self) -> None:
        if not self._start.continues:
            self._files.set_earlier_run_aside(self._start.builds_on)
        elif not self._start.has_same_cfg:
            self._files.keep_what_could_be_replaced(self._start.done)
        if self._start.earlier_best:
            write_atomically(self._files.path("best"), self._start.earlier_best.read_bytes())
        self._log()

    def add(self, record: Record, suspect: bool) -> None:
        """Note an iteration, and write whatever it is due. Weights that are suspect are not saved."""
        files, iteration = self._files, record.iteration
        passed_a_mark = iteration // files.last_every > self._saved // files.last_every
        due = files.is_numbered(iteration) or passed_a_mark or time.monotonic() - self._saved_at > MAX_UNSAVED_SECONDS
        if due and not suspect:
            self.save()
        self._log(record)
        if time.monotonic() - self._charted_at > CHART_INTERVAL:
            self.chart()

    def add_score(self, new_best: Floats | None) -> None:
        if new_best is not None:
            self._files.replace(self._files.path("best"), self._network, new_best)
        self._save_last(self._network.store.view_weights())
        self._log()

    def _log(self, record: Record | None = None) -> None:
        """Append a record, or write the whole log. While Excel has it open it falls behind, and then catches up."""
        try:
            if record and not self._log_is_behind:
                extend_log(self._files.log, record)
                return
            self._files.log.open("a").close()  # It fails at once, where replacing the file would wait.
            write_log(self._files.log, self._history)
            self._log_is_behind = False
        except (PermissionError, FileInUseError):
            if not self._log_is_behind:
                note(f"warning: {self._files.log} is open in another program, so it is not kept up to date")
            self._log_is_behind = True

    def inference_weights(self) -> Floats:
        """The weights with precise batch-norm statistics, for whatever is scored or handed over."""
        if self._estimate[0] != self._iteration:
            self._estimate = self._iteration, self._precise_bn(self._network.store.view_weights())
        return self._estimate[1]

    def rescue(self) -> None:
        """Save what can be saved after a failure, which is the error that the user must see."""
        with suppress(Exception):
            try:
                self.save()
            except Exception:  # The data may be what failed, and precise statistics need it.
                self._precise_bn = np.copy
                self.save()
            self._note_stop()

    def save(self) -> None:
        """`_last` comes last, so that a run resumed from it has missed nothing. It keeps the rolling statistics."""
        network, files, iteration = self._network, self._files, self._iteration
        if self._saved == iteration:
            return
        weights = network.store.view_weights()
        if not np.isfinite(weights).all():
            raise self.diverged(f"some weights are not finite after iteration {iteration:,}")
        if files.is_numbered(iteration):
            network.save(files.path(iteration), self.inference_weights())
        if self._optimizer.is_averaging(iteration):
            files.replace(files.path("ema"), network, self._precise_bn(self._optimizer.averaged_weights()))
        if finished := iteration == self._net.max_batches:
            if self._start.continues:
                files.keep_earlier_final(network)
            network.save(files.path("final"), self.inference_weights())
        self._save_last(weights)
        self._saved, self._saved_at = iteration, time.monotonic()
        with suppress(OSError):
            self.on_save(f"Saving weights to {files.path('final') if finished else self._last}")

    def _save_last(self, weights: Floats) -> None:
        store = self._network.store
        states = [(name, store.view_state(name, shape)) for name, shape in store.states] + self.others_states
        self._last = self._files.save_last(self._network, weights, self._start.state._replace(states=states))

    def end(self) -> None:
        self.save()
        if self._log_is_behind:
            self._log()
        self._note_stop()
        self.chart()

    def _note_stop(self) -> None:
        if self._start.done < self._iteration != self._net.max_batches:
            with suppress(OSError):  # Ctrl-C has also ended whatever reads our output.
                note(f"Stopped after iteration {self._iteration:,}. To resume, {self._how_to_resume()}")

    def diverged(self, symptom: str) -> DarknetError:
        advice = "Lower learning_rate, or raise burn_in or batch; for [yolo] with an IoU loss, set max_delta=5"
        if self._network.store.backend.needs_loss_scaling:
            advice += ". This GPU trains in float16, whose range is small: -precision fp32 may be enough"
        has_last = self._start.continues or self._saved > self._start.done
        kept = f"To go back to iteration {self._saved:,}, {self._how_to_resume()}" if has_last else "Nothing was saved"
        return DivergedError(f"training has diverged: {symptom}. {advice}. {kept}")

    def _how_to_resume(self) -> str:
        return self.resume_advice or f"give {self._last} as the weights, without -clear"

    def chart(self) -> None:
        if not self._history:
            return
        net, base = self._net, self._files.base
        image = draw_chart(self._history, base, self.score_name, net.max_batches, net.max_chart_loss)
        if self.on_chart:
            self.on_chart(image)
        try:
            for name in ("chart.png", f"chart_{base}.png"):
                write_atomically(self.chart_folder / name, image, durable=False)
        except DarknetError as error:
            note(f"warning: {error}")
        self._charted_at = time.monotonic()
