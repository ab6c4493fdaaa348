"""`train DATA` with no cfg: the project that it makes, its budget, and carrying on."""

import re
import shutil
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from darknet_cli import Classifier, DarknetError, Detector, train_classifier, train_detector
from darknet_cli.layers.architecture import Architecture
from darknet_cli.tasks.project import budget, design
from darknet_cli.tasks.project.model import parsed_cfg
from darknet_cli.training import averaging, console, loop, recipe
from tests.training.projects import (
    BACKBONE,
    COLOURS,
    FINAL,
    LAST,
    TRAIN,
    logged,
    seen,
    values,
    write_cfg,
    write_squares,
    yolo,
)

AUTO = "detector", "train", "set", "-out", "p"
BACKUP = Path("p/backup")


@pytest.fixture(autouse=True)
def squares(darknet, monkeypatch):
    """A family of narrow networks, whose iterations take milliseconds."""
    narrow = [scale._replace(widths=(8 * n,) * len(scale.widths)) for n, scale in enumerate(design.DETECTORS, 1)]
    monkeypatch.setattr("darknet_cli.tasks.project.kinds.DetectorKind.scales", tuple(narrow))
    narrow = [scale._replace(widths=(16,) * len(scale.widths)) for scale in design.CLASSIFIERS]
    monkeypatch.setattr("darknet_cli.tasks.project.kinds.ClassifierKind.scales", tuple(narrow))
    made = write_squares(60, "set")
    shutil.copy("net.names", "set/obj.names")
    return made


def net(project="p"):
    return Architecture.read(f"{project}/project.cfg").net


def test_one_command_gives_a_detector_a_report_and_the_next_commands(darknet, squares):
    outcome = darknet(*AUTO, "-epochs", 40, "-srand", 1)
    assert re.search(r"Network: nano \(.*\) at 64 x 64, anchors \d+,\d+", outcome.err)
    assert float(re.search(r"project_best.weights: COCO AP ([\d.]+)%", outcome.out)[1]) > 60
    assert "red" in Path("p/results/report.html").read_text(encoding="utf-8")
    assert Path("p/chart.png").exists() and not Path("chart.png").exists()
    tried = re.search(r"try it: +darknet (.*) IMAGE", outcome.out)[1].split()
    assert "green: " in darknet(*tried, squares[1][0]).out
    # The cfg and the seed repeat the run.
    first = values(BACKUP / "project_final.weights")
    darknet("detector", "train", "p/project.data", "p/project.cfg", "-srand", 1)
    assert np.array_equal(values(BACKUP / "project_final.weights"), first)


def test_the_same_command_resumes_exactly_and_then_trains_on(darknet, ctrl_c):
    command = *AUTO, "-max_batches", 12, "-srand", 1
    darknet(*command)
    unbroken = (BACKUP / "project_final.weights").read_bytes()
    shutil.rmtree("p")
    ctrl_c(5)
    assert "run the same command again" in darknet(*command, status=130).err
    assert "Carrying on with the 7 iterations" in darknet(*command).err
    assert (BACKUP / "project_final.weights").read_bytes() == unbroken
    darknet("detector", "train", "p", "-max_batches", 3)
    assert (seen(BACKUP / "project_final.weights"), net().max_batches) == (15 * net().batch, 15)
    assert (BACKUP / "project_12.weights").read_bytes() == unbroken
    assert not (BACKUP / "project_run1").exists()


def test_the_best_weights_are_never_worse_than_the_start(darknet, monkeypatch):
    darknet(*AUTO, "-epochs", 20, "-srand", 1)
    monkeypatch.setattr(recipe, "rate_for", lambda _: 1)  # It unlearns everything.
    outcome = darknet(*AUTO[:-1], "q", "-max_batches", 5, "-from", BACKUP / "project_best.weights", "-skip_bad")
    assert np.array_equal(values("q/backup/project_best.weights"), values(BACKUP / "project_best.weights"))
    assert re.search(r"train on: .* -skip_bad", outcome.out)


def test_a_project_refuses_another_network_or_other_images(darknet, squares):
    darknet(*AUTO, "-max_batches", 2, "-width", 96)
    assert "not made with -width 64" in darknet(*AUTO, "-width", 64, status=1).err
    for suffix in ".png", ".txt":
        shutil.copy(squares[0][0].with_suffix(suffix), f"set/added{suffix}")
    shutil.copytree("set", "other")
    assert "other labelled images" in darknet("detector", "train", "other", "-out", "p", status=1).err
    darknet(*AUTO, "-max_batches", 1)  # Its own folder may grow.
    assert any("added" in path.read_text() for path in Path("p").glob("*.txt"))
    outcome = darknet(*AUTO[:-1], "q", "-max_batches", 2, "-from", BACKUP / "project_best.weights")
    assert np.array_equal(values("q/start.weights"), values(BACKUP / "project_best.weights"))
    assert (seen("q/start.weights"), seen("q/backup/project_final.weights")) == (0, 2 * net("q").batch), outcome.err


