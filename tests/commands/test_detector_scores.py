import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darknet_cli.formats.bundled import bundled_file
from darknet_cli.metrics.map import average_precision
from darknet_cli.tasks.columns import tabulate, to_text
from darknet_cli.tasks.detector import result_files
from darknet_cli.tasks.file_names import FileNames
from tests.commands import squares
from tests.commands.squares import BLUE, GREEN, RED, labelled, save, scene, write_lines

COCO_NAMES = bundled_file("data/coco.names").read_text().splitlines()


@pytest.fixture
def listed(darknet):
    write_lines("list.txt", [save("x/a.1.png", scene((RED, 0, 0), (BLUE, 3, 3))), save("b.png", scene())])


@given(st.lists(st.floats(-(2.0**39), 2.0**39, width=32)))
def test_columns_print_as_printf_does(numbers):
    table = tabulate(len(numbers), b"<", np.array(numbers, np.float32), b">")
    assert to_text(table) == b"".join(b"<%f>" % number for number in numbers)


@given(st.lists(st.text() | st.sampled_from(["a", "A", "a-2", "..", "", "NUL", "a/b", "a_b", "猫" * 200])))
def test_file_names_are_plain_and_distinct(texts):
    names = list(map(FileNames().take, texts))
    assert len({name.casefold() for name in names}) == len(texts)
    assert all(Path(name).name == name != ".." and "\\" not in name and 0 < len(name.encode()) < 230 for name in names)


@pytest.mark.parametrize("held", [0, 1 << 20])
def test_voc_counts_pixels_from_one(darknet, listed, monkeypatch, held):
    monkeypatch.setattr(result_files.Voc, "MAX_BUFFERED_BYTES", held)
    for _ in range(2):  # A second run replaces the first.
        darknet("detector", "valid", *squares.detector())
    assert {path.name: path.read_text() for path in Path("results").iterdir()} == {
        "comp4_det_test_red.txt": "a.1 0.982014 1.000000 1.000000 17.000000 17.000000\n",
        "comp4_det_test_green.txt": "",
        "comp4_det_test_blue.txt": "a.1 0.982014 49.000000 49.000000 64.000000 64.000000\n",
    }


def test_imagenet(darknet, listed):
    darknet("detector", "valid", *squares.detector(eval="imagenet"), "-out", "mine")
    assert (
        Path("results/mine.txt").read_text().splitlines()[1] == "1 3 0.982014 48.000000 48.000000 64.000000 64.000000"
    )


def test_kitti(darknet, listed):
    darknet("detector", "valid", *squares.detector(["person sitting", "b", "c"], eval="kitti"))
    assert Path("results/kitti_results/data/b.txt").read_text() == ""
    assert Path("results/kitti_results/data/a.1.txt").read_text().splitlines()[0] == (
        "person_sitting -1 -1 -10 0.000000 0.000000 16.000000 16.000000 -1 -1 -1 -1000 -1000 -1000 -10 0.982014"
    )


def test_bdd(darknet, listed):
    darknet("detector", "valid", *squares.detector(["a", "b", '"猫"'], eval="bdd"))
    _, last = json.loads(Path("results/bdd_results.json").read_bytes())
    assert last == {"name": "a.1", "category": '"猫"', "bbox": [48, 48, 64, 64], "score": 0.982014}


@pytest.mark.parametrize(("names", "category"), [(COCO_NAMES, 90), ([f"part {n}" for n in range(80)], 80)])
def test_coco_categories_apply_to_cocos_classes_only(darknet, listed, names, category):
    darknet("detector", "valid", *squares.detector(names, class_of_colour=(0, 1, 79), eval="coco"))
    _, last = json.loads(Path("results/coco_results.json").read_text())
    assert last == {"image_id": 1, "category_id": category, "bbox": [48, 48, 16, 16], "score": 0.982014}


def test_coco_image_ids(darknet):
    stems = ["COCO_val2014_000000000042", "000000000139", "cat_42", "left_7", "right_7", "dog", "sub/dog", "shot_9"]
    write_lines("list.txt", [save(f"{stem}.png", scene((RED, 0, 0))) for stem in stems])
    darknet("detector", "valid", *squares.detector(eval="coco"))
    ids = [each["image_id"] for each in json.loads(Path("results/coco_results.json").read_text())]
    assert ids == [42, 139, 140, 141, 142, 143, 144, 9]


