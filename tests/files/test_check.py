"""Mistakes are found first, all at once, with the fix."""

import struct
from pathlib import Path

import pytest

from darknet_cli.formats.text import MAX_FILE_BYTES, MAX_LINE_LENGTH
from tests.files.sets import BOXES, CLASSIFIER, DATA, DETECTOR, detector_set, labelled, save_image, trained, write


@pytest.fixture
def check(darknet):
    detector_set()

    def run(*more, status=1):
        return darknet("detector", "check", "pets.data", "net.cfg", *more, status=status).out

    return run


def test_a_clean_set_passes_and_an_empty_label_file_is_no_mistake(check):
    write("img/1.txt", "")
    assert check(status=0) == "Checked 4 training and 1 validation images: 0 errors, 0 warnings.\n"


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("2 0.5 0.5 0.1 0.1", "class id out of range"),
        ("-1 0.5 0.5 0.1 0.1", "class id out of range"),
        ("0 120 80 40 30", "pixel coordinates"),
        ("0 0 0 40 30", "pixel coordinates"),
        ("0 0.5 0.5 0.1 0.1 0.97", "extra columns"),
        ("0 0.5 0.5 0.1 0.1 0.97 1", "extra columns"),
        ("0 0.5 0.5 0.1 0.1 " * 3, "extra columns"),
        ("0 10 10 50 10 50 50 10 50", "pixel coordinates"),
        ("cat 0.5 0.5 0.1 0.1", "malformed label"),
        ("0.5 0.5 0.1 0.1 1", "malformed label"),
        ("0 0.5 0.5 0.1", "malformed label"),
        ("0 nan 0.5 0.1 0.1", "malformed label"),
        ("0 0.5 0.5 -0.1 0.1", "malformed label"),
        ("0 1.5 0.5 0.1 0.1", "box outside the image"),
    ],
)
def test_bad_labels(check, line, title):
    write("img/2.txt", f"{BOXES}\n{line}\n")
    heading, example, remedy, _ = check().splitlines()
    assert heading == f"error: {title} (1)"
    assert example.startswith("    img/2.txt:4: ")
    assert remedy.startswith("    Fix: ")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "bmp"])
def test_cut_off_images(check, suffix):
    labelled(f"img/cut.{suffix}")
    write(f"img/cut.{suffix}", Path(f"img/cut.{suffix}").read_bytes()[:-200])
    write("valid.txt", f"img/cut.{suffix}\n")
    assert any(
        f"img/cut.{suffix}: " in line and ("cut off" in line or "ends before" in line) for line in check().splitlines()
    )


def test_everything_is_reported_at_once(check):
    write("net.cfg", DETECTOR.replace("filters=7", "filters=255"))
    write("img/0.png", b"")
    write("img/1.png", "<html>Not found</html>")
    write("img/2.txt", "0 120 80 40 30\n" * 8)
    write("train.txt", Path("train.txt").read_text() + "\nimg/gone.png\n")
    write("page.weights", "<!DOCTYPE html><html>Sign in</html>")
    out = check("page.weights")
    for expected in (
        "net.cfg:9: filters=255 should be filters=7",
        "error: empty image file (1)\n    img/0.png",
        "error: unreadable image (1)\n    img/1.png",
        "error: missing image (1)\n    train.txt:6: 'img/gone.png'",
        "error: pixel coordinates (8)",
        "and 3 more",
        "page.weights: this is not a weights file",
        "13 errors",
    ):
        assert expected in out


def test_ids_that_start_at_1(check):
    write("img/0.txt", "2 0.5 0.5 0.1 0.1\n")
    assert "start at 1" not in check()
    for index in range(1, 5):
        write(f"img/{index}.txt", "1 0.5 0.5 0.1 0.1\n")
    assert "seem to start at 1" in check()


def test_missing_label_files_warn_unless_all_are_missing(check, darknet):
    Path("img/0.txt").unlink()
    assert "warning: missing label file (1)\n    img/0.png" in check(status=0)
    for index in range(1, 4):
        Path(f"img/{index}.txt").unlink()
    assert "no label file was found for any image" in check()
    darknet("detector", "train", "pets.data", "net.cfg", "-skip_bad", status=1)


