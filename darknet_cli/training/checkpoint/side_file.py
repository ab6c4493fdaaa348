"""What an exact resume needs beyond the weights. docs/training.md gives the format.

Two files cannot be replaced in one step. So a side file's name holds a checksum of the weights that it belongs to: it
is written before them, and the older one is removed after them. At every moment, the weights on disk have theirs.
"""

import json
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import open_atomically
from darknet_cli.formats.cfg import Cfg
from darknet_cli.layers.scope import STATE_PREFIX
from darknet_cli.training.history import History, Record

VERSION = 1
SUFFIX = ".resume.npz"

States = list[tuple[str, NDArray[np.float32]]]


class RunState(NamedTuple):
    seed: int  # With the iteration, it fixes the order and augmentation of all later samples.
    began: int  # The iteration after which momentum started from zero.
    history: History
    states: States  # Momentum, averages and recurrent states, by name.
    cfg: str = ""  # The `cfg_checksum` of the cfg that was trained, if it is known.


def state_name(name: str, rank: int) -> str:
    """All ranks have the same optimiser state, and each has its own recurrent one."""
    return f"{name}@{rank}" if rank and name.startswith(STATE_PREFIX) else name


def states_of_rank(states: States, rank: int) -> States:
    return [(plain, values) for name, values in states if state_name(plain := name.partition("@")[0], rank) == name]


def checksum(weights: NDArray[np.float32], seen: int) -> str:
    return f"{zlib.crc32(weights.data, seen & 0xFFFFFFFF):08x}"


def cfg_checksum(cfg: Cfg) -> str:
    """Of its keys and values, without comments or layout. A longer run alone replaces no result but `_ema`."""
    length = () if "ema_alpha" in cfg.sections[0].entries else ("max_batches", "burn_in")
    sections = [
        (each.name, {key: entry.text for key, entry in each.entries.items() if key not in length})
        for each in cfg.sections
    ]
    return f"{zlib.crc32(json.dumps(sections, sort_keys=True).encode()):08x}"


def find_side_file(folder: Path, weights_checksum: str) -> Path | None:
    return next(folder.glob(f"*.{weights_checksum}{SUFFIX}"), None)


def write_side_file(path: Path, state: RunState) -> None:
    names = [name for name, _ in state.states]
    header = {"version": VERSION, "seed": state.seed, "began": state.began, "states": names, "cfg": state.cfg}
    with open_atomically(path) as file:
        arrays = [values for _, values in state.states]
        np.savez(file, *arrays, header=np.array(json.dumps(header)), history=state.history.rows)


def read_side_file(path: Path) -> RunState:
    remedy = "Delete it to resume from the weights alone"
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].item())
            if header["version"] != VERSION:
                message = f"the side file has version {header['version']}, and this program reads version {VERSION}"
                raise DarknetError(f"{message}. {remedy}", path)
            states = [(str(name), archive[f"arr_{index}"]) for index, name in enumerate(header["states"])]
            if any(values.ndim != 4 for _, values in states):
                raise ValueError
            history = History(archive["history"].reshape(-1, len(Record._fields)))
            return RunState(int(header["seed"]), int(header["began"]), history, states, str(header.get("cfg", "")))
    except (zipfile.BadZipFile, EOFError, KeyError, NotImplementedError, OSError, TypeError, ValueError):
        raise DarknetError(f"the side file is damaged. {remedy}", path) from None
