import errno
import itertools
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from darknet_cli.backends import host_memory
from darknet_cli.tasks.detector import train
from darknet_cli.training.checkpoint.side_file import checksum
from darknet_cli.training.optimizer import Optimizer
from darknet_cli.training.task import Score
from tests.training.projects import (
    BACKBONE,
    BEST,
    FINAL,
    LAST,
    PROGRAM,
    TRAIN,
    linear,
    logged,
    section,
    seen,
    values,
    write_cfg,
    write_data,
    write_squares,
    yolo,
)

KILLS = int(os.environ.get("DARKNET_TEST_KILLS", 3))
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and locks")


@pytest.fixture(autouse=True)
def squares(darknet):
    write_cfg()
    return write_squares()


def unbroken_result(darknet, *flags):
    darknet(*TRAIN, "-srand", 5, *flags)
    result = FINAL.read_bytes(), logged()["average_loss"].tolist()
    shutil.rmtree("backup")
    return result


def result():
    return FINAL.read_bytes(), logged()["average_loss"].tolist()


def side_file():
    (path,) = Path("backup").glob(f"net_last.{checksum(values(LAST), seen(LAST))}.resume.npz")
    return path


def all_weights():
    return {path.read_bytes() for path in Path("backup").rglob("*.weights")}


def start_run(*arguments):
    """A process of its own, once it has finished an iteration."""
    command = [*PROGRAM, *TRAIN, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert any("avg loss" in line for line in process.stdout)
    return process


@pytest.mark.parametrize(
    ("layers", "keys"),
    [
        (BACKBONE + section("dropout") + yolo(random=1), {"mosaic": 1, "subdivisions": 2, "policy": "random"}),
        (BACKBONE + yolo(), {"adam": 1, "ema_alpha": 0.9}),
        (BACKBONE + section("conv_lstm", output=8, pad=1) + yolo(), {"time_steps": 2}),
    ],
    ids=["chance", "adam and ema", "recurrent"],
)
def test_a_run_stopped_by_ctrl_c_resumes_exactly(darknet, ctrl_c, layers, keys):
    write_cfg(layers, max_batches=14, **keys)
    darknet(*TRAIN, "-srand", 5)
    expected = result(), all_weights()
    shutil.rmtree("backup")
    ctrl_c(9)
    assert "Stopped after iteration 9" in darknet(*TRAIN, "-srand", 5, status=130).err
    assert not FINAL.exists()
    darknet(*TRAIN, LAST)
    assert (result(), all_weights()) == expected


def test_the_weights_resume_without_their_side_file(darknet, ctrl_c):
    ctrl_c(4)
    darknet(*TRAIN, status=130)
    side_file().unlink()
    assert "momentum starts from zero" in darknet(*TRAIN, LAST).err
    assert logged()["iteration"].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_side_file_is_versioned_and_is_never_unpickled(darknet, ctrl_c):
    ctrl_c(4)
    darknet(*TRAIN, status=130)
    path = side_file()
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | {"header": np.char.replace(arrays["header"], '"version": 1', '"version": 2')})
    assert "has version 2" in darknet(*TRAIN, LAST, status=1).err
    np.savez(path, **arrays | {"history": arrays["history"].astype(object)})
    assert "damaged" in darknet(*TRAIN, LAST, status=1).err
    path.write_bytes(path.read_bytes()[:1000])
    assert "damaged" in darknet(*TRAIN, LAST, status=1).err


@posix_only
def test_sigterm_saves_and_a_second_run_keeps_out(darknet):
    write_data(savelast=100000, saveweights=100000)
    write_cfg(max_batches=100000)
    with start_run() as process:
        assert "another run is training" in darknet(*TRAIN, status=1).err
        process.terminate()
        output = process.stdout.read()
    assert process.returncode == -signal.SIGTERM
    assert f"Stopped after iteration {seen(LAST) // 8:,}." in output
    assert side_file()


@posix_only
def test_a_closed_pipe_saves():
    write_data(savelast=100000, saveweights=100000)
    write_cfg(max_batches=100000)
    with start_run() as process:
        process.stdout.close()
    assert side_file()


