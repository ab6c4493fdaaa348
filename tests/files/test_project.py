"""`detector new`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import boxes_of
from darknet_cli.layers.architecture import Architecture
from tests.files.sets import BOXES, DETECTOR, labelled, save_image, write

EXPECTED = np.array(BOXES.split(), float).reshape(2, 5)
CORNERS = {"cat": (12, 6, 20, 18), "dog": (24, 3, 32, 9)}


def new(darknet, *flags, out="set/darknet"):
    before = {path: path.read_bytes() for path in Path("set").rglob("*") if path.is_file()}
    command = shlex.split(darknet("detector", "new", "set", *flags).out.splitlines()[-1])
    assert all(path.read_bytes() == content for path, content in before.items())
    assert command[:3] == ["darknet", "detector", "train"]
    assert Path(command[3]).parent == Path(out).resolve()
    darknet("detector", "check", *command[3:5])
    return DataFile.read(command[3]), Architecture.read(command[4]), command


def stems(data, key):
    return {Path(image).stem for image in data.images(key)}


def test_darknet_labels_alone_make_a_project_that_trains(darknet):
    for index in range(10):
        labelled(f"set/my images/{index}.png")
    save_image("set/my images/not yet.png")
    write("small.cfg", DETECTOR)
    data, _, command = new(darknet, "-model", "small.cfg", "-max_batches", 2, "-width", 16, "-height", 16)
    assert data.names() == ["class0", "class1"]
    assert 0 < len(stems(data, "valid")) < 5
    assert stems(data, "train") == set(map(str, range(10))) - stems(data, "valid")
    darknet(*command[1:])
    assert Path("set/darknet/backup/project_final.weights").exists()

    assert "is there already" in darknet("detector", "new", "set", status=1).err
    assert stems(new(darknet, "-out", "again", out="again")[0], "valid") == stems(data, "valid")
    assert stems(new(darknet, "-out", "other", "-srand", 1, out="other")[0], "valid") != stems(data, "valid")


@pytest.mark.parametrize("out", ["set/darknet", "beside"])
def test_a_project_moves_with_its_images_and_ignores_the_working_folder(darknet, monkeypatch, tmp_path, out):
    for index in range(5):
        labelled(f"old/set/{index}.png")
    monkeypatch.chdir("old")
    new(darknet, "-out", out, out=out)
    moved = (tmp_path / "old").rename(tmp_path / "moved").resolve()
    monkeypatch.chdir(tmp_path)
    for index in range(5):  # Decoys, wherever the same relative paths lead from here.
        save_image(f"other/{index}.png"), save_image(f"other/set/{index}.png")
    write("other/work/train.txt", "../0.png\n"), write("other/work/backup/kept", "")
    monkeypatch.chdir("other/work")
    data = DataFile.read(moved / out / "project.data")
    assert {Path(image).resolve() for image in data.images("train") + data.images("valid")} == set(
        moved.glob("set/*.png")
    )
    assert [data.output_folder(key).parent for key in ("backup", "results")] == [moved / out] * 2


@pytest.mark.parametrize(("batch", "subdivisions"), [(8, 1), (40, 4), (128, 8)])
def test_a_batch_takes_no_more_at_once_than_the_models(darknet, batch, subdivisions):
    for name in "ab":
        labelled(f"set/{name}.png")
    net = new(darknet, "-batch", batch)[1].net
    assert (net.batch, net.subdivisions) == (batch, subdivisions)


@pytest.mark.parametrize(
    ("model", "size"),
    [("yolov4-tiny", (544, 320)), ("yolov7-tiny", None), ("yolov2-tiny", None), ("yolov1-tiny", (448, 448))],
)
def test_the_cfg_fits_the_classes_and_images(darknet, model, size):
    for index in range(2):
        save_image(f"set/{index}.jpg", size=(540, 960))
        write(f"set/{index}.txt", BOXES * 150)
    write("set/classes.txt", "a\nb\nc\nd\n")
    _, architecture, _ = new(darknet, "-model", model, "-recipe", "darknet")
    net = architecture.net
    assert {(head.classes, head.max_boxes) for head in architecture.heads} == {(4, 300)}
    assert (net.max_batches, net.steps) == (8000, (6400, 7200))
    assert (net.width, net.height) == size if size else 1.6 < net.width / net.height < 1.9


def test_an_ultralytics_split_is_kept(darknet):
    for part, name in ("a", "train"), ("b", "val"), ("c", "val"):
        labelled(f"set/images/{name}/{part}.png", label_file=f"set/labels/{name}/{part}.txt")
    write("set/data.yaml", "train: images/train\nval: images/val\ntest: images/test\nnames: [cat, dog]\n")
    data, _, _ = new(darknet)
    assert (data.names(), stems(data, "train"), stems(data, "valid")) == (["cat", "dog"], {"a"}, {"b", "c"})


def test_labels_are_found_beside_the_folder_that_holds_the_project(darknet, monkeypatch):
    for name in "ab":
        labelled(f"set/images/{name}.png", label_file=f"set/labels/{name}.txt")
    darknet("detector", "new", "set/images")
    monkeypatch.chdir("set/images/darknet")
    np.testing.assert_allclose(boxes_of(*DataFile.read("project.data").images("train")), EXPECTED)


def voc(size="<size><width>32</width><height>24</height></size>"):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}.0</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box.format(*each)}</object>" for name, each in CORNERS.items())
    hard = f"<object><name>cat</name><difficult>1</difficult>{box.format(1, 1, 3, 3)}</object>"
    return f"<annotation>{size}{objects}{hard}</annotation>"


def test_voc(darknet):
    for name in "abc":
        save_image(f"set/JPEGImages/{name}.jpg")
        write(f"set/Annotations/{name}.xml", voc() if name == "a" else voc("<size><width>0</width></size>"))
    write("set/ImageSets/Main/val.txt", "b\nc\n")
    data, _, _ = new(darknet)
    assert (data.names(), stems(data, "train"), stems(data, "valid")) == (["cat", "dog"], {"a"}, {"b", "c"})
    for image in data.images("train") + data.images("valid"):
        np.testing.assert_allclose(boxes_of(image), EXPECTED)


@pytest.mark.parametrize("place", ["set/annotations/instances_{}.json", "set/{}/_annotations.coco.json"])
def test_coco(darknet, place):
    categories = [
        {"id": 7, "name": "dog", "supercategory": "pets"},
        {"id": 3, "name": "cat"},
        {"id": 0, "name": "pets"},
    ]
    boxes = [
        {"image_id": 9, "category_id": 3, "bbox": [12, 6, 8, 12]},
        {"image_id": 9, "category_id": 7, "bbox": [24, 3, 8, 6]},
    ]
    for part, annotations in ("train2017", [*boxes, {**boxes[0], "iscrowd": 1}]), ("val2017", boxes[1:]):
        save_image(f"set/{part}/same name.jpg")
        images = [{"id": 9, "file_name": "same name.jpg", "width": 32, "height": 24}]
        write(place.format(part), json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    data, _, _ = new(darknet)
    assert data.names() == ["cat", "dog"]
    for key, part, expected in ("train", "train2017", EXPECTED), ("valid", "val2017", EXPECTED[1:]):
        (image,) = data.images(key)
        assert Path(image).read_bytes() == Path(f"set/{part}/same name.jpg").read_bytes()
        np.testing.assert_allclose(boxes_of(image), expected)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "found no labels"),
        (voc()[:-9], [], "not valid XML"),
        (voc().replace("<xmin>12", "<xmin>left"), [], "four numbers"),
        (voc(), ["-model", "yolov99"], "large, yolov1-tiny"),
        (voc(), ["-model", "darknet19"], "not a detector"),
        (voc(), ["-width", 100, "-height", 100], "nearest that fit"),
    ],
    ids=range(6),
)
def test_a_refusal_leaves_nothing_behind(darknet, content, flags, message):
    for name in "ab":
        save_image(f"set/{name}.jpg")
        if content:
            write(f"set/{name}.xml", content)
    assert message in darknet("detector", "new", "set", *flags, status=1).err
    assert not Path("set/darknet").exists()
