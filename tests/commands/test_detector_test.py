import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_cli.inference import tiling as tiles
from darknet_cli.media import text as text_rendering
from tests.commands import squares
from tests.commands.squares import BLUE, GREEN, RED, save, scene

ODD_NAMES = ['кот "Барсик"', "../../猫\\x", "=1+1 <b> $(x) %d {}"]


def records(path="out.json"):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_prints_boxes_from_left_to_right(darknet):
    save("a.png", cv2.resize(scene((RED, 3, 0), (BLUE, 0, 2)), (128, 64), interpolation=cv2.INTER_NEAREST))
    lines = darknet("detector", "test", *squares.detector(), "a.png", "-ext_output").out.splitlines()
    assert lines[0] == " Detection layer: 1 - type = 28 "
    assert lines[1].startswith("a.png: Predicted in ")
    assert lines[2:] == [
        "blue: 98%\t(left_x:    0   top_y:   32   width:   32   height:   16)",
        "red: 98%\t(left_x:   96   top_y:    0   width:   32   height:   16)",
    ]


def test_a_box_prints_its_best_class_first(darknet):
    save("a.png", scene((RED, 1, 1, 130), (GREEN, 1, 1)))
    assert darknet("detector", "test", *squares.detector(), "a.png").out.splitlines()[2:] == ["green: 100%", "red: 60%"]


def test_json_is_darknets(darknet):
    darknet("detector", "test", *squares.detector(), save("a.png", scene((GREEN, 1, 2))), "-out", "new/out.json")
    assert Path("new/out.json").read_text() == (
        '[\n{\n "frame_id":1, \n "filename":"a.png", \n "objects": [ \n'
        '  {"class_id":1, "name":"green", "relative_coordinates":{"center_x":0.375000, "center_y":0.625000, '
        '"width":0.250000, "height":0.250000}, "confidence":0.982014}\n ] \n}\n]'
    )


def test_draws_the_last_image(darknet):
    save("a.png", scene((RED, 0, 0)))
    save("b.png", cv2.resize(scene((RED, 2, 2)), (640, 640), interpolation=cv2.INTER_NEAREST))
    darknet("detector", "test", *squares.detector(), "a.png", "b.png")
    drawn = cv2.imread("predictions.jpg")
    assert drawn[330:470, 320, 1].min() > 150  # The green outline on the square's left edge.
    assert drawn[302:318, 322:380, 1].mean() > 100  # The label above it.
    assert drawn[:280].max() < 10


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_on_standard_input(darknet, encoding):
    save("é 1.png", scene((RED, 0, 0)))
    save("b.png", scene((BLUE, 0, 0)))
    stdin = '"é 1.png"\r\n\r\nb.png'.encode(encoding)
    out = darknet("detector", "test", *squares.detector(), "-out", "out.json", stdin=stdin).out
    before, first, second, after = out.split("Enter Image Path: ")
    assert (before, after) == ("", "")
    assert first.endswith("red: 98%\n")
    assert second.endswith("blue: 98%\n")
    assert [(each["frame_id"], each["filename"]) for each in records()] == [(1, "é 1.png"), (2, "b.png")]


