"""The networks and names that come with the package."""

import runpy
from pathlib import Path

import pytest

from darknet_cli.formats.bundled import bundled_file, find_file
from darknet_cli.formats.weights import Header
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.options import declared_options

NAMESAKES = [
    *(f"alexeyab/yolov{name}" for name in ("2", "2-tiny", "3", "3-tiny", "4", "4-tiny", "7-tiny")),
    *(f"pjreddie/{name}" for name in ("yolov1-tiny", "darknet19", "resnet18", "rnn")),
]


def test_the_files_are_what_the_builder_writes_and_can_be_trained():
    built = runpy.run_path(Path(__file__).parents[2] / "scripts/build_cfg.py")["files"]()
    assert built == {path.name: path.read_text(encoding="utf-8") for path in bundled_file("cfg").glob("*.cfg")}
    for name in built:
        architecture = Architecture.read(bundled_file("cfg") / name)
        architecture.check_trainable()
        assert not architecture.warnings


def settings(layer):
    return layer.kind, {key: getattr(layer, name) for key, (name, *_) in declared_options(type(layer)).items()}


@pytest.mark.parametrize("name", NAMESAKES)
def test_published_weights_fit(shared, name):
    theirs = Architecture.read(shared / "upstream-cfg" / f"{name}.cfg")
    ours = Architecture.read(bundled_file("cfg") / theirs.path.name)
    assert list(map(settings, ours.layers)) == list(map(settings, theirs.layers))
    assert ours.shapes == theirs.shapes
    assert ours.stored_arrays(Header()) == theirs.stored_arrays(Header())


@pytest.mark.parametrize(("ours", "theirs"), [("coco", "data/coco/coco.names"), ("voc", "models/voc.names")])
def test_class_names_are_in_the_published_order(shared, ours, theirs):
    assert bundled_file(f"data/{ours}.names").read_text().splitlines() == (shared / theirs).read_text().splitlines()


def test_a_file_in_the_working_folder_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_file("cfg/yolov3.cfg") == bundled_file("cfg/yolov3.cfg")
    assert find_file("other/yolov3.cfg") == Path("other/yolov3.cfg")
    Path("cfg").mkdir()
    Path("cfg/yolov3.cfg").touch()
    assert find_file("cfg/yolov3.cfg") == Path("cfg/yolov3.cfg")