def test_warnings(check):
    for index in range(4):
        write(f"img/{index}.txt", "0 0.5 0.5 0.1 0.1\n")
    write("img/0.txt", "0 0.5 0.5 0 0.1\n0 0 0 0 0\n0 0.5 0.5 0.1 0.1\n")
    labelled("copy.png", like="img/1.png")
    write("valid.txt", "img/2.png\ncopy.png\nimg/4.png\n")
    write("pets.data", DATA.replace("= 2", "= 3"))
    out = check(status=0)
    for expected in (
        "class 1 (dog) has none",
        "image in both lists (2)",
        "no area (2)",
        "classes = 3",
    ):
        assert expected in out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("0 0.500000 0.5 0.25 0.5", "repeated box (1)\n    img/2.txt:3: line 1 has"),
        ("0 0.875 0.25 0.25 0.25", "one box with two classes (1)\n    img/2.txt:3: line 2 gives"),
        ("0 0.5 0.5 0.00125 0.5", "box under a pixel (1)\n    img/2.txt:3: it is 0.8×240 pixels"),
        ("0 0.5 0.5 0.001563 0.5", "0 warnings"),
    ],
)
def test_doubtful_boxes(check, line, expected):
    save_image("img/2.jpg", size=(480, 640))
    write("train.txt", "img/2.jpg")
    write("img/2.txt", BOXES + line)
    assert expected in check(status=0)


def test_a_set_without_any_box_is_refused(check, darknet):
    for index in range(4):
        write(f"img/{index}.txt", "")
    assert "nothing to learn" in check()
    assert "nothing to learn" in darknet("detector", "new", "pets.data", status=1).err
    write("train.txt", Path("train.txt").read_text().split()[0])  # Darknet trains on a single background, and so do we.
    assert "nothing to learn" not in check(status=0)
    write("img/0.txt", "0 120 80 40 30")
    darknet("detector", "train", "pets.data", "net.cfg", "-skip_bad", status=1)
    assert not list(Path().rglob("*.weights"))


def test_val_is_read_and_other_keys_are_reported(check):
    write("pets.data", DATA.replace("valid =", "val =") + "bakup = there\n")
    out = check(status=0)
    assert "pets.data:6: `bakup` is ignored: there is no such key; did you mean `backup`?" in out
    assert "1 validation images: 0 errors, 1 warning" in out


def test_names_must_match_the_classes(check):
    write("pets.names", "cat\ndog\nbird\n")
    assert "pets.names: there are 3 class names, but the network has 2" in check()


def test_a_missing_list_is_reported_with_its_line(check, darknet):
    Path("valid.txt").unlink()
    assert "error: pets.data:3: `valid` names 'valid.txt'" in check()
    assert "warning: pets.data:3" in darknet("detector", "train", "pets.data", "net.cfg").err


def test_swapped_arguments(check, darknet):
    write("net.weights", trained(darknet))
    darknet("detector", "check", "net.cfg", "pets.data")
    for arguments in ("net.cfg", "net.weights"), ("net.weights", "net.cfg"), ("pets.data", "net.weights"):
        assert "the order of the arguments" in darknet("detector", "check", *arguments, status=1).out


def test_a_size_that_breaks_a_route(check):
    detour = "[maxpool]\nstride=8\n[upsample]\nstride=8\n[route]\nlayers=-1,-3\n[convolutional]"
    write("net.cfg", DETECTOR.replace("width=16", "width=20").replace("[convolutional]", f"[maxpool]\n{detour}"))
    assert "width=16 height=16 or width=24 height=16" in check()


def test_weights(check, darknet):
    weights = trained(darknet)
    write("short.weights", weights[:-40])
    assert "cut short" in check("short.weights")
    write("done.weights", weights)
    assert "Add -clear" in check("done.weights")
    check("done.weights", "-clear", status=0)
    write("net.cfg", DETECTOR.replace("filters=7", "filters=8").replace("classes=2", "classes=3"))
    write("pets.names", "cat\ndog\nnewt\n")
    check("done.weights", status=0)
    assert "which is for 2 classes" in darknet("detector", "train", "pets.data", "net.cfg", "done.weights").err