@posix_only
def test_kills_at_random_moments_lose_nothing(darknet):
    write_data(savelast=1)
    write_cfg(max_batches=100000)
    chance, reached = random.Random(0), 0
    for _ in range(KILLS):
        with start_run(*[LAST] * LAST.exists(), "-srand", 5) as process:
            printed = next(int(line.split(":")[0]) for line in process.stdout if "avg loss" in line)
            time.sleep(chance.uniform(0, 0.03))
            process.kill()
        assert side_file()
        assert seen(LAST) // 8 >= printed - 1 > reached
        reached = seen(LAST) // 8
    write_data()
    write_cfg(max_batches=reached + 2)
    darknet(*TRAIN, LAST)
    assert not list(Path("backup").glob("*.part"))
    survivor = result()
    shutil.rmtree("backup")
    assert survivor == unbroken_result(darknet)


def test_a_full_disk_at_any_write_loses_nothing(darknet, monkeypatch):
    write_data(savelast=2, saveweights=4)
    expected, fsync = unbroken_result(darknet), os.fsync

    def fill_disk_at(nth):
        count = itertools.count(1)

        def failing(descriptor):
            if next(count) >= nth:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", failing)

    for nth in range(4, 10):  # The log and the first checkpoint take three.
        fill_disk_at(nth)
        assert "No space left" in darknet(*TRAIN, "-srand", 5, status=1).err
        monkeypatch.setattr(os, "fsync", fsync)
        assert side_file()
        darknet(*TRAIN, LAST)
        assert result() == expected
        shutil.rmtree("backup")


def test_a_loss_that_is_not_finite_stops_the_run(darknet):
    write_data(savelast=5)
    write_cfg(linear(8) + yolo(), learning_rate=1e-5, max_batches=50, policy="steps", steps=7, scales=1e35)
    error = darknet(*TRAIN, status=1).err
    assert "has diverged" in error
    assert "Lower learning_rate" in error
    assert seen(LAST) == 5 * 8
    assert np.abs(values(LAST)).max() < 10
    assert not FINAL.exists()


def test_gradients_that_stay_infinite_spoil_no_checkpoint(darknet, monkeypatch):
    write_data(savelast=5)
    write_cfg(max_batches=50)
    count = itertools.count(1)
    monkeypatch.setattr(Optimizer, "was_skipped", lambda _: next(count) not in (1, 2, 3, 4, 6, 7))
    assert "not finite 20 times in a row" in darknet(*TRAIN, status=1).err
    assert seen(LAST) == 6 * 8


def test_a_worse_model_never_replaces_the_best(darknet, monkeypatch):
    scores = {6 * 8: 0.7, 7 * 8: 0.4, 8 * 8: 0.5, 9 * 8: 0.8}
    monkeypatch.setattr(train, "_measure", lambda data, scoring, network: Score(scores[network.seen], ""))
    darknet(*TRAIN, "-map")
    for end, best in (7, 6), (8, 6), (9, 9):
        write_cfg(max_batches=end)
        if end == 8:
            side_file().unlink()
        assert ("New best mAP!" in darknet(*TRAIN, LAST, "-map").out) == (best == end)
        assert seen(BEST) == best * 8


@pytest.mark.parametrize("start", [(), (FINAL, "-clear"), (LAST, "-clear"), ("backup/net_2.weights",)])
def test_a_new_run_keeps_an_earlier_runs_weights(darknet, start):
    write_data(saveweights=2)
    darknet(*TRAIN, "-map")
    for number in 1, 2:
        earlier, final = all_weights(), FINAL.read_bytes()
        assert f"net_run{number}" in darknet(*TRAIN, *start, "-map").err
        assert all_weights() > earlier
        assert Path(f"backup/net_run{number}/net_final.weights").read_bytes() == final != FINAL.read_bytes()


