"""Two real ranks, against one process."""

import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.training.projects import (
    BACKBONE,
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
from tests.training.test_rnn import TEXT, write_model

# At the kink of a leaky unit, a difference in rounding changes a gradient tenfold, and two runs then drift apart.
SMOOTH = BACKBONE.replace("leaky", "swish")
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
needs_mpi = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs mpi4py and an mpiexec")


def start_ranks(*arguments, count=2):
    command = [MPIEXEC, "-n", str(count), *PROGRAM, *map(str, arguments)]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def on_ranks(*arguments, count=2, fails=False):
    with start_ranks(*arguments, count=count) as process:
        out, err = process.communicate(timeout=600)
    assert bool(process.returncode) == fails, err
    return out, err


def rank_processes(launcher):
    """The launcher's descendants that run the program, in the order of their ranks."""
    found, pending = {}, [launcher.pid]
    while pending:
        for path in Path(f"/proc/{pending.pop()}/task").glob("*/children"):
            for child in map(int, path.read_text().split()):
                environment = Path(f"/proc/{child}/environ").read_bytes()
                if rank := re.search(rb"\b(?:PMI|OMPI_COMM_WORLD)_RANK=(\d+)", environment):
                    found[int(rank[1])] = child
                else:
                    pending.append(child)
    return [found[rank] for rank in sorted(found)]


@needs_mpi
def test_two_ranks_train_and_validate_as_one_process_does(darknet):
    squares = write_squares(150, valid="images")
    augmented = {"mosaic": 1, "hue": 0.1, "resize_step": 8, "learning_rate": 0.001}
    write_cfg(SMOOTH + section("dropout") + yolo(random=1), batch=16, subdivisions=4, max_batches=12, **augmented)
    darknet(*TRAIN, "-srand", 3, "-map")
    weights, log = values(FINAL), logged()
    out, _ = on_ranks(*TRAIN, "-srand", 3, "-map")
    np.testing.assert_allclose(values(FINAL), weights, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(logged()["loss"], log["loss"], rtol=1e-4)
    assert (out.count("avg loss"), out.count("New best")) == (12, 1)

    squares[77][0].write_bytes(b"")
    write_data(valid="images", eval="imagenet")
    files, results = ("net.data", "net.cfg", FINAL), Path("results/imagenet-detection.txt")
    darknet("detector", "valid", *files, "-threads", 1, status=1)
    expected = results.read_text()
    results.unlink()
    assert "1 file could not be used" in on_ranks("detector", "valid", *files, "-threads", 1, fails=True)[1]
    assert results.read_text() == expected != ""
    expected = darknet("detector", "map", *files, "-threads", 1, status=1).out
    assert on_ranks("detector", "map", *files, "-threads", 1, fails=True)[0] == expected


@needs_mpi
def test_two_ranks_make_a_project_whose_cfg_repeats_their_run(darknet):
    write_squares(60, "set")
    shutil.copy("net.names", "set/obj.names")
    write_cfg(SMOOTH + yolo())
    flags = "-srand", 3, "-precision", "fp32"  # bfloat16 would magnify the different order of the sums.
    on_ranks("detector", "train", "set", "-out", "p", "-model", "net.cfg", "-max_batches", 6, *flags)
    assert "optimizer=muon" in Path("p/project.cfg").read_text() and Path("p/results/report.html").exists()
    weights = values("p/backup/project_final.weights")
    darknet("detector", "train", "p/project.data", "p/project.cfg", *flags)
    np.testing.assert_allclose(values("p/backup/project_final.weights"), weights, rtol=1e-3, atol=1e-4)


@needs_mpi
def test_three_ranks_share_a_classifier(darknet):
    write_squares(200, valid="images")
    write_cfg(SMOOTH + linear(2) + section("avgpool") + section("softmax"), batch=12, subdivisions=3, adam=1, eps=1)
    train, valid = ("classifier", "train", "net.data", "net.cfg"), ("classifier", "valid", "net.data", "net.cfg", FINAL)
    darknet(*train, "-srand", 3)
    weights = values(FINAL)
    on_ranks(*train, "-srand", 3, count=3)
    np.testing.assert_allclose(values(FINAL), weights, rtol=1e-4, atol=1e-5)
    assert on_ranks(*valid, count=3)[0] == darknet(*valid).out


@needs_mpi
@pytest.mark.usefixtures("darknet")
def test_a_text_model_resumes_exactly_on_two_ranks():
    Path("text.txt").write_text(TEXT * 20, encoding="utf-8")
    train, results = ("rnn", "train", "net.cfg", "-file", "text.txt", "-srand", 1), []
    for end, start in (8, ()), (4, ()), (8, [LAST]):
        write_model(max_batches=end, subdivisions=2)
        on_ranks(*train, *start)
        results.append(FINAL.read_bytes())
    assert results[0] == results[2]


@needs_mpi
@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks in /proc")
@pytest.mark.parametrize(("name", "savelast"), [("SIGKILL", 1), ("SIGTERM", 100000)])
def test_the_end_of_one_rank_ends_all_and_loses_nothing(darknet, name, savelast):
    ending = getattr(signal, name)
    write_squares(savelast=savelast, saveweights=100000)
    write_cfg(SMOOTH + yolo(), subdivisions=2, max_batches=100000, learning_rate=0.0005)
    with start_ranks(*TRAIN, "-srand", 3) as process:
        assert any(line.startswith(" 3: ") for line in process.stdout)
        os.kill(rank_processes(process)[1], ending)
        process.communicate(timeout=60)
    assert process.returncode
    write_data()
    write_cfg(SMOOTH + yolo(), subdivisions=2, max_batches=seen(LAST) // 8 + 2, learning_rate=0.0005)
    assert "with the state in" in darknet(*TRAIN, LAST).err
    resumed = values(FINAL)
    darknet(*TRAIN, "-srand", 3)
    np.testing.assert_allclose(resumed, values(FINAL), rtol=1e-4, atol=1e-5)


FAILING_LOADER = """
from darknet_cli.cli.main import main
from darknet_cli.data.detection import DetectionSampler
fill = DetectionSampler.fill
def failing(self, batch, row, request):
    if request.first + row == {}:
        raise OSError("this image is gone")
    fill(self, batch, row, request)
DetectionSampler.fill = failing
main()
"""


@needs_mpi
@pytest.mark.usefixtures("darknet")
@pytest.mark.parametrize(("place", "heading"), [(0, "Error:"), (4, "Error: on rank 1:"), (7, "Error: on rank 1:")])
def test_a_failing_loader_on_any_rank_costs_no_iteration(monkeypatch, place, heading):
    write_squares()
    write_cfg(subdivisions=4)
    monkeypatch.setitem(globals(), "PROGRAM", (sys.executable, "-c", FAILING_LOADER.format(3 * 8 + place)))
    assert f"{heading} this image is gone" in on_ranks(*TRAIN, fails=True)[1]
    assert seen(LAST) == 3 * 8


@needs_mpi
@pytest.mark.usefixtures("darknet")
def test_a_batch_that_cannot_be_shared():
    write_squares()
    write_cfg(batch=12, subdivisions=3)
    _, error = on_ranks(*TRAIN, fails=True)
    assert error.count("Use subdivisions=2 or 4 or 6 or 12, or batch=16 with subdivisions=4") == 1


@needs_mpi
@pytest.mark.usefixtures("darknet")
def test_gpus_starts_a_rank_for_each_card():
    write_squares()
    write_cfg(subdivisions=2, max_batches=1)
    done = subprocess.run([*PROGRAM, *TRAIN, "-gpus", "0,1", "-nogpu"], capture_output=True, text=True, check=True)
    assert "Training on 2 ranks" in done.stderr


def test_without_a_launcher_nothing_imports_mpi(darknet):
    write_squares()
    write_cfg(max_batches=1)
    darknet(*TRAIN)
    assert "mpi4py.MPI" not in sys.modules


def test_a_launcher_without_mpi_is_an_error(darknet, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert 'pip install "mpi4py' in darknet(*TRAIN, status=1).err