@pytest.mark.parametrize("kind", ["coco", "bdd"])
def test_empty_results_are_valid_json(darknet, kind):
    write_lines("list.txt", [save("b.png", scene())])
    darknet("detector", "valid", *squares.detector(eval=kind))
    assert json.loads(Path(f"results/{kind}_results.json").read_text()) == []


def test_names_stay_in_the_results_folder(darknet, listed, tmp_path):
    files = squares.detector(["/../../x", "_.._.._X", "猫"], results="deep/er")
    darknet("detector", "valid", *files)
    assert len(list(Path("deep/er").iterdir())) == len(list(tmp_path.rglob("comp4*"))) == 3
    assert Path("deep/er/comp4_det_test_猫.txt").read_text().startswith("a.1 ")
    assert "takes a name" in darknet("detector", "valid", *files, "-out", "../x", status=1).err


def test_the_results_folder_is_tried_first(darknet):
    write_lines("list.txt", ["gone.png"])
    outcome = darknet("detector", "valid", *squares.detector(results="net.cfg/results"), status=1)
    assert "cannot write in this folder" in outcome.err
    assert "gone.png" not in outcome.err


def test_valid_goes_on_past_a_bad_image(darknet):
    write_lines("list.txt", ["gone.png", save("a.png", scene((RED, 0, 0)))])
    assert "gone.png" in darknet("detector", "valid", *squares.detector(eval="imagenet"), status=1).err
    assert Path("results/imagenet-detection.txt").read_text().startswith("2 1 ")


