"""Files that another program holds open, which Windows will not replace. Elsewhere that refusal is imitated."""

import errno
import shutil
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from filelock import FileLock

from darknet_cli.formats import atomic
from tests.training.projects import FINAL, LAST, TRAIN, logged, seen, write_cfg, write_squares


@pytest.fixture
def hold(monkeypatch):
    held, replace = set(), Path.replace

    def refusing(source, target):
        if target in held:
            error = PermissionError(errno.EACCES, "Access is denied")
            error.winerror = 5
            raise error
        return replace(source, target)

    @contextmanager
    def holding(path):
        held.add(path.resolve())
        with path.open("rb"):
            yield
        held.remove(path.resolve())

    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", refusing)
    return holding


def test_a_file_that_is_held_for_a_moment_is_waited_for(tmp_path, hold):
    (path := tmp_path / "file").write_text("old")
    holder = hold(path)
    holder.__enter__()
    threading.Timer(0.1, holder.__exit__, [None] * 3).start()
    atomic.write_atomically(path, "new")
    assert path.read_text() == "new"


def test_training_goes_on_beside_a_held_checkpoint_and_log(darknet, hold, monkeypatch):
    monkeypatch.setattr(atomic, "IN_USE_SECONDS", 0.1)
    write_squares(savelast=2)
    write_cfg(max_batches=2)
    darknet(*TRAIN, "-srand", 5)
    write_cfg(max_batches=6)
    with hold(LAST), hold(Path("backup/net_log.csv")):
        warnings = darknet(*TRAIN, LAST).err
    spare, result = Path("backup/net_last_4.weights"), FINAL.read_bytes()
    assert f"The new weights are in {spare}" in warnings
    assert "net_log.csv is open in another program" in warnings
    assert (seen(LAST), seen(FINAL)) == (2 * 8, 6 * 8)
    assert "with the state in" in darknet(*TRAIN, shutil.copy(spare, LAST)).err
    assert FINAL.read_bytes() == result
    assert logged()["iteration"].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_second_run_leaves_the_first_ones_files_alone(darknet):
    write_squares()
    write_cfg(max_batches=1)
    Path("backup").mkdir()
    (partial := Path("backup/.net_last.weights.0a1b2c3d.part")).touch()
    with FileLock("backup/.net.lock"):
        assert "another run is training" in darknet(*TRAIN, status=1).err
    assert partial.exists()
    darknet(*TRAIN)
    assert not partial.exists()