def test_a_longer_run_keeps_the_first_result(darknet):
    write_cfg(max_batches=9)
    expected = unbroken_result(darknet)
    write_cfg(max_batches=6)
    darknet(*TRAIN, "-srand", 5)
    first = FINAL.read_bytes()
    write_cfg(max_batches=9)
    darknet(*TRAIN, FINAL)
    assert result() == expected
    assert Path("backup/net_6.weights").read_bytes() == first


@pytest.mark.parametrize(
    ("change", "has_side_file"),
    [({"batch": 16}, True), ({"batch": 16, "max_batches": 4}, False), ({"batch": 4}, True), ({"width": 64}, True)],
)
def test_no_change_to_the_cfg_costs_a_result(darknet, change, has_side_file):
    write_cfg(ema_alpha=0.9)
    darknet(*TRAIN, "--save-weights", 1, "-map")
    assert all(Path(f"backup/net_{number}.weights").exists() for number in range(1, 7))
    earlier, log = all_weights(), Path("backup/net_log.csv").read_text()
    if not has_side_file:
        side_file().unlink()
    write_cfg(**{"max_batches": 14, "ema_alpha": 0.9} | change)
    assert "net_run1" in darknet(*TRAIN, LAST, "--save-weights", 1, "-map").err
    assert all_weights() > earlier
    assert Path("backup/net_run1/net_log.csv").read_text() == log


def test_cfgs_that_differ_after_a_dot_keep_apart(darknet):
    for name in "net.v2", "net.v3":
        darknet(*TRAIN[:3], shutil.copy("net.cfg", f"{name}.cfg"))
    names = {path.name for path in Path("backup").rglob("*.weights")}
    assert names == {f"net.{version}_{tag}.weights" for version in ("v2", "v3") for tag in ("last", "final")}


def test_a_checkpoint_under_darknets_name_resumes_exactly(darknet, ctrl_c):
    expected = unbroken_result(darknet)
    ctrl_c(4)
    darknet(*TRAIN, "-srand", 5, status=130)
    earlier = shutil.copy(LAST, BEST).read_bytes()
    darknet(*TRAIN[:3], shutil.copy("net.cfg", "net.v2.cfg"), LAST)
    assert Path("backup/net.v2_final.weights").read_bytes() == expected[0]
    assert Path("backup/net.v2_best.weights").read_bytes() == LAST.read_bytes() == earlier


def test_a_batch_past_the_machines_memory_is_refused_with_what_fits(darknet, monkeypatch):
    monkeypatch.setattr(host_memory, "_MIN_CHECKED", 0)
    monkeypatch.setattr(host_memory, "free_bytes", lambda: 1 << 20)
    write_cfg(batch=256, max_batches=1)
    outcome = darknet(*TRAIN, status=1)
    assert not all_weights()
    write_cfg(batch=256, max_batches=1, subdivisions=re.search(r"subdivisions=(\d+) should fit", outcome.err)[1])
    darknet(*TRAIN)


def test_finished_weights_need_clear(darknet):
    darknet(*TRAIN)
    FINAL.rename("done.weights")
    assert "-clear" in darknet(*TRAIN, "done.weights", status=1).err
    assert not FINAL.exists()
    assert "\n 1: " in darknet(*TRAIN, "done.weights", "-clear").out


def test_the_backup_folder_is_made_and_tried_first(darknet):
    write_data(backup="net.cfg/inside")
    outcome = darknet(*TRAIN, status=1)
    assert "cannot write in this folder" in outcome.err
    assert "avg loss" not in outcome.out
    write_data(backup="a new/folder")
    darknet(*TRAIN)
    assert Path("a new/folder/net_final.weights").exists()


def test_the_check_runs_first(darknet, squares):
    squares[0][0].write_bytes(b"")
    squares[1][0].with_suffix(".txt").write_text("0 16 16 8 8\n")
    outcome = darknet(*TRAIN, status=1)
    assert all(text in outcome.err for text in ("0_red.png", "1_green.txt:1", "-skip_bad"))
    assert not all_weights()
    assert "without 2 training images" in darknet(*TRAIN, "-skip_bad", "-map").err
    assert BEST.exists()
