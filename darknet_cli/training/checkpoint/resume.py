"""Where a run starts from: nothing, other weights, or a checkpoint."""

import secrets
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.weights import Floats, open_weights
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.net import NetOptions
from darknet_cli.network.network import Network
from darknet_cli.network.weights import HostWeights
from darknet_cli.progress import note
from darknet_cli.ranks import ranks
from darknet_cli.training.checkpoint.files import Checkpoints
from darknet_cli.training.checkpoint.side_file import (
    RunState,
    cfg_checksum,
    checksum,
    find_side_file,
    read_side_file,
    states_of_rank,
)
from darknet_cli.training.distributed.data_parallel import own_mini_batches
from darknet_cli.training.forward_backward import training_device
from darknet_cli.training.history import History
from darknet_cli.training.optimizer import MUON_MOMENTUM, momentum_state
from darknet_cli.training.task import TrainOptions


class ResumePoint(NamedTuple):
    done: int  # Iterations so far.
    state: RunState
    continues: bool  # It carries on the run whose files are in the backup folder.
    builds_on: list[Path]  # If not, the files there that must stay where they are.
    has_same_cfg: bool = True  # As far as the checkpoint's side file shows.
    earlier_best: Path | None = None  # The run's `_best`, if its files have had another name so far.


def open_resume_point(
    architecture: Architecture, options: TrainOptions, checkpoints: Checkpoints, may_be_endless: bool
) -> tuple[Network, ResumePoint]:
    """The network has the side file's states in its store. The root rank reads the files for all."""
    architecture.check_trainable()
    _check_cfg(architecture, may_be_endless)
    weights, start = ranks().run_on_root(lambda: _read(architecture, options, checkpoints))
    device = training_device(architecture.net, options.device)
    network = Network(architecture, weights, device, start.done * architecture.net.samples_per_iteration)
    for name, values in states_of_rank(start.state.states, ranks().rank):
        network.store.write_state(name, values)
    return network, start._replace(state=start.state._replace(states=[]))


def _read(architecture: Architecture, options: TrainOptions, checkpoints: Checkpoints) -> tuple[Floats, ResumePoint]:
    path = options.weights
    if path and not options.clear and _is_copy_of_last(architecture, path, checkpoints.path("last")):
        path = checkpoints.path("last")
    seed = secrets.randbelow(2**31) if options.seed is None else options.seed
    resuming = path is not None and not options.clear and checkpoints.is_named_as_one(path)
    loaded = HostWeights.load(
        architecture, path, for_training=True, seed=seed, resuming=resuming, table=options.show_layers
    )
    # A copy, as the file behind a mapping may be replaced by a checkpoint.
    weights, done = np.array(loaded.flat), iterations_done(architecture, 0 if options.clear else loaded.seen, path)
    cfg = cfg_checksum(architecture.cfg)
    if not path or not done:
        return weights, ResumePoint(0, RunState(seed, 0, History(), [], cfg), False, [path] if path else [])

    continues = checkpoints.is_last(path)
    run = checkpoints if continues else checkpoints.of(path)
    if side_file := find_side_file(path.parent, checksum(weights, loaded.seen)):
        state = _for_optimizer(read_side_file(side_file), architecture.net, done, side_file)
        note(f"Resuming after iteration {done:,}, with the state in {side_file}")
    else:
        state = RunState(seed, done, History.from_log(run.log) if run else History(), [])
        note(f"Resuming after iteration {done:,}. These weights have no side file, so momentum starts from zero")
    seed = state.seed if options.seed is None else options.seed
    has_same_cfg = state.cfg == cfg
    # A changed batch size moves the iteration.
    state = RunState(seed, min(state.began, done), state.history.up_to(done), state.states, cfg)
    builds_on = [path, checkpoints.path("best")] if run is checkpoints else [path]
    earlier_best = run.path("best") if run and run is not checkpoints and run.path("best").is_file() else None
    return weights, ResumePoint(done, state, continues, builds_on, has_same_cfg, earlier_best)


def _for_optimizer(state: RunState, net: NetOptions, done: int, side_file: Path) -> RunState:
    """Another optimiser starts from zero. Leaving Muon, though, is more likely a forgotten flag than a choice."""
    names = {name for name, _ in state.states}
    if momentum_state(net) in names:
        return state
    if MUON_MOMENTUM in names:
        remedy = "Add -recipe modern to carry on, or delete this file to change the optimiser"
        raise DarknetError(f"this run was trained with optimizer=muon, which the cfg lacks. {remedy}", side_file)
    return state._replace(began=done, states=[each for each in state.states if not each[0].startswith("optimizer/")])


def _is_copy_of_last(architecture: Architecture, path: Path, last: Path) -> bool:
    """Whether a file such as `_final` differs from `_last` only by its precise batch-norm statistics."""
    ours = open_weights(path)
    try:
        theirs = open_weights(last)
    except DarknetError:
        return False
    arrays = architecture.stored_arrays(ours.header)
    learnt = np.repeat([array.role not in ("mean", "variance") for array in arrays], [array.size for array in arrays])
    alike = (ours.header, ours.size, len(learnt)) == (theirs.header, theirs.size, len(theirs.values))
    return alike and not (learnt & (ours.values != theirs.values)).any()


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


def _check_cfg(architecture: Architecture, may_be_endless: bool) -> None:
    net = architecture.net
    if not any(parameter.trainable for parameter in architecture.parameters):
        raise DarknetError("this network has no weights that may learn", architecture.path)
    own_mini_batches(net)
    needs_an_end = (
        net.policy == "poly" or (net.policy == "sgdr" and not net.sgdr_cycle) or net.ema_alpha or net.ease_off
    )
    if not net.max_batches and (needs_an_end or not may_be_endless):
        raise net.error("[net] needs max_batches=, the number of iterations to train for", "max_batches")
    if (net.adam or net.optimizer == "muon") and (max(net.b1, net.b2) == 1 or not net.eps):
        raise net.error("Adam needs B1 and B2 below 1, and eps above 0", "adam")
    if net.batch % net.subdivisions and net.batch > net.subdivisions:
        used = net.batch // net.subdivisions * net.subdivisions
        note(f"warning: subdivisions={net.subdivisions} does not divide batch={net.batch}, so the batch is {used}")
