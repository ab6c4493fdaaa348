"""`detector train DATA` and `classifier train DATA`, with no cfg: from labelled images to a model, in one step."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from darknet_cli import defaults
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import write_atomically
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.text import read_text
from darknet_cli.formats.weights import open_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.ranks import ranks
from darknet_cli.tasks.project.budget import Budget, Workload, iteration_seconds, iterations_for, validation_interval
from darknet_cli.tasks.project.converted import Manifest
from darknet_cli.tasks.project.create import (
    FLAGS_COMMENT,
    IMAGES_COMMENT,
    START,
    ProjectOptions,
    create_project,
    describe,
    images_comment,
)
from darknet_cli.tasks.project.kinds import Kind
from darknet_cli.tasks.project.model import with_length, with_max_batches
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.deadline import Deadline
from darknet_cli.training.loop import open_trainer
from darknet_cli.training.task import Score, TrainOptions, Validation

_NUMBERED_CHECKPOINTS, _SAVES = 4, 5  # In a run, unless the data file says otherwise.
_RESUME = "run the same command again"


class TrainedProject(NamedTuple):
    data: Path
    cfg: Path
    names: Path
    weights: Path  # The best.
    report: Path
    summary: str


def train_project(
    kind: Kind[Any], source: Path, project: ProjectOptions, options: TrainOptions, show_samples: bool = False
) -> TrainedProject:
    """Make the project, or carry on with the one that is there. Train it, and write the report."""
    folder, threads = _project_folder(source, project.out), options.device.threads
    cfg, data_file = folder / "project.cfg", folder / "project.data"
    project = replace(project, out=folder, threads=threads, device=options.device)
    is_new, images = not ranks().run_on_root(lambda: _has_cfg_and_data(folder)), None
    if is_new:
        created = create_project(kind, source, replace(project, budget=project.budget or Budget(defaults.MINUTES)))
        note(describe(created))
        if not created.made.findings.error_count:  # Otherwise the usual check lists them, and heeds -skip_bad.
            for line in created.made.findings.lines():
                note(line)
            images = kind.usable_images(created.made)
    else:
        ranks().run_on_root(lambda: _check_same_request(kind, source, project, cfg))
    ranks().run_on_root(lambda: None)  # The root rank has written the files.
    data, architecture = DataFile.read(data_file), Architecture.read(cfg)
    if images is None:
        images = ranks().run_on_root(lambda: kind.checked_images(data, architecture, threads, options.skip_bad))
    workload = Workload(kind, data, images, kind.valid_count(data), options.device)
    last = Checkpoints.named_in(data, cfg).path("last")
    weights = next((path for path in (last, folder / START)[options.clear :] if path.exists()), None)
    done = open_weights(last).header.seen // architecture.net.samples_per_iteration if weights == last else 0
    budget = project.budget or Budget(defaults.MINUTES)
    # A run that was stopped ends as planned. One that has finished, or has not begun, gets the budget anew.
    as_planned = not is_new and (0 < done < architecture.net.max_batches or not (done or project.budget))
    if as_planned:
        note(f"Carrying on with the {architecture.net.max_batches - done:,} iterations that {cfg} has left.")
    elif not is_new:
        architecture = _with_budget(architecture, done, budget, workload)
    left = architecture.net.max_batches - done
    options = replace(options, weights=weights, chart_folder=folder, show_layers=False, resume_advice=_RESUME)
    if budget.minutes and not as_planned:
        seconds = iteration_seconds(budget.minutes, architecture, workload.valid_count, left)
        options = replace(options, deadline=Deadline(seconds, partial(_rewrite_length, cfg)))
    return _train(workload, architecture, options, left, show_samples)


def _project_folder(source: Path, out: Path | None) -> Path:
    folder = source.parent if source.is_file() else source
    return out or (folder if _has_cfg_and_data(folder) and source.name != "data.yaml" else folder / "darknet")


def _has_cfg_and_data(folder: Path) -> bool:
    return (folder / "project.cfg").is_file() and (folder / "project.data").is_file()


def _check_same_request(kind: Kind[Any], source: Path, project: ProjectOptions, cfg: Path) -> None:
    """An existing project keeps its source and its network, so a request for others must not pass in silence."""
    lines = read_text(cfg).splitlines()
    flags, images = (
        next((line for line in lines if line.startswith(key)), "") for key in (FLAGS_COMMENT, IMAGES_COMMENT)
    )
    best = cfg.parent / "backup" / "project_best.weights"
    advice = f"Make a new project with -out, which can start from this one: -from {best}"
    if other := [flag for flag in project.network_flags() if f"{flag} " not in f"{flags} "]:
        raise DarknetError(f"this project was not made with {other[0]}, and keeps its network. {advice}", cfg.parent)
    is_itself = cfg.parent.resolve() in (source.resolve(), source.resolve().parent if source.is_file() else None)
    manifest = Manifest.read(cfg.parent)
    sources = [(cfg.parent / each).resolve() for each in manifest.sources] if manifest and manifest.lines else []
    if images and not is_itself and source.resolve() not in sources and images != images_comment(kind, source, project):
        raise DarknetError(f"{source} has other labelled images than this project. {advice}", cfg.parent)


def _with_budget(architecture: Architecture, done: int, budget: Budget, workload: Workload) -> Architecture:
    text = read_text(architecture.path)
    more = iterations_for(text, budget, workload)
    note(f"Training for {more:,}{' more' * bool(done)} iterations.")

    def rewrite() -> None:
        with Checkpoints.named_in(workload.data, architecture.path).claimed():
            write_atomically(architecture.path, with_length(text, done + more))

    ranks().run_on_root(rewrite)
    return Architecture.read(architecture.path)


def _rewrite_length(cfg: Path, iterations: int) -> None:
    write_atomically(cfg, with_max_batches(read_text(cfg), iterations))


def _train(
    workload: Workload, architecture: Architecture, options: TrainOptions, iterations: int, show_samples: bool
) -> TrainedProject:
    kind, data, images, valid_count, device = workload
    net, folder = architecture.net, architecture.path.parent
    every = max(1000, round(iterations / _NUMBERED_CHECKPOINTS, -3))
    checkpoints = Checkpoints.named_in(data, architecture.path, int(every), last_every=max(100, iterations // _SAVES))
    best, results = checkpoints.path("best"), folder / "results"
    summaries: dict[int, str] = {}  # Of the reports that were written, by the images seen.

    def measure(network: Network, reporting: bool = False) -> Score:
        """The last validation writes the report too, as its weights are nearly always the best."""
        reporting |= network.seen == net.max_batches * net.samples_per_iteration
        score, line = kind.score(network, data, results if reporting else None, f"{best.name} on {data.path.name}")
        if reporting:
            summaries[network.seen] = line
        return score

    with open_trainer(architecture, options, checkpoints) as trainer:
        task = kind.task(data, architecture, images, trainer.seed, device.threads, show_samples)
        validation = Validation(kind.score_name, measure, validation_interval(architecture, valid_count, iterations))
        trainer.run(replace(task, validation=validation))
    if options.weights == folder / START and open_weights(folder / START).size == open_weights(best).size:
        # A short run may unlearn more than it learns. A mere backbone has no score to compare with.
        start = Network.load(architecture, folder / START, device, quiet=True)
        if measure(start).value > trainer.best_score:
            ranks().run_on_root(lambda: start.save(best))
            note(f"No validation has beaten the starting weights, so they are {best.name}.")
    if (seen := open_weights(best).header.seen) not in summaries:
        measure(Network.load(architecture, best, device, quiet=True), reporting=True)
    # As the user named the folder, where the files lie in it.
    best, names = (_under(folder, path) for path in (best, data.file("names")))
    return TrainedProject(data.path, architecture.path, names, best, results / "report.html", summaries[seen])


def _under(folder: Path, path: Path) -> Path:
    return folder / path.relative_to(folder.absolute()) if path.is_relative_to(folder.absolute()) else path
