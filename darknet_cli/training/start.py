"""Where a run starts from: nothing, other weights, or a checkpoint."""

import secrets
from pathlib import Path
from typing import NamedTuple

from darknet_cli.errors import DarknetError
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.training.checkpoints import Checkpoints
from darknet_cli.training.course import Options
from darknet_cli.training.history import History
from darknet_cli.training.side_file import RunState, checksum, find_side_file, read_side_file


class Start(NamedTuple):
    network: Network  # With the side file's states in its store.
    done: int  # Iterations so far.
    state: RunState
    continues: bool  # It carries on the run whose files are in the backup folder.
    builds_on: list[Path]  # If not, the files there that must stay where they are.


def find_start(architecture: Architecture, options: Options, checkpoints: Checkpoints, may_be_endless: bool) -> Start:
    weights = options.weights
    _check_schedule(architecture, may_be_endless)
    seed = secrets.randbelow(2**31) if options.seed is None else options.seed
    resuming = weights is not None and not options.clear and checkpoints.is_named_as_one(weights)
    network = Network.load(architecture, weights, options.device, for_training=True, seed=seed, resuming=resuming)
    if not any(parameter.trainable for parameter in network.parameters):
        raise DarknetError("this network has no weights that may learn", architecture.path)
    if options.clear:
        network.seen = 0
    done = iterations_done(architecture, network.seen, weights)
    if not weights or not done:
        return Start(network, 0, RunState(seed, 0, History(), []), False, [weights] if weights else [])

    is_ours = resuming and weights.resolve().parent == checkpoints.folder.resolve()
    continues = checkpoints.is_last(weights)
    if side_file := find_side_file(weights.parent, checksum(network.store.read_weights(), network.seen)):
        state = read_side_file(side_file)
        for name, values in state.states:
            network.store.write_state(name, values)
        note(f"Resuming after iteration {done:,}, with the state in {side_file}")
    else:
        state = RunState(seed, done, History.from_log(checkpoints.log) if is_ours or continues else History(), [])
        note(f"Resuming after iteration {done:,}. These weights have no side file, so momentum starts from zero")
    # A changed batch size moves the iteration.
    seed = state.seed if options.seed is None else options.seed
    state = RunState(seed, min(state.began, done), state.history.up_to(done), [])
    return Start(network, done, state, continues, [weights, checkpoints.path("best")] if is_ours else [weights])


def iterations_done(architecture: Architecture, seen: int, weights: Path | None) -> int:
    """How far weights that have seen so many images are into the schedule. There must be some of it left."""
    net = architecture.net
    done = seen // net.samples_per_iteration
    if done >= net.max_batches > 0:
        raise DarknetError(
            f"these weights are already at iteration {done:,}, and max_batches is {net.max_batches:,}. "
            "Add -clear to train them again from iteration 0, or raise max_batches to carry on",
            weights,
        )
    return done


def _check_schedule(architecture: Architecture, may_be_endless: bool) -> None:
    net = architecture.net
    needs_an_end = net.policy == "poly" or (net.policy == "sgdr" and not net.sgdr_cycle) or net.ema_alpha
    if not net.max_batches and (needs_an_end or not may_be_endless):
        raise net.error("[net] needs max_batches=, the number of iterations to train for", "max_batches")
    if net.adam and (max(net.b1, net.b2) == 1 or not net.eps):
        raise net.error("Adam needs B1 and B2 below 1, and eps above 0", "adam")
    if net.batch % net.subdivisions and net.batch > net.subdivisions:
        used = net.batch // net.subdivisions * net.subdivisions
        note(f"warning: subdivisions={net.subdivisions} does not divide batch={net.batch}, so the batch is {used}")
