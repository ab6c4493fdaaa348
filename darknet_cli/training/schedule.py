"""Schedules of the learning rate and the input size. Iterations count from 1, and depend on the seed alone."""

import math
from collections.abc import Sequence
from random import Random

from darknet_cli.data.order import random_scale
from darknet_cli.layers.net import NetOptions

RESIZE_INTERVAL = 10
FINAL_LARGE_ITERATIONS = 100


def generator(seed: int, purpose: str, number: int) -> Random:
    return Random(f"{seed}/{purpose}/{number}")


def rate_at(net: NetOptions, iteration: int, seed: int) -> float:
    try:
        if iteration < net.burn_in:
            return net.learning_rate * math.pow(iteration / net.burn_in, net.power)
        if net.policy == "sgdr":
            swing = net.learning_rate - net.learning_rate_min
            return net.learning_rate_min + swing * (1 + math.cos(math.pi * _phase(net, iteration))) / 2
        return net.learning_rate * _factor(net, iteration, seed)
    except (OverflowError, ValueError):
        raise net.error(f"the learning rate is not finite at iteration {iteration}; correct the policy") from None


def _factor(net: NetOptions, iteration: int, seed: int) -> float:
    match net.policy:
        case "step":
            return math.pow(net.scale, iteration // net.step)
        case "steps":
            return _product_so_far(net.steps, net.scales, iteration)
        case "exp":
            return math.pow(net.gamma, iteration)
        case "sigmoid":
            return 1 / (1 + math.exp(min(net.gamma * (iteration - net.step), 700)))
        case "poly":
            left = 1 - iteration / net.max_batches
            return math.pow(left / net.cooldown, net.power) if left < net.cooldown else 1.0
        case "random":
            return math.pow(generator(seed, "rate", iteration).random(), net.power)
        case _:
            return 1.0


def _product_so_far(steps: Sequence[int], factors: Sequence[float], iteration: int) -> float:
    product = 1.0
    for step, factor in zip(steps, factors, strict=False):
        if step > iteration:
            break
        product *= factor
    return product


def _phase(net: NetOptions, iteration: int) -> float:
    """How far the current cycle of warm restarts has got, in (0, 1]."""
    length = net.sgdr_cycle
    while iteration > length and net.sgdr_mult > 1:
        iteration, length = iteration - length, length * net.sgdr_mult
    return ((iteration - 1) % length + 1) / length


def size_at(net: NetOptions, size_range: float, iteration: int, seed: int) -> tuple[int, int]:
    """The width and height under a head's `random` key, which scales them by up to `size_range` either way."""
    if not size_range or net.object_mosaic:  # That augmentation varies the scale within a fixed window.
        return net.crop_width, net.crop_height
    done = (iteration - 1) // RESIZE_INTERVAL * RESIZE_INTERVAL
    # The largest size comes first, so that a lack of memory shows at once.
    largest = done == 0 or done > net.max_batches - FINAL_LARGE_ITERATIONS
    factor = size_range if largest else random_scale(generator(seed, "size", done), size_range)
    step = net.resize_step
    width, height = (int(factor * side / step + 1.5) * step for side in (net.width, net.height))
    return (net.width, net.height) if factor < 1 and (width > net.width or height > net.height) else (width, height)


def frames_at(net: NetOptions, iteration: int) -> int:
    """The length of the sequences of a detector that tracks. One may span several mini-batches."""
    if not net.track:
        return 1
    sequences = int(net.sequential_subdivisions * _product_so_far(net.steps, net.seq_scales, iteration - 1))
    return net.time_steps * (net.subdivisions // min(max(sequences, 1), net.subdivisions))
