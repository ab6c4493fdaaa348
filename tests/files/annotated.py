"""A cat and a dog in a 32×24 image, as each labelling tool writes them."""

import json
from pathlib import Path

import numpy as np

from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.labels import boxes_of
from tests.files.sets import BOXES, DETECTOR, write

EXPECTED = np.array(BOXES.split(), float).reshape(2, 5)
CORNERS = {"cat": (12, 6, 20, 18), "dog": (24, 3, 32, 9)}


def voc(corners=CORNERS, size=(32, 24), more=""):
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    objects = "".join(box.format(name, *each) for name, each in corners.items())
    return "<annotation><size><width>{}</width><height>{}</height></size>{}</annotation>".format(*size, objects + more)


def coco(files, entries):
    """Every file gets all of the `entries`."""
    images = [{"id": index, "file_name": name, "width": 32, "height": 24} for index, name in enumerate(files)]
    annotations = [{"id": 7, "image_id": image["id"], **entry} for image in images for entry in entries]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


CAT, DOG = {"category_id": 1, "bbox": [12, 6, 8, 12]}, {"category_id": 2, "bbox": [24, 3, 8, 6]}


def new(darknet, *flags, source="set", out="set/darknet", status=0):
    write("small.cfg", DETECTOR)
    return darknet("detector", "new", source, "-model", "small.cfg", "-out", out, *flags, status=status)


def labels(project="set/darknet"):
    """What training reads: each image's boxes by its stem."""
    data = DataFile.read(f"{project}/project.data")
    return {Path(image).stem: boxes_of(image) for image in data.images("train") + data.images("valid")}


def names(project="set/darknet"):
    return DataFile.read(f"{project}/project.data").names()


def assert_labels(stems, expected=EXPECTED, project="set/darknet"):
    found = labels(project)
    assert sorted(found) == sorted(stems)
    for boxes in found.values():
        np.testing.assert_allclose(boxes, expected, atol=1e-5)
