"""Fitting a run into a time budget: timing real iterations, and choosing the network and the length from them."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from darknet_cli.backends.device import Device
from darknet_cli.data.threads import pool_size
from darknet_cli.formats.datafile import DataFile
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.ranks import ranks
from darknet_cli.tasks.project.kinds import Kind
from darknet_cli.tasks.project.model import parsed_cfg, with_length
from darknet_cli.tasks.samples import cache_bytes
from darknet_cli.training.forward_backward import training_device
from darknet_cli.training.optimizer import Optimizer
from darknet_cli.training.step import TrainStep

# A network that would get more iterations than this gains more from growing than from them.
UPGRADE_ITERATIONS = 6000
MIN_ITERATIONS = 10
_TIMED_IMAGES, _WARM_UP_SAMPLES, _MIN_TIMED_ITERATIONS = 16, 24, 3
_TRIAL_SHARE, _MAX_TRIAL_SECONDS = 0.025, 5
_VALIDATION_SHARE, _MAX_VALIDATIONS = 0.04, 20
_INFERENCE_COST = 0.3  # Of a training sample's time, for each pixel.
_FIXED_VALIDATION_ITERATIONS = 8  # Precise BN, planning and saving take about as long as these.


class Budget(NamedTuple):
    """One of the three is set."""

    minutes: float | None = None
    epochs: float | None = None
    max_batches: int | None = None


class Workload(NamedTuple):
    kind: Kind[Any]
    data: DataFile
    images: Any  # Those for training, in the kind's own form.
    valid_count: int
    device: Device


def choose(cfgs: Mapping[str, str], budget: Budget, workload: Workload) -> tuple[str, int]:
    """The first of a growing series of cfgs that the budget does not saturate, and its iterations."""
    for name, text in cfgs.items():  # noqa: B007 (the last one stands if none breaks)
        iterations = iterations_for(text, budget, workload)
        if iterations <= UPGRADE_ITERATIONS:
            break
    return name, iterations


def iterations_for(cfg: str, budget: Budget, workload: Workload) -> int:
    """Every rank calls it, and all get the same answer."""
    architecture = parsed_cfg(with_length(cfg, UPGRADE_ITERATIONS))
    batch, count = architecture.net.samples_per_iteration, len(workload.images)
    if not budget.minutes:
        return budget.max_batches or math.ceil((budget.epochs or 0) * count / batch)
    trial, seconds = _trial_and_run_seconds(budget.minutes)
    step = _seconds_per_iteration(architecture, workload, trial)
    decoding, all_cached = _decoding(architecture, workload)
    # Each sample decodes an image, until all are in memory.
    total = max(seconds / (step + batch * decoding), (seconds - count * decoding) / step * all_cached)
    iterations = round(total * (1 - _validation_share(architecture, workload.valid_count, total)))
    return min(ranks().all_gather(max(MIN_ITERATIONS, iterations)))


def iteration_seconds(minutes: float, architecture: Architecture, valid_count: int, iterations: int) -> float:
    """The part of the budget that so many iterations were planned to take."""
    return _trial_and_run_seconds(minutes)[1] * (1 - _validation_share(architecture, valid_count, iterations))


def _trial_and_run_seconds(minutes: float) -> tuple[float, float]:
    trial = min(_TRIAL_SHARE * 60 * minutes, _MAX_TRIAL_SECONDS)
    return trial, 60 * minutes - trial


def _validation_share(architecture: Architecture, valid_count: int, iterations: float) -> float:
    """A large validation list may not starve the training."""
    return min(max(_validation_cost(architecture, valid_count) / iterations, _VALIDATION_SHARE), 0.5)


def validation_interval(architecture: Architecture, valid_count: int, iterations: int) -> int:
    """So that validation takes a small share of so many iterations."""
    count = _VALIDATION_SHARE * iterations // _validation_cost(architecture, valid_count)
    return iterations // int(min(max(count, 1), _MAX_VALIDATIONS)) + 1


def _validation_cost(architecture: Architecture, images: int) -> float:
    """In iterations."""
    net = architecture.net
    windows = net.width * net.height / (net.crop_width * net.crop_height)
    return _FIXED_VALIDATION_ITERATIONS + _INFERENCE_COST * images * windows / net.samples_per_iteration


def _seconds_per_iteration(architecture: Architecture, workload: Workload, seconds: float) -> float:
    """Train throwaway weights for about so long, on a few images that are soon in memory."""
    kind, data, images, _, device = workload
    network = Network.load(
        architecture, None, training_device(architecture.net, device), for_training=True, seed=0, quiet=True
    )
    task = kind.task(data, architecture, kind.sample(images, _TIMED_IMAGES), 0, device.threads, False)
    with closing(TrainStep(network, Optimizer(network, 0), task, 0, 0)) as step:
        for _ in range(warm_up := 1 + _WARM_UP_SAMPLES // architecture.net.samples_per_iteration):
            step.step()
        start, count, elapsed = time.perf_counter(), 0, 0.0
        while count < _MIN_TIMED_ITERATIONS or (elapsed < seconds and warm_up + count < architecture.net.max_batches):
            step.step()
            count, elapsed = count + 1, max(ranks().all_gather(time.perf_counter() - start))
    return elapsed / count


def _decoding(architecture: Architecture, workload: Workload) -> tuple[float, bool]:
    """The seconds that reading one more image adds to the run, and whether all the images will stay in memory."""
    kind, _, images, _, device = workload
    net, few = architecture.net, kind.sample(images, _TIMED_IMAGES // 2)
    start = time.thread_time()
    sizes = [kind.read(few, index, (net.width, net.height)).nbytes for index in range(len(few))]
    seconds = (time.thread_time() - start) / len(few) / pool_size(device.threads) / ranks().world_size
    return seconds, max(sizes) * len(images) <= cache_bytes()