def test_a_script_may_send_one_path_and_wait(darknet):
    command = [sys.executable, "-m", "darknet_cli", "detector", "test", *squares.detector()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:

        def until_prompt():
            heard = b""
            while not heard.endswith(b"Enter Image Path: "):
                heard += process.stdout.read(1) or pytest.fail(f"the process ended after {heard}")
            return heard

        until_prompt()
        for colour, side in ((RED, 64), (BLUE, 128)):
            save("a.png", cv2.resize(scene((colour, 1, 1)), (side, side), interpolation=cv2.INTER_NEAREST))
            process.stdin.write(b"a.png\n")
            assert f"{squares.NAMES[colour]}: 98%".encode() in until_prompt()
            assert len(cv2.imread("predictions.jpg")) == side
    assert process.returncode == 0


def test_files_folders_patterns_and_lists(darknet):
    for path in ("one.png", "folder/deep/a.png", "folder/a.png", "x1.png", "x2.png", "listed.png"):
        save(path, scene((RED, 0, 0)))
    squares.write_lines("list.txt", ["listed.png"])
    darknet("detector", "test", *squares.detector(), "one.png", "folder", "x*.png", "list.txt", "-out_dir", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "a-2.png",
        "a.png",
        "listed.png",
        "one.png",
        "x1.png",
        "x2.png",
    ]
    assert "no image matches" in darknet("detector", "test", *squares.detector(), "y*.png", status=1).err


def test_out_dir_does_not_overwrite_the_originals(darknet):
    original = Path(save("photos/a.png", scene((RED, 0, 0)))).read_bytes()
    outcome = darknet("detector", "test", *squares.detector(), "photos", "-out_dir", "./photos/", status=1)
    assert "would overwrite" in outcome.err
    assert (
        "names a JSON or CSV file"
        in darknet("detector", "test", *squares.detector(), "photos", "-out", "photos/a.png", status=1).err
    )
    assert Path("photos/a.png").read_bytes() == original


def test_out_replaces_only_earlier_results(darknet):
    files = *squares.detector(), save("a.png", scene((RED, 0, 0)))
    for name in files[:3]:
        before = Path(name).read_bytes()
        assert "would replace" in darknet("detector", "test", *files, "-out", name, status=1).err
        assert Path(name).read_bytes() == before
    for thresh, count in (0.99, 0), (0.5, 1):
        darknet("detector", "test", *files, "-out", "result.txt", "-thresh", thresh)
        assert len(json.loads(Path("result.txt").read_text())[0]["objects"]) == count


def test_goes_on_past_bad_images(darknet):
    save("good.png", scene((RED, 0, 0)))
    Path("cut.png").write_bytes(Path("good.png").read_bytes()[:60])
    images = "cut.png", "gone.png", "good.png"
    outcome = darknet("detector", "test", *squares.detector(), *images, "-out", "out.json", status=1)
    assert outcome.err.endswith("Error: 2 files could not be used: cut.png, gone.png\n")
    assert [(each["frame_id"], len(each["objects"])) for each in records()] == [(3, 1)]


def test_names_are_text_everywhere(darknet, tmp_path):
    image = save('it\'s "a".b.png', scene((RED, 0, 0), (GREEN, 1, 1), (BLUE, 2, 2)))
    flags = "-out", "out.json", "-out_dir", "a/out", "-save_crops"
    out = darknet("detector", "test", *squares.detector(ODD_NAMES), image, *flags).out
    assert out.splitlines()[2:] == [f"{name}: 98%" for name in ODD_NAMES]
    (record,) = records()
    assert record["filename"] == image
    assert [each["name"] for each in record["objects"]] == ODD_NAMES
    crops = sorted(tmp_path.rglob("*_[123].jpg"))
    assert [crop.parent.parent for crop in crops] == [tmp_path / "a/out/crops"] * 3
    assert {crop.parent.name for crop in crops} == {"кот _Барсик_", ".._.._猫_x", "=1+1 _b_ $(x) %d {}"}


def test_images_show_names_in_other_scripts(darknet):
    save("a.png", cv2.resize(scene((RED, 1, 1)), (640, 640), interpolation=cv2.INTER_NEAREST))
    drawings = set()
    for name in ("γάτα", "кошк", "قطةة", "????", "class 0"):
        darknet("detector", "test", *squares.detector([name, "b", "c"]), "a.png")
        drawings.add(Path("predictions.jpg").read_bytes())
    assert len(drawings) == 5


def test_a_name_that_no_font_has_is_drawn_as_its_number(capsys):
    unassigned = "\U000e0100\u0378猫\U00013080"
    assert np.array_equal(text_rendering.render(unassigned, 20, "class 7"), text_rendering.render("class 7", 20))
    assert "No installed font" in capsys.readouterr().err


@pytest.mark.parametrize("side", [8, 200, 4000])
def test_labels_suit_the_images_size(side):
    canvas = np.zeros((side, side, 3), np.uint8)
    height = text_rendering.line_height(canvas)
    assert height >= max(14, side / 55)
    ink = text_rendering.caption("Hedgehog", 0, 0.5, height)
    assert np.count_nonzero(ink.max(axis=1) > 128) > height / 2
    text_rendering.put_text(canvas, ink, side - 1, -height, (255, 255, 255))  # From a box in the top right corner.
    assert np.count_nonzero(canvas[0, :, 0]) >= min(side, ink.shape[1])


def test_crops_hold_the_object_undrawn(darknet):
    darknet("detector", "test", *squares.detector(), save("a.png", scene((BLUE, 2, 1))), "-save_crops")
    crop = cv2.imread("crops/blue/a_1.jpg")
    assert crop.shape == (16, 16, 3)
    assert np.abs(crop - np.array([255, 0, 0])).max() < 5


def test_save_labels_keeps_existing_files(darknet):
    command = "detector", "test", *squares.detector(), "-save_labels", "a.png", "b.png"
    squares.labelled("a.png", [(RED, 0, 0)], labels=[(BLUE, 3, 3)])
    save("b.png", scene((GREEN, 1, 2)))
    assert "Kept a.txt" in darknet(*command).err
    assert Path("a.txt").read_text() == "2 0.875 0.875 0.25 0.25\n"
    assert Path("b.txt").read_text() == "1 0.3750 0.6250 0.2500 0.2500\n"
    darknet(*command, "-overwrite_labels")
    assert Path("a.txt").read_text() == "0 0.1250 0.1250 0.2500 0.2500\n"


def test_choosing_classes(darknet):
    save("a.png", scene((RED, 0, 0), (GREEN, 1, 1), (BLUE, 2, 2)))
    command = "detector", "test", *squares.detector(["red", "dont_show green", "blue"]), "a.png"
    assert darknet(*command).out.splitlines()[2:] == ["red: 98%", "blue: 98%"]
    assert darknet(*command, "-classes", "blue, 1").out.splitlines()[2:] == ["dont_show green: 98%", "blue: 98%"]
    assert "Did you mean 'blue'?" in darknet(*command, "-classes", "bleu", status=1).err


def test_nms_flag(darknet):
    command = "detector", "test", *squares.detector(), save("a.png", scene((RED, 1, 1), (RED, 2, 1, 250)))
    Path("net.cfg").write_text(Path("net.cfg").read_text().replace("16,16", "64,64"))  # The two overlap by 0.6.
    assert [darknet(*command, "-nms", nms).out.count("red:") for nms in ("0.5", "0.7", "0")] == [1, 2, 2]


def test_tiles_find_small_objects_once(darknet):
    # Tiles start every three cells. The red square lies inside one, and the blue one at the image's corner.
    command = "detector", "test", *squares.detector(), save("a.png", scene((RED, 4, 5), (BLUE, 9, 9), size=(160, 160)))
    assert darknet(*command).out.splitlines()[2:] == []
    assert darknet(*command, "-tile", "-ext_output").out.splitlines()[2:] == [
        "red: 98%\t(left_x:   64   top_y:   80   width:   16   height:   16)",
        "blue: 98%\t(left_x:  144   top_y:  144   width:   16   height:   16)",
    ]


@pytest.mark.parametrize(("width", "height"), [(50, 50), (1000, 65), (417, 3000), (4000, 3000)])
def test_every_small_object_lies_whole_in_a_smallest_tile(width, height):
    tile_pyramid = np.array([tile for tile in tiles.tile_pyramid(width, height, 416, 416) if max(tile[2:]) <= 416])
    starts, ends = tile_pyramid[:, :2], tile_pyramid[:, :2] + tile_pyramid[:, 2:]
    assert ends.max(axis=0).tolist() == [width, height]
    for corner in np.random.default_rng(0).random((200, 2)) * [width, height]:
        assert ((starts <= corner) & (ends >= np.minimum(corner + 100, [width, height]))).all(axis=1).any()


def test_wrong_names_and_wrong_kind_of_network(darknet):
    save("a.png", scene())
    files = squares.detector()
    squares.write_lines("net.names", ["red", "green"])
    assert "2 class names, but the network has 3" in darknet("detector", "test", *files, "a.png", status=1).err
    assert "no detector" in darknet("detector", "test", *squares.classifier(), "a.png", status=1).err


@pytest.mark.parametrize(
    ("words", "classes", "name"), [("detect", 80, "car"), ("coco test", 80, "car"), ("yolo test", 20, "bird")]
)
def test_built_in_names(darknet, words, classes, name):
    _, *network = squares.detector(range(classes))
    Path("net.names").unlink()
    assert f"\n{name}: 98%\n" in darknet(*words.split(), *network, save("a.png", scene((BLUE, 0, 0)))).out