@pytest.mark.parametrize(("minutes", "name"), [(1, "nano"), (4, "small"), (1000, "large")])
def test_the_budget_and_the_measured_speed_choose_the_network_and_the_length(darknet, monkeypatch, minutes, name):
    def seconds(architecture, *_):
        return 0.02 * 3 ** (architecture.layers[0].filters // 8 - 1)

    monkeypatch.setattr(budget, "_seconds_per_iteration", seconds)
    assert f"Network: {name} " in darknet("detector", "new", "set", "-out", "p", "-minutes", minutes).out
    assert 0.9 < net().max_batches * seconds(Architecture.read("p/project.cfg")) / (60 * minutes) < 1


@pytest.mark.parametrize("pace", [0.1, 0.25])
def test_a_run_ends_on_time_whatever_the_trial_measured_and_its_cfg_repeats_it(darknet, monkeypatch, pace):
    monkeypatch.setattr(budget, "_seconds_per_iteration", lambda *_: 0.16)
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=count(0, pace).__next__))
    assert "To end on time" in darknet(*AUTO, "-minutes", 1.2, "-srand", 1).err
    assert 0.9 < net().max_batches * pace / 72 < 1
    first = values(BACKUP / "project_final.weights")
    darknet("detector", "train", "p/project.data", "p/project.cfg", "-srand", 1)
    assert np.array_equal(values(BACKUP / "project_final.weights"), first)


def test_a_timed_run_measures_real_iterations():
    train_detector("set", out="p", minutes=0.002, model="nano", progress=lambda _: None)
    assert len(logged("p/backup/project_log.csv")) == net().max_batches >= budget.MIN_ITERATIONS


@pytest.mark.parametrize(
    ("image", "side", "least", "finest"),
    [((4000, 3000), 0.008, 2000, 8), ((640, 640), 0.05, 480, 8), ((900, 600), 0.7, 0, 16)],
)
def test_small_objects_get_the_resolution_that_they_need(image, side, least, finest):
    text = design.detector_cfg(design.DETECTORS[0], 3, np.full((9, 2), side), image, design.Overrides(), None)
    chosen = parsed_cfg(text)
    assert least <= chosen.net.width < max(2 * least, 300)
    assert max(chosen.net.crop_width, chosen.net.crop_height) <= 256
    assert chosen.net.width // chosen.shapes[-1].width == finest


def test_a_classifier_from_class_folders_and_a_detector_on_its_backbone(darknet, squares):
    for path, kind, *_ in squares:
        folder = Path("classes", list(COLOURS)[kind])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"{path.stem.split('_')[0]}.png")
    best = train_classifier("classes", out="p", max_batches=40, batch=16, seed=1, progress=lambda _: None)
    assert Classifier("p/project.cfg", best, "p/project.data").evaluate("p/project.data").top1 == 1
    assert Path("p/results/report.html").exists()
    assert "classifier train" in darknet("classifier", "new", "classes", "-out", "c", "-epochs", 9, "-from", best).out
    darknet(*AUTO[:-1], "d", "-max_batches", 2, "-from", best)
    start = values("d/start.weights")
    assert len(start) > 1000 and np.array_equal(start, values(best)[: len(start)])
    assert Detector("d/project.cfg", "d/backup/project_final.weights").width == 64


def test_a_flag_trains_an_existing_cfg_the_new_way_and_must_be_repeated_to_resume(darknet, ctrl_c):
    write_cfg(max_batches=150, width=32)
    before = Path("net.cfg").read_text()

    def score(*flags):
        darknet(*TRAIN, "-srand", 1, "-map", *flags)
        return Detector("net.cfg", FINAL, "net.names").evaluate("net.data").coco["AP"]

    assert score() < score("-recipe", "modern")
    assert Path("net.cfg").read_text() == before
    # It trains as a cfg with the recipe's keys does, bit for bit.
    flagged, keys = values(FINAL), recipe.detector_keys(recipe.GENTLE_RATE) | recipe.length_keys(150)
    write_cfg(BACKBONE + yolo(**recipe.YOLO_KEYS), **keys)
    darknet(*TRAIN, "-srand", 1)
    assert np.array_equal(values(FINAL), flagged)
    Path("net.cfg").write_text(before)
    ctrl_c(2)
    darknet(*TRAIN, "-recipe", "modern", status=130)
    assert "-recipe modern" in darknet(*TRAIN, LAST, status=1).err


def test_validation_scores_averaged_weights_and_changes_no_training(darknet, monkeypatch):
    def run():
        darknet(*TRAIN, "-srand", 1, "-map")
        return logged()["score"][99], values(FINAL)

    write_cfg(BACKBONE + yolo(**recipe.YOLO_KEYS), **recipe.detector_keys(0.012) | recipe.length_keys(300))
    averaged, final = run()
    monkeypatch.setattr(averaging, "WINDOW", 0)
    live, same_final = run()
    assert averaged != live and np.array_equal(final, same_final)


def test_flags_that_contradict_each_other(darknet):
    write_cfg()
    assert "-minutes describes a new project" in darknet(*TRAIN, "-minutes", 1, status=2).err
    assert "give only one" in darknet(*AUTO, "-minutes", 1, "-epochs", 1, status=1).err
    assert "above 0" in darknet(*AUTO, "-minutes", "nan", status=1).err
    with pytest.raises(DarknetError, match="whole number"):
        train_detector("set", batch=2.5)
    assert not Path("p").exists()


def test_a_terminal_gets_one_bar_in_place_of_the_lines(darknet, monkeypatch):
    monkeypatch.setattr(console, "on_terminal", lambda: True)
    outcome = darknet(*AUTO, "-max_batches", 30)
    assert re.search(r"30/30, 00:00 left, loss [\d.]+, best AP [\d.]+%", outcome.err)
    assert "avg loss" not in outcome.out and "Region" not in outcome.err and outcome.err.count("\n") < 12
