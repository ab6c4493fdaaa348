"""Every label that the user made reaches training, in the right place."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import read_image
from tests.commands import squares
from tests.files.annotated import CAT, CORNERS, DOG, EXPECTED, assert_labels, coco, labels, names, new, voc
from tests.files.sets import BOXES, detector_set, labelled, save_image, seeded, write

STEMS = ["frame_000000", "frame_000001"]
PETS = "<meta><task><labels><label><name>cat</name></label><label><name>dog</name></label></labels>{}</task></meta>"


def sidecars(place, text):
    return {place.format(stem): text for stem in STEMS}


def labelme(*shapes):
    document = {"version": "5.5.0", "shapes": shapes, "imagePath": "..\\old.jpg", "imageWidth": 32, "imageHeight": 24}
    return sidecars("images/{}.json", json.dumps(document))


def cvat(shapes):
    images = "".join(f'<image id="0" name="{stem}.jpg" width="32" height="24">{shapes}</image>' for stem in STEMS)
    return {"annotations.xml": f"<annotations><version>1.1</version>{PETS.format('')}{images}</annotations>"}


def cvat_video():
    box = '<box frame="{}" outside="{}" keyframe="1" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    tracks = "".join(
        f'<track label="{name}">{box.format(0, 0, *edges)}{box.format(1, 0, *edges)}{box.format(2, 1, *edges)}</track>'
        for name, edges in CORNERS.items()
    )
    meta = PETS.format("<original_size><width>32</width><height>24</height></original_size>")
    return {"annotations.xml": f"<annotations>{meta}{tracks}</annotations>"}


def labelme_xml():
    point = "<pt><x>{}</x><y>{}</y></pt>"
    polygon = "<object><name>{}</name><deleted>{}</deleted><polygon>" + point * 2 + "</polygon></object>"
    objects = "".join(polygon.format(name, gone, *edges) for gone in (0, 1) for name, edges in CORNERS.items())
    size = "<imagesize><nrows>24</nrows><ncols>32</ncols></imagesize>"
    return sidecars("images/{}.xml", f"<annotation>{size}{objects}</annotation>")


def table(header, *rows):
    return header + "\n" + "".join(f"{row.format(stem)}\n" for stem in STEMS for row in rows)


def in_coco(*entries):
    return coco([f"C:\\photos\\{stem}.JPG" for stem in STEMS], entries)


KITTI = """cat 0.00 0 -1.58 12.00 6.00 20.00 18.00 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59
DontCare -1 -1 -10 1.00 1.00 5.00 5.00 -1 -1 -1 -1000 -1000 -1000 -10
dog 0 0 -1 24.0 3.0 32.0 9.0 -1 -1 -1 -1 -1 -1 -1 0.9
"""
TURNED = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
EXPORTS = {
    "voc with commas, swapped corners and no size": sidecars(
        "annots/{}.xml", voc({"cat": ("20,0", 18, 12, 6), "dog": CORNERS["dog"]}, ("Unknown", ""))
    ),
    "voc of scaled images": sidecars(
        "images/{}.jpg.xml", voc({name: 2 * np.array(each) for name, each in CORNERS.items()}, (64, 48))
    ),
    "voc with swapped sides": sidecars("images/{}.xml", voc(size=(24, 32))),
    "voc from cvat": sidecars(
        "Annotations/{}.xml", voc({**CORNERS, "cat": (10, 8, 22, 16)}).replace("</object>", TURNED, 1)
    ),
    "coco from cvat": {
        "annotations/instances_default.json": in_coco(
            {**CAT, "bbox": [10, 8, 12, 8], "attributes": {"occluded": False, "rotation": 90.0}},
            {**DOG, "iscrowd": 1, "segmentation": {"counts": [], "size": [24, 32]}, "attributes": {"occluded": False}},
        )
    },
    "coco with text for numbers, and a polygon alone": {
        "result.json": in_coco(
            {"category_id": "1", "bbox": ["12", "6", "8", "12"], "iscrowd": "0"},
            {**DOG, "bbox": [], "segmentation": [[24, 3, 32, 3, 30, 9]]},
        )
    },
    "two coco files": {"cats.json": in_coco(CAT), "instances_all.json": in_coco(CAT, DOG), "none.json": in_coco()},
    "two coco files with a class each": {"cats.json": in_coco(CAT), "dogs.json": in_coco(DOG)},
    "labelme": labelme(
        {"label": "cat", "points": [[20, 18], [12, 6]], "shape_type": "rectangle", "group_id": None},
        {"label": "dog", "points": [[24, 3], [26, 3], [26, 5]], "shape_type": "polygon", "group_id": 1},
        {"label": "nose", "points": [[1, 1]], "shape_type": "point"},
        {"label": "dog", "points": [[30, 7], [32, 7], [32, 9]], "group_id": 1},
    )
    | {"labels.txt": "__ignore__\n_background_\ncat\ndog\n"},
    "labelme xml": labelme_xml(),
    "cvat": cvat(
        '<box label="cat" xtl="10" ytl="8" xbr="22" ybr="16" rotation="270.00"/><tag label="dog"/>'
        '<polygon label="dog" points="24.00,3.00;32.00,3.00;30.00,9.00"/>'
    ),
    "cvat ellipse and mask": cvat(
        '<ellipse label="cat" cx="16" cy="12" rx="6" ry="4" rotation="90"/>'
        '<mask label="dog" rle="0, 48" left="24" top="3" width="8" height="6"/>'
    ),
    "cvat video": cvat_video(),
    "open images": {
        "labels/detections.csv": table(
            "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsTruncated,IsGroupOf",
            "{},xclick,/m/01yrx,1,0.375,0.625,0.25,0.75,0,0,-1",
            "{},xclick,/m/01yrx,1,0,1,0,1,0,0,1",
            "{},xclick,/m/0bt9lr,1,0.75,1,0.125,0.375,0,0,0",
        ),
        "metadata/classes.csv": "/m/0bt9lr,dog\n/m/01yrx,cat\n/m/015p6,bird\n",
    },
    "tensorflow csv from a spreadsheet": {
        "_annotations.csv": table(
            "filename;width;height;class;xmin;ymin;xmax;ymax",
            "{}.jpg;32;24;cat;12,0;6;20;18",
            "{}.jpg;32;24;dog;24;3;32;9",
        ).encode("utf-8-sig")
    },
    "kitti": sidecars("label_2/{}.txt", KITTI) | sidecars("calib/{}.txt", "P0: " + "7.07e+02 " * 12),
    "kitti under labels": sidecars("labels/{}.txt", KITTI),
    "darknet in another folder": sidecars("yolo_annotations/{}.txt", BOXES) | {"classes.txt": "cat\ndog\n"},
    "darknet and voc that agree": sidecars("images/{}.txt", BOXES)
    | sidecars("images/{}.xml", voc({**CORNERS, "cat": (13, 7, 21, 19)})),
    "darknet for one image and voc for the other": {
        f"images/{STEMS[0]}.txt": BOXES,
        f"images/{STEMS[1]}.xml": voc(),
        "images/classes.txt": "cat\ndog\n",
        "settings.json": "{ // not about labels",
    },
}


def export(files):
    for stem in STEMS:
        save_image(f"set/images/{stem}.jpg")
    for name, content in files.items():
        write(f"set/{name}", content)


@pytest.mark.parametrize("form", EXPORTS)
def test_every_format_gives_the_same_labels(darknet, form):
    export(EXPORTS[form])
    new(darknet)
    assert names() == ["cat", "dog"]
    assert_labels(STEMS)


def test_annotations_next_to_the_images_folder_are_found(darknet):
    export(sidecars("Annotations/{}.xml", voc()))
    new(darknet, source="set/images")
    assert_labels(STEMS)


def test_a_labelme_circle_is_its_centre_and_a_point_on_it(darknet):
    export(labelme({"label": "ball", "points": [[16, 12], [19, 16]], "shape_type": "circle"}))
    new(darknet)
    assert_labels(STEMS, [[0, 0.5, 0.5, 10 / 32, 10 / 24]])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": in_coco({**CAT, "bbox": []})}, "annotation 7 of C:\\photos\\frame_000000.JPG needs a `bbox`"),
        ({"a.json": in_coco({**CAT, "category_id": 0})}, "frame_000000.JPG needs the `category_id`"),
        ({"a.json": in_coco(CAT)[:-9]}, "a.json:1: this is not valid JSON"),
        (cvat('<box label="cat" xtl="1"/>'), "a <box> of frame_000000.jpg needs"),
        (labelme({"label": "cat", "points": []}), "frame_000001.json: shape 1 needs"),
        (sidecars("label_2/{}.txt", KITTI + "cat 1 2 3 4"), "frame_000000.txt:4: a KITTI row needs"),
        ({"a.csv": table("filename,class,xmin,ymin,xmax,ymax", "{},cat,1,2,3")}, "a.csv:2: the row of 'frame_000000'"),
        (sidecars("images/{}.xml", voc({"cat": (1, 20, 9, 30)}, (24, 32))), "is 24×32, but it is 32×24"),
        ({f"images/{STEMS[0]}.txt": BOXES, f"images/{STEMS[1]}.xml": voc()}, "give a names file with -names"),
        ({"a.json": ""}, "a.json is not read, as it is empty"),
        ({"a.json": in_coco(CAT).replace("categories", "classes")}, "a.json is not read, as it needs COCO's"),
        ({"a.csv": table("filename,xmin,ymin,xmax,ymax", "{},1,2,3,4")}, "a.csv is not read, as it needs rows under"),
        ({"a.csv": table("filename,class,xmin,ymin,xmax,ymax", '{},cat,12,2,"1,200",4')}, "without thousands"),
    ],
    ids=range(13),
)
def test_a_bad_entry_is_named_with_its_image(darknet, files, message):
    export(files)
    assert message in new(darknet, status=1).err


def turned(path, orientation):
    """64×48 as stored, and white in the stored box (0, 0, 16, 12)."""
    pixels = np.random.default_rng(list(path.encode())).integers(0, 60, (48, 64, 3), np.uint8)
    pixels[:12, :16] = 255
    exif = Image.Exif()
    exif[0x112] = orientation
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif)


def white_box(path):
    image = read_image(path, 1)[..., 0]
    rows, columns = np.nonzero(image > 160)
    return (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), image.shape[::-1]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("as_stored", [True, False])
def test_the_stated_size_shows_which_pixels_were_labelled(darknet, as_stored, suffix):
    for orientation in range(1, 9):
        turned(image := f"set/{orientation}.{suffix}", orientation)
        box, size = ((0, 0, 16, 12), (64, 48)) if as_stored else white_box(image)
        write(f"set/{orientation}.xml", voc({"white": box}, size))
    assert "EXIF" not in new(darknet).err
    found = labels()
    assert found["6"][0, 1] == 0.875
    for stem, boxes in found.items():
        box, size = white_box(f"set/{stem}.{suffix}")
        corners = np.reshape(box, (2, 2)) / size
        np.testing.assert_allclose(boxes, [[0, *corners.mean(axis=0), *np.ptp(corners, axis=0)]], atol=1e-5)


def test_a_half_turn_that_nothing_settles_is_mentioned(darknet):
    for name in "ab":
        turned(f"set/{name}.jpg", 3)
        write(f"set/{name}.xml", voc({"white": (48, 36, 64, 48)}, (64, 48)))
    assert "a.jpg is taken as labelled upright" in new(darknet).err
    assert_labels("ab", [[0, 0.875, 0.875, 0.25, 0.25]])


def test_labels_that_disagree_need_a_choice(darknet):
    files = sidecars("images/{}.txt", BOXES) | sidecars("images/{}.xml", voc({"dog": CORNERS["dog"]}))
    export(files | {"classes.txt": "cat\ndog\n"})
    refusal = new(darknet, status=1).err
    assert "frame_000001.jpg: its labels in" in refusal
    assert "-labels darknet or -labels voc" in refusal
    for choice, expected in ("darknet", EXPECTED), ("voc", EXPECTED[1:]):
        new(darknet, "-labels", choice, out=choice)
        assert_labels(STEMS, expected, choice)


def test_each_folder_may_number_the_classes_its_own_way(darknet):
    labelled("set/monday/a.png")
    write("set/monday/classes.txt", "cat\ndog\n")
    labelled("set/tuesday/b.png", "1 0.5 0.5 0.25 0.5\n0 0.875 0.25 0.25 0.25\n")
    write("set/tuesday/classes.txt", "dog\ncat\n")
    new(darknet)
    assert names() == ["cat", "dog"]
    assert_labels("ab")


def test_training_and_scoring_do_not_take_an_annotated_image_for_background(darknet):
    detector_set()
    Path("img/0.txt").unlink()
    write("annotations/0.xml", voc())
    assert "labels in another format (1)" in darknet("detector", "train", "pets.data", "net.cfg", status=1).err
    write("valid.txt", "img/0.png\nimg/4.png\n")
    assert "0.xml, and it would count" in darknet("detector", "map", "pets.data", "net.cfg", seeded(), status=1).err


@pytest.mark.parametrize("verb", ["map", "recall"])
def test_scoring_tells_of_missing_label_files(darknet, verb):
    detector_set()
    Path("img/0.txt").unlink()
    write("valid.txt", "img/0.png\nimg/4.png\n")
    outcome = darknet("detector", verb, "pets.data", "net.cfg", seeded())
    assert (outcome.out + outcome.err).count("1 of 2, such as img/0.png") == 1


def check(darknet, project="set/darknet", status=0):
    return darknet("detector", "check", f"{project}/project.data", f"{project}/project.cfg", status=status)


def later(path, text):
    write(path, text)
    os.utime(path, (time := Path(path).stat().st_mtime + 5, time))


@pytest.mark.parametrize("out", ["set/darknet", "beside"])
@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_correction_after_new_counts(darknet, monkeypatch, tmp_path, out, has_manifest):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    export(sidecars("Annotations/{}.xml", voc()))
    new(darknet, out=out)
    if not has_manifest:
        Path(out, "sources.json").unlink()
    monkeypatch.chdir(tmp_path)
    shutil.copytree("old", "moved")
    monkeypatch.chdir("moved")
    write(f"{out}/project.names", "Katze\nHund\n")
    later(f"set/Annotations/{STEMS[0]}.xml", voc({"dog": CORNERS["dog"]}))
    later(f"{out}/converted-labels/{STEMS[1]}.txt", BOXES.splitlines()[0])
    check(darknet, out)
    np.testing.assert_allclose([labels(out)[stem] for stem in STEMS], [EXPECTED[1:], EXPECTED[:1]])

    later(f"set/Annotations/{STEMS[1]}.xml", voc({"dog": CORNERS["dog"]}))
    assert "both this copy and" in check(darknet, out, status=1).out
    Path(f"{out}/converted-labels/{STEMS[1]}.txt").unlink()
    darknet("detector", "map", f"{out}/project.data", f"{out}/project.cfg", seeded(f"{out}/project.cfg"))
    assert_labels(STEMS, EXPECTED[1:], out)


@pytest.mark.parametrize(("mark", "decimal"), [(",", "."), (".", ","), ("\xa0", ",")])
def test_a_table_with_thousands_separators(darknet, mark, decimal):
    rows = "{};3_200;2_400;cat;1_200;600;2_000^0;1_800", "{};3_200;2_400;dog;2_400;300^000;3_200;900"
    rows = (row.replace("_", mark).replace("^", decimal) for row in rows)
    export({"a.csv": table("filename;width;height;class;xmin;ymin;xmax;ymax", *rows)})
    new(darknet)
    assert_labels(STEMS)


def test_an_accent_is_one_class_however_it_is_composed(darknet):
    export({"classes.txt": "cat\ncafe\u0301\n", **sidecars("images/{}.xml", voc({"caf\xe9": CORNERS["dog"]}))})
    new(darknet)
    assert names() == ["cat", "caf\xe9"]


def sides(project):
    data = DataFile.read(f"{project}/project.data")
    return {key: sorted(Path(image).stem for image in data.images(key)) for key in ("train", "valid")}


@pytest.mark.parametrize(("suffix", "text"), [("txt", BOXES), ("xml", voc())], ids=["darknet", "voc"])
def test_a_project_follows_its_folder(darknet, suffix, text):
    write("set/classes.txt", "cat\ndog\n")
    for number in range(40):
        save_image(f"set/{number}.png")
    for number in range(20):
        write(f"set/{number}.{suffix}", text)
    new(darknet, "-srand", 5)
    before = sides("set/darknet")
    for number in range(20, 40):
        write(f"set/{number}.{suffix}", text)
    deleted, unlabelled, reformatted = before["train"][:3]
    Path(f"set/{deleted}.png").unlink()
    for stem in unlabelled, reformatted:
        Path(f"set/{stem}.{suffix}").unlink()
    write(*((f"set/{reformatted}.txt", BOXES) if suffix == "xml" else (f"set/{reformatted}.xml", voc())))
    pruned, *lines = Path("set/darknet/valid.txt").read_text().splitlines(keepends=True)
    write("set/darknet/valid.txt", "".join(lines))
    assert "and loses 2 that are gone" in check(darknet).err

    new(darknet, "-srand", 5, out="afresh")
    expected = sides("afresh")
    expected["valid"].remove(Path(pruned.strip()).stem)
    assert sides("set/darknet") == expected
    assert set(expected["valid"]) - set(before["valid"])
    assert_labels(expected["train"] + expected["valid"])
    assert len(labels()) == 37
    assert "gains" not in check(darknet).err


def test_a_correction_reaches_a_project_that_was_made_from_another(darknet):
    export(sidecars("Annotations/{}.xml", voc()))
    new(darknet)
    new(darknet, source="set/darknet/project.data", out="second")
    for stem in STEMS:
        later(f"set/Annotations/{stem}.xml", voc({"dog": CORNERS["dog"]}))
    check(darknet, "second")
    assert_labels(STEMS, EXPECTED[1:], "second")


def test_a_replaced_image_reaches_the_project(darknet):
    export(sidecars("Annotations/{}.xml", voc()))
    new(darknet)
    image = next(Path("set/images").glob(f"{STEMS[0]}.*"))
    other = 255 - cv2.imread(str(image))
    image.unlink()
    cv2.imwrite(str(image), other)
    check(darknet)
    assert Path("set/darknet/converted-labels", image.name).read_bytes() == image.read_bytes()


def test_names_that_differ_only_in_case_are_pointed_out(darknet):
    export(sidecars("images/{}.xml", voc({"dog": CORNERS["cat"], "Dog": CORNERS["dog"]})))
    assert "'Dog' and 'dog' are two classes" in new(darknet).err


def test_of_two_files_that_agreed_the_corrected_one_counts(darknet):
    export(EXPORTS["darknet and voc that agree"])
    new(darknet)
    later(f"set/images/{STEMS[0]}.xml", voc({"dog": CORNERS["dog"]}))
    later(f"set/images/{STEMS[1]}.txt", BOXES.splitlines()[1])
    check(darknet)
    assert_labels(STEMS, EXPECTED[1:])
    later(f"set/images/{STEMS[0]}.xml", voc({"bird": CORNERS["dog"]}))
    assert "the class 'bird'" in check(darknet, status=1).out


@pytest.mark.parametrize("has_manifest", [True, False])
def test_a_project_works_without_its_sources(darknet, has_manifest):
    export(EXPORTS["cvat"])
    new(darknet, out="alone")
    if not has_manifest:
        Path("alone/sources.json").unlink()
    shutil.rmtree("set")
    assert "is used as it is" in check(darknet, "alone").err
    assert_labels(STEMS, project="alone")


@pytest.mark.parametrize(
    "form", ["voc from cvat", "labelme", "cvat", "coco from cvat", "open images", "kitti", "darknet in another folder"]
)
def test_save_labels_never_displaces_real_labels(darknet, form):
    export(EXPORTS[form])
    save_image("set/images/unlabelled.jpg")
    write("set/images/classes.txt", "red\ngreen\nblue\n")
    before = set(Path("set").rglob("*.txt"))
    darknet("detector", "test", *squares.detector(), "-save_labels", "-overwrite_labels", "set/images")
    assert [file.name for file in set(Path("set").rglob("*.txt")) - before] == ["unlabelled.txt"]


def test_saved_labels_make_a_project_of_the_chosen_classes(darknet):
    Path("set").mkdir()
    for index in range(2):
        squares.save(f"set/{index}.png", squares.scene((squares.BLUE, 0, 0), (squares.GREEN, 1, index + 1)))
    darknet("detector", "test", *squares.detector(), "-save_labels", "-classes", "red,blue", "set")
    assert Path("set/0.txt").read_text().startswith("2 ")
    new(darknet)
    assert names() == ["red", "blue"]
    assert_labels("01", [[1, 0.125, 0.125, 0.25, 0.25]])


def test_saved_labels_take_the_folder_s_own_ids(darknet):
    write("set/classes.txt", "Blue\nred\n")
    squares.save("set/a.png", squares.scene((squares.BLUE, 0, 0)))
    squares.save("set/b.png", squares.scene((squares.GREEN, 0, 0)))
    assert "lacks 'green'" in darknet("detector", "test", *squares.detector(), "-save_labels", "set", status=1).err
    assert Path("set/a.txt").read_text().startswith("0 ")