def test_training_stops_on_errors_and_skip_bad_leaves_those_files_out(check, darknet):
    clean = trained(darknet)
    labelled("img/pixels.png", "0 120 80 40 30\n")
    write("img/empty.png", b"")
    write("train.txt", "img/pixels.png\nimg/empty.png\nimg/gone.png\n" + Path("train.txt").read_text())
    stopped = darknet("detector", "train", "pets.data", "net.cfg", status=1).err
    assert "img/pixels.txt:1" in stopped
    assert "-skip_bad" in stopped
    assert not list(Path().rglob("*_final.weights"))
    assert trained(darknet, "pets.data", "-skip_bad") == clean
    write("valid.txt", "img/pixels.png\nimg/empty.png\nimg/4.png\n")
    assert trained(darknet, "pets.data", "-skip_bad", "-map") == clean


def test_a_map_limits_the_ids_of_boxes_but_not_of_classification_only_labels(check, darknet):
    write(
        "net.cfg",
        DETECTOR.replace("filters=7", "filters=9").replace("[yolo]\nclasses=2", "[region]\nclasses=4\nmap=ids.map"),
    )
    write("ids.map", "3\n1\n")
    write("img/0.txt", "3 0.5 0.5 0.1 0.1\n")
    assert "class 3 is not in 0 to 1" in check()
    write("img/0.txt", "3 0 0 0 0\n")
    check(status=0)
    darknet("detector", "train", "pets.data", "net.cfg")


def test_limits(check):
    write("img/0.png", Path("img/0.png").read_bytes()[:16] + struct.pack(">II", 60_000, 60_000) + bytes(50))
    write("img/1.png", b"P6 30000 30000 255 " + bytes(50))
    write("img/2.txt", "0" * (MAX_LINE_LENGTH + 1))
    with Path("img/3.txt").open("wb") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    out = check()
    for expected in (
        "oversized image (2)",
        "60000×60000",
        "img/2.txt:1: the line is longer",
        "img/3.txt: the file is larger",
    ):
        assert expected in out


def test_classifier_check(darknet):
    for name in "cat_1", "dog_1", "bird_1", "cat_and_dog":
        save_image(f"all/{name}.png")
    write("pets.names", "cat\ndog\n")
    write("pets.data", "train = all\nlabels = pets.names\n")
    write("net.cfg", CLASSIFIER)
    out = darknet("classifier", "check", "pets.data", "net.cfg", status=1).out
    assert "image with no class (1)\n    all/bird_1.png" in out
    assert "all/cat_and_dog.png: the path names 'cat' and 'dog'" in out
    assert "without 2 training images" in darknet("classifier", "train", "pets.data", "net.cfg", "-skip_bad").err
    write("pets.names", "cat\ndog\nbird\n")
    assert (
        "3 class names, but the network has 2" in darknet("classifier", "check", "pets.data", "net.cfg", status=1).out
    )
    assert "no [yolo]" in darknet("detector", "check", "pets.data", "net.cfg", status=1).out


@pytest.mark.parametrize(
    "command", ["detector test", "detector map", "detector valid", "classifier predict", "regressor valid"]
)
def test_nothing_is_predicted_from_random_weights(darknet, command):
    detector_set()
    outcome = darknet(*command.split(), "pets.data", "net.cfg", stdin="img/0.png\n", status=1)
    assert "name a weights file after the cfg" in outcome.err
    assert not outcome.out


def test_another_task_s_score_of_training_images_says_so(darknet):
    detector_set()
    write("net.cfg", "[net]\nwidth=16\nheight=16\nchannels=1\n[avgpool]\n")
    write("pets.data", "train = train.txt\nvalid = valid.txt\n")
    write("valid.txt", "img/3.png\nimg/4.png\n")
    for number in 3, 4:
        write(f"img/{number}.txt", "0.5")
    assert "50% of these images are training images too" in darknet("regressor", "valid", "pets.data", "net.cfg").err