def test_an_interrupted_run_leaves_earlier_results(darknet, listed, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_lines("results/coco_results.json", ["earlier"])
    monkeypatch.setattr(result_files.Coco, "write", interrupt)
    darknet("detector", "valid", *squares.detector(eval="coco"), status=130)
    assert [path.read_text() for path in Path("results").iterdir()] == ["earlier\n"]


def test_valid2_averages_with_the_mirror_image(darknet):
    # The red pair is its own mirror image. The blue square is not, but this network sees a mirrored one just as well.
    write_lines("list.txt", [save("a.png", scene((RED, 0, 1), (RED, 3, 1), (BLUE, 1, 3)))])
    files, results = squares.detector(eval="imagenet"), []
    for verb in ("valid", "valid2"):
        darknet("detector", verb, *files)
        results.append(sorted(Path("results/imagenet-detection.txt").read_text().splitlines()))
    assert results[0] == results[1]
    # With a bias towards the right of the cell, the two views disagree, and the mean is the centre again.
    weights = bytearray(Path("net.weights").read_bytes())
    weights[20:24] = np.float32(2).tobytes()
    Path("net.weights").write_bytes(weights)
    darknet("detector", "valid2", *files)
    assert np.loadtxt("results/imagenet-detection.txt")[2, 3] == pytest.approx(16, abs=1e-3)


def test_yolo_valid_counts_pixels_from_zero(darknet):
    write_lines("data/voc/2007_test.txt", [save("a.png", scene((RED, 0, 0)))])
    darknet("yolo", "valid", *squares.detector(range(20))[1:])
    assert (
        Path("results/comp4_det_test_aeroplane.txt").read_text() == "a 0.982014 0.000000 0.000000 16.000000 16.000000\n"
    )


@pytest.fixture
def labelled_list(darknet):
    """Red, by score: right, wrong, right; and one object is missed. Green is perfect. Blue has no objects."""
    reds = [(RED, 0, 0, 255), (RED, 1, 1, 240), (RED, 2, 2, 195)]
    first = labelled("a.png", reds, labels=[reds[0], reds[2], (RED, 3, 3)])
    write_lines("list.txt", [first, labelled("b.png", [(GREEN, 1, 0)])])


def test_map(darknet, labelled_list):
    assert darknet("detector", "map", *squares.detector(train="other.txt")).out == (
        "\n calculation mAP (mean average precision)...\n Detection layer: 1 - type = 28 \n"
        "\n detections_count = 4, unique_truth_count = 4  \n"
        "class_id = 0, name = red, ap = 55.56%   \t (TP = 1, FP = 1) \n"
        "class_id = 1, name = green, ap = 100.00%   \t (TP = 1, FP = 0) \n"
        "class_id = 2, name = blue, ap = 0.00%   \t (TP = 0, FP = 0) \n"
        "\n for conf_thresh = 0.25, precision = 0.67, recall = 0.50, F1-score = 0.57 \n"
        " for conf_thresh = 0.25, TP = 2, FP = 1, FN = 2, average IoU = 66.67 % \n"
        "\n IoU threshold = 50 %, used Area-Under-Curve for each unique Recall \n"
        " mean average precision (mAP@0.50) = 0.518519, or 51.85 % \n"
        "\n COCO AP = 77.72 %, AP50 = 77.72 %, AP75 = 77.72 % \n"
        " COCO AP small = 77.72 %, AP medium = n/a, AP large = n/a \n"
        "\n F1 is best, 0.75, with -thresh 0.09: precision 0.75, recall 0.75. \n"
        "\n Classes without objects count as 0: 1 of 3. Without them, mAP is 77.78 %. \n"
    )


def test_map_reads_labels_through_the_cfgs_map(darknet):
    files = squares.detector(class_of_colour=(2, 0, 1))
    write_lines("ids.map", [2, 0, 1])
    write_lines("net.cfg", [Path("net.cfg").read_text(), "map=ids.map"])
    write_lines("list.txt", [labelled("a.png", [(RED, 0, 0), (GREEN, 1, 2), (BLUE, 3, 3)])])
    assert "(mAP@0.50) = 1.000000" in darknet("detector", "map", *files).out


def test_of_a_tree_only_the_mapped_nodes_are_scored_and_written(darknet):
    tree = {"cool": -1, "warm": -1, "green": 0, "blue": 0}
    files = squares.detector(list(tree), class_of_colour=(1, 2, 3), map="ids.map")
    write_lines("ids.map", [1, 3])
    write_lines("net.tree", [f"{name} {parent}" for name, parent in tree.items()])
    body = Path("net.cfg").read_text().partition("[yolo]")[0]
    write_lines("net.cfg", [body, "[region]", "anchors=1,1", "classes=4", "tree=net.tree", "map=ids.map"])
    write_lines("list.txt", [labelled("a.png", [(RED, 0, 0), (BLUE, 3, 3)], labels=[(0, 0, 0), (1, 3, 3)])])
    out = darknet("detector", "map", *files).out
    assert re.findall(r"name = (\w+), ap = ([\d.]+)", out) == [("warm", "100.00"), ("blue", "100.00")]
    darknet("detector", "valid", *files)
    corners = {path.stem: path.read_text().split()[2:6] for path in Path("results").iterdir()}
    assert corners.keys() == {"comp4_det_test_warm", "comp4_det_test_blue"}
    assert list(map(float, corners["comp4_det_test_warm"])) == [1, 1, 17, 17]


def test_coco_valid(darknet):
    _, *network = squares.detector(COCO_NAMES, class_of_colour=(79, 0, 1))
    write_lines("data/coco_val_5k.list", [save("COCO_val2014_000000000042.png", scene((RED, 1, 2)))])
    darknet("coco", "valid", *network)
    (found,) = json.loads(Path("results/coco_results.json").read_text())
    assert (found["image_id"], found["category_id"], found["bbox"]) == (42, 90, [16, 32, 16, 16])


def test_map_ignores_difficult_objects(darknet, labelled_list):
    write_lines("hard.txt", [labelled("hard/a.png", [(RED, 1, 1)]), "hard/b.png"])
    assert "name = red, ap = 66.67%" in darknet("detector", "map", *squares.detector(difficult="hard.txt")).out


def test_map_counts_a_duplicate_as_a_false_positive(darknet):
    files = squares.detector()
    write_lines("list.txt", [save("a.png", scene((RED, 0, 0), (RED, 1, 0, 250)))])
    write_lines("a.txt", ["0 0.25 0.125 0.5 0.25"])
    assert "ap = 100.00%   \t (TP = 1, FP = 1)" in darknet("detector", "map", *files, "-iou_thresh", "0.4").out


def test_map_reports_bad_labels_and_none_at_all(darknet, labelled_list):
    write_lines("a.txt", ["7 0.5 0.5 0.1 0.1"])
    outcome = darknet("detector", "map", *squares.detector(), status=1)
    assert "a.txt:1: class 7" in outcome.err
    assert "green, ap = 100.00%" in outcome.out
    Path("a.txt").unlink()
    Path("b.txt").unlink()
    assert "no image has a label file" in darknet("detector", "map", *squares.detector(), status=1).err


@given(st.lists(st.booleans(), max_size=30), st.integers(0, 5), st.sampled_from([2, 11, 101]))
def test_recall_points_follow_their_definition(hits, missed, points):
    objects = max(sum(hits) + missed, 1)
    curve = [(sum(hits[:n]) / objects, sum(hits[:n]) / n) for n in range(1, len(hits) + 1)]
    best = [max((p for r, p in curve if r >= step / (points - 1)), default=0) for step in range(points)]
    assert average_precision(np.array(hits, bool), objects, points) == pytest.approx(sum(best) / points)


def test_recall(darknet, labelled_list):
    last = darknet("detector", "recall", *squares.detector()).err.splitlines()[-1]
    assert last == "    1     3     4\tRPs/Img: 2.00\tIOU: 75.00%\tRecall:75.00%"


def test_anchors(darknet):
    sizes = [(0.5, 0.25), (0.1, 0.2), (0.8, 0.9)]
    lines = [f"{n} 0.5 0.5 {w * k} {h * k}" for n, (w, h) in enumerate(sizes) for k in (0.98, 1, 1.02)]
    write_lines("a.txt", lines[:-1])
    write_lines("b.txt", lines[-1:])
    write_lines("list.txt", ["a.png", "b.png"])
    command = "detector", "calc_anchors", squares.write_data("abcd")[0], "-width", "200", "-height", "100"
    out = darknet(*command, "-num_of_clusters", "3", "-show").out
    assert Path("anchors.txt").read_text() == " 20, 20, 100, 25, 160, 90"
    assert Path("counters_per_class.txt").read_text() == "counters_per_class = 3, 3, 3, 0"
    assert "anchors =  20, 20, 100, 25, 160, 90\n" in out
    assert float(re.search(r"avg IoU = (\S+) %", out)[1]) == pytest.approx(100 * (0.98**2 + 1 + 1.02**-2) / 3, abs=0.01)
    assert Path("cloud.png").read_bytes().startswith(b"\x89PNG")
    assert "the labels have 9" in darknet(*command, "-num_of_clusters", "10", status=1).err


def test_pycocotools_scores_our_results_as_it_scores_darknets(darknet, shared):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    coco, model = shared / "data/coco", shared / "models/yolo-fastest-1.1"
    shutil.copy(coco / "coco.names", "coco.names")
    write_lines("coco.data", ["names=coco.names", f"valid={coco / 'valid.txt'}", "eval=coco"])
    darknet("detector", "valid", "coco.data", f"{model}.cfg", f"{model}.weights")
    truth = COCO(str(coco / "instances.json"))
    evaluation = COCOeval(truth, truth.loadRes("results/coco_results.json"), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    # The C program blacks out the last row of four of these images, which moves its fourth decimal.
    assert evaluation.stats[:2].tolist() == pytest.approx([0.145, 0.286], abs=0.001)


def test_voc_gives_each_image_one_word_of_its_own(darknet):
    names = ["my cat", "my_cat", "other/my_cat", "tab\tcat" if os.name == "posix" else "tab cat"]
    write_lines("list.txt", [save(f"{name}.png", scene((RED, 0, 0))) for name in names])
    darknet("detector", "valid", *squares.detector())
    rows = [line.split() for line in Path("results/comp4_det_test_red.txt").read_text().splitlines()]
    assert [row[:-5] for row in rows] == [["my_cat-2"], ["my_cat"], ["my_cat-3"], ["tab_cat"]]
