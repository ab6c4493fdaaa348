"""What a run prints: Darknet's lines, which people's scripts parse, or a progress bar on a terminal."""

import sys
from collections.abc import Callable

from darknet_cli.progress import note
from darknet_cli.training.task import Progress, Score, TrainTask


def _print_loss_stats(progress: Progress) -> None:
    for stats in progress.loss_stats:
        if stats.line:
            print(stats.line, file=sys.stderr if stats.to_stderr else sys.stdout)


def _figures(progress: Progress, average: str = "avg") -> str:
    return (
        f"{progress.loss:f}, {progress.average_loss:f} {average}, {progress.rate:f} rate, {progress.seconds:f} seconds"
    )


def report_detector(progress: Progress) -> None:
    print(f"Loaded: {progress.waited:f} seconds")
    _print_loss_stats(progress)
    ending = f"{progress.seen} images, {progress.hours_left:f} hours left"
    print(f"\n {progress.iteration}: {_figures(progress, 'avg loss')}, {ending}", flush=True)


def report_first_detector(progress: Progress) -> None:
    """For `yolo` and `coco`."""
    print(f"Loaded: {progress.waited:f} seconds")
    _print_loss_stats(progress)
    print(f"{progress.iteration}: {_figures(progress)}, {progress.seen} images", flush=True)


def report_classifier(images: int, progress: Progress, with_hours: bool = True) -> None:
    print(f"Loaded: {progress.waited:f} seconds")
    _print_loss_stats(progress)
    line = f"{progress.iteration}, {progress.seen / images:.3f}: {_figures(progress)}, {progress.seen} images"
    print(f"{line}, {progress.hours_left:f} hours left" if with_hours else line, flush=True)


def report_rnn(symbols: int, progress: Progress) -> None:
    print(f"{progress.iteration}: {_figures(progress)}, {progress.seen / symbols:f} epochs", file=sys.stderr)


class Console:
    """Darknet's lines, for a pipe or a file."""

    def __init__(self, report: Callable[[Progress], None]) -> None:
        self.iteration = report

    def saved(self, message: str) -> None:
        note(message)

    def set_length(self, iterations: int) -> None:
        note(f"To end on time, the run now has {iterations:,} iterations.")

    def scored(self, name: str, score: Score, best: float) -> None:
        print(score.report + f"\nNew best {name}!" * (score.value >= best), flush=True)

    def close(self) -> None: ...


class ProgressBar(Console):
    """One line for a terminal, with the time left and the best score. The last score's lines follow it."""

    def __init__(self, done: int, total: int) -> None:
        from tqdm import tqdm

        super().__init__(self._advance)
        layout = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {remaining} left{postfix}" if total else None
        self._bar = tqdm(initial=done, total=total or None, bar_format=layout, dynamic_ncols=True, smoothing=0.02)
        self._loss = self._best = self._last_report = ""

    def _advance(self, progress: Progress) -> None:
        self._loss = f"loss {progress.average_loss:.4g}"
        self._show()
        self._bar.update()

    def _show(self) -> None:
        self._bar.set_postfix_str(self._loss + self._best, refresh=False)

    def saved(self, message: str) -> None: ...

    def set_length(self, iterations: int) -> None:
        self._bar.total = iterations

    def scored(self, name: str, score: Score, best: float) -> None:
        self._best, self._last_report = f", best {name} {max(best, score.value):.1%}", score.report
        self._show()

    def close(self) -> None:
        self._bar.close()
        if self._last_report:
            print(self._last_report, flush=True)


def on_terminal() -> bool:
    return sys.stdout.isatty() and sys.stderr.isatty()


def open_console(task: TrainTask, report: Callable[[Progress], None] | None, done: int, total: int) -> Console:
    """`report` is the caller's own, and takes the place of the lines and the bar."""
    return ProgressBar(done, total) if on_terminal() and not report else Console(report or task.report)
