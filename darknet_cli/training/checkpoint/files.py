"""A run's files in the backup folder."""

import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import FileInUseError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.weights import Floats, open_weights
from darknet_cli.network.network import Network
from darknet_cli.progress import note
from darknet_cli.training.checkpoint.side_file import SUFFIX, RunState, checksum, write_side_file

_WEIGHTS = r"(_(\d+|(best|ema|final|last)(_\d+)?)\.weights|(_\d+)?\.backup)"
_SIDE_FILE = rf"_last\.[0-9a-f]{{8}}{re.escape(SUFFIX)}"
_LOG = r"_log\.csv"


def base_name(path: Path) -> str:
    """What Darknet names its output after: the file's name up to its first dot."""
    return path.name.lstrip(".").partition(".")[0]


def run_name(cfg: Path) -> str:
    """What a run's files are named after. Unlike `base_name`, it tells yolov4.v2.cfg from yolov4.v3.cfg."""
    return cfg.stem.removesuffix(".cfg").lstrip(".")


def _discard(path: Path) -> None:
    """A file that another program holds open is left for the next time."""
    with suppress(PermissionError):
        path.unlink()


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    base: str
    every: int = 1000  # Iterations between numbered files.
    last_every: int = 100
    numbers_early: bool = False  # Until the first numbered file, `_last` is kept under its number too.
    writes_backup: bool = False  # `_last` is also saved as `<base>.backup`.

    @classmethod
    def named_in(
        cls, data: DataFile, cfg: Path, every: int = 1000, numbers_early: bool = False, last_every: int = 100
    ) -> Self:
        """In the data file's `backup` folder, which is created and tried."""
        every, last_every = data.integer("saveweights", every), data.integer("savelast", last_every)
        if not (every and last_every):
            key = "savelast" if every else "saveweights"
            raise data.error(key, f"`{key}` counts the iterations between checkpoints, so it must be at least 1")
        return cls(data.output_folder("backup"), run_name(cfg), every, last_every, numbers_early)

    def path(self, tag: str | int) -> Path:
        return self.folder / f"{self.base}_{tag}.weights"

    @property
    def log(self) -> Path:
        return self.folder / f"{self.base}_log.csv"

    def is_numbered(self, iteration: int) -> bool:
        early = self.numbers_early and iteration < self.every
        return iteration % (self.last_every if early else self.every) == 0

    def is_named_as_one(self, weights: Path) -> bool:
        return self._matches(weights, _WEIGHTS) or self.as_darknet_names_them()._matches(weights, _WEIGHTS)

    def as_darknet_names_them(self) -> Self:
        return replace(self, base=base_name(Path(self.base)))

    def of(self, weights: Path) -> "Checkpoints | None":
        """The run in this folder that a file belongs to, if it is ours under either form of the name."""
        runs = (self, self.as_darknet_names_them()) if weights.resolve().parent == self.folder.resolve() else ()
        return next((run for run in runs if run._matches(weights, _WEIGHTS)), None)

    def is_last(self, weights: Path) -> bool:
        """Whether this file is the folder's latest checkpoint, under any name."""
        return self.path("last").is_file() and filecmp.cmp(weights, self.path("last"), shallow=False)

    def replace(self, path: Path, network: Network, weights: Floats | None = None) -> Path:
        """Save over an earlier checkpoint or, while another program holds that open, beside it. Returns where."""
        try:
            network.save(path, weights)
        except FileInUseError as error:
            path = path.with_stem(f"{path.stem}_{network.seen // network.architecture.net.samples_per_iteration}")
            network.save(path, weights)
            note(f"warning: {error}. The new weights are in {path}")
        return path

    def save_last(self, network: Network, weights: Floats, state: RunState) -> Path:
        side_file = self.folder / f"{self.base}_last.{checksum(weights, network.seen)}{SUFFIX}"
        write_side_file(side_file, state)
        saved = self.replace(self.path("last"), network, weights)
        for path in self._files(_SIDE_FILE) if saved == self.path("last") else ():
            if path != side_file:
                _discard(path)
        if self.writes_backup:
            self.replace(self.folder / f"{self.base}.backup", network, weights)
        return saved

    def keep_earlier_final(self, network: Network) -> None:
        """If `max_batches` was raised after a finish, the earlier result stays, under its iteration's number."""
        final = self.path("final")
        if final.is_file() and (seen := open_weights(final).header.seen) < network.seen:
            numbered = self.path(seen // network.architecture.net.samples_per_iteration)
            if not numbered.exists():
                final.rename(numbered)

    def set_earlier_run_aside(self, still_needed: Collection[Path]) -> None:
        """Move an earlier run's files to a folder of their own. Those that this run builds on are copied there."""
        if self._files(_WEIGHTS):
            aside = self._set_aside(self._files(f"{_WEIGHTS}|{_SIDE_FILE}|{_LOG}"), still_needed)
            note(f"This is a new run, so the earlier run's files are now in {aside}")

    def keep_what_could_be_replaced(self, done: int) -> None:
        """Before a run goes on after iteration `done` with another cfg, which may count and score differently."""
        numbered = {path: int(path.stem.rpartition("_")[2]) for path in self._files(r"_\d+\.weights")}
        later = [path for path, iteration in numbered.items() if iteration > done]
        others = [path for path in self._files(f"{_WEIGHTS}|{_SIDE_FILE}|{_LOG}") if path not in numbered]
        aside = self._set_aside([*later, *others], others)
        note(f"The cfg may have changed since the checkpoint, so the results so far are kept in {aside}")

    def _set_aside(self, paths: Collection[Path], still_needed: Collection[Path]) -> Path:
        folders = (self.folder / f"{self.base}_run{number}" for number in itertools.count(1))
        aside = next(folder for folder in folders if not os.path.lexists(folder))
        aside.mkdir()
        needed = {path.resolve() for path in still_needed}
        for path in paths:
            if path.resolve() in needed:
                shutil.copyfile(path, aside / path.name)
            else:
                path.rename(aside / path.name)
        return aside

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second run from writing the same files, and clear away what a killed one left half written."""
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.folder / f".{self.base}.lock", blocking=False))
            except Timeout:
                message = f"another run is training {self.base} in this folder; give each its own `backup`"
                raise DarknetError(message, self.folder) from None
            except (OSError, NotImplementedError):
                pass  # Some network file systems have no locks. A `.part` file may then be a live run's.
            else:
                for path in self.folder.glob(".*.part"):
                    if self._matches(Path(path.name[1:].rsplit(".", 2)[0]), f"{_WEIGHTS}|{_SIDE_FILE}|{_LOG}"):
                        _discard(path)
            yield

    def _files(self, ending: str) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if self._matches(path, ending))

    def _matches(self, path: Path, ending: str) -> bool:
        return re.fullmatch(f"{re.escape(self.base)}({ending})", path.name) is not None
