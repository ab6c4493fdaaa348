"""The lines that Darknet prints while it trains, which people's scripts parse."""

import sys

from darknet_cli.training.task import Progress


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
