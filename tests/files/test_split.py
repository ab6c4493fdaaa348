"""Which images a set has, and on which side of its split."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from darknet_cli.data.split import split_by_content
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.lists import images_under
from tests.commands import squares
from tests.files.annotated import assert_labels, names, new
from tests.files.sets import BOXES, labelled, save_image, write


def sides(project):
    data = DataFile.read(f"{project}/project.data")
    return {Path(image).stem: key for key in ("train", "valid") for image in data.images(key)}


def test_no_image_changes_sides_as_others_are_added(darknet):
    for index in range(190):
        labelled(f"set/{index}.png")
    new(darknet, out="before")
    before = sides("before")
    assert 25 < list(before.values()).count("valid") < 50
    for index in range(10):
        labelled(f"set/0{index}.png")
    Path("set").rename("renamed")
    new(darknet, source="renamed", out="after")
    assert sides("after").items() > before.items()


def test_copies_share_their_original_s_side(tmp_path):
    originals = [tmp_path / f"{index}.png" for index in range(30)]
    for index, path in enumerate(originals):
        pixels = np.random.default_rng(index).integers(0, 256, (6, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((200, 150), Image.Resampling.BICUBIC).save(path)
    alone, copies = split_by_content(originals), []
    for path in originals:
        copies += [path.with_suffix(suffix) for suffix in (".copy.png", ".jpg", ".small.jpg")]
        shutil.copy(path, copies[-3])
        with Image.open(path) as image:
            image.save(copies[-2], quality=80)
            image.resize((100, 75)).save(copies[-1], quality=90)
    assert 0 < sum(alone) < 15
    assert split_by_content(copies + originals) == [*np.repeat(alone, 3), *alone]


def test_every_class_is_on_both_sides(tmp_path):
    images = [tmp_path / f"{index}.png" for index in range(41)]
    for index, path in enumerate(images):
        save_image(path, like=f"image {index}")
    valid = split_by_content(images, classes=[index // 2 for index in range(41)])
    assert [sum(valid[start : start + 2]) for start in range(0, 41, 2)] == [1] * 20 + [0]


def test_a_given_split_loses_its_training_copies_of_validation_images(darknet):
    for name, like in ("train/a", "x"), ("train/b", "y"), ("val/c", "y"):
        labelled(f"set/{name}.png", like=like)
    assert "1 training images are copies" in new(darknet).err
    assert sides("set/darknet") == {"a": "train", "c": "valid"}


def test_so_does_a_classifier_s(darknet):
    for name, like in ("train/cat/a", "x"), ("train/dog/b", "y"), ("train/dog/c", "z"), ("val/dog/d", "z"):
        save_image(f"set/{name}.png", like=like)
    darknet("classifier", "new", "set", "-model", "nano", "-max_batches", 1)
    assert sides("set/darknet") == {"a": "train", "b": "train", "d": "valid"}


def test_derived_copies_are_not_taken_for_originals(darknet):
    for name in "a", "b", "darkmark_image_cache/resize/0", "darkmark_image_cache/tiles/1":
        labelled(f"set/{name}.png")
    write("set/pets.names", "cat\ndog\n")
    write("set/pets_train.txt", "".join(f"{path.resolve()}\n" for path in Path("set").glob("darkmark*/*/*.png")))
    write("set/pets.data", "train = pets_train.txt\nvalid = pets_train.txt\nnames = pets.names\n")
    new(darknet)
    assert_labels("ab")
    for name in "chart.png", "chart_pets.png", "predictions.jpg", "darknet/chart.png", "darknet/aug_001.jpg":
        save_image(f"set/{name}")
    save_image("set/chart_7.png")
    assert [Path(image).name for image in images_under("set")] == ["a.png", "b.png", "chart_7.png"]


@pytest.mark.parametrize(
    "listed", [None, "", "/content/gone/1.jpg\n", "photos/a.png\nphotos/deleted.png\n"], ids=range(4)
)
def test_a_stale_data_file_does_not_hide_a_good_folder(darknet, listed):
    for name in "abc":
        labelled(f"set/photos/{name}.png")
    write("set/obj.data", "train = data/old.txt\nvalid = data/none.txt\nnames = data/obj.names\n")
    write("set/obj.names", "cat\ndog\n")
    if listed is not None:
        write("set/old.txt", listed)
    new(darknet)
    assert names() == ["cat", "dog"]
    assert_labels("abc")


def test_another_machine_s_backup_folder_is_made_beside_the_data_file(tmp_path):
    write(tmp_path / "obj.data", f"train = {tmp_path}/colab/train.txt\nbackup = {tmp_path}/drive/yolo/backup/\n")
    assert DataFile.read(tmp_path / "obj.data").output_folder("backup") == tmp_path / "backup"
    write(tmp_path / "obj.data", f"train = train.txt\nbackup = {tmp_path}/runs/2/backup\n")
    assert DataFile.read(tmp_path / "obj.data").output_folder("backup") == tmp_path / "runs/2/backup"


def test_new_fails_when_it_has_reported_errors(darknet):
    for name in "abcdefgh":
        labelled(f"set/{name}.png", BOXES + "0 120 80 40 30" * (name == "a"))
    assert "error: pixel coordinates" in new(darknet, status=1).err
    assert Path("set/darknet/project.cfg").exists()


def test_a_heic_file_is_named_unless_it_was_converted(darknet):
    save_image("set/a.jpg")
    for name in "a", "b":
        write(f"set/{name}.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    outcome = darknet("detector", "test", *squares.detector(), "set", status=1)
    assert "a.jpg: Predicted" in outcome.out
    assert "b.HEIC" in outcome.err
    assert "a.HEIC" not in outcome.err


def test_spare_names_do_not_stop_test(darknet):
    squares.save("a.png", squares.scene((squares.BLUE, 0, 0)))
    files = squares.detector()
    write(DataFile.read(files[0]).file("names"), "red\ngreen\nblue\nspare\n")
    outcome = darknet("detector", "test", *files, "a.png")
    assert "blue: " in outcome.out
    assert "4 class names for 3 classes" in outcome.err
