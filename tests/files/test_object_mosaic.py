"""The modern recipe's samples: boxes lie on their objects, and objects stay whole."""

from dataclasses import replace

import numpy as np
import pytest

from darknet_cli.data.loader import BatchRequest, Loader
from darknet_cli.data.object_mosaic import ObjectMosaicSampler
from darknet_cli.data.settings import Augmentation
from tests.files.test_samplers import listed, save

SETTINGS = Augmentation(128, 96, flip=True, jitter=0.15, resize=1.5, aspect=1.2, object_mosaic=True)


def images(folder, width, height):
    """Each has one rectangle, left of the centre, that is bright in the channel of its class."""
    paths = []
    for label in range(3):
        image = np.zeros((192, 256, 3), np.uint8)
        image[20 : 20 + height, 16 : 16 + width, label] = 255
        box = [label, (16 + width / 2) / 256, (20 + height / 2) / 192, width / 256, height / 192]
        paths.append(save(folder, label, image, box))
    return paths


def samples(paths, settings=SETTINGS, size=(128, 96), eased=False, threads=2):
    sampler = ObjectMosaicSampler(paths, 3, settings, 7)
    with Loader(sampler, [BatchRequest(0, 80, *size, eased=eased)], threads) as loader:
        batch = next(loader)
    return [(pixels, listed(boxes)) for pixels, boxes in zip(batch["pixels"], batch["boxes"], strict=True)]


@pytest.mark.parametrize("size", [(128, 96), (64, 64)])
@pytest.mark.parametrize("letter_box", [False, True])
def test_boxes_lie_on_their_objects(tmp_path, size, letter_box):
    made = samples(images(tmp_path, 48, 40), replace(SETTINGS, letter_box=letter_box), size)
    assert np.mean([len(boxes) for _, boxes in made]) > 3
    for pixels, boxes in made:
        for label, x, y, w, h, _ in boxes:
            corners = np.array((x - w / 2, y - h / 2, x + w / 2, y + h / 2)) * np.tile(size, 2)
            left, top, right, bottom = corners.round().astype(int)
            assert pixels[top + 1 : bottom - 1, left + 1 : right - 1, int(label)].min() > 200


def test_a_window_keeps_the_scale_of_the_whole_input(tmp_path):
    made = samples(images(tmp_path, 24, 24), replace(SETTINGS, resize=1, aspect=1), (64, 64))
    assert np.median([box[3] * 64 for _, boxes in made for box in boxes]) == pytest.approx(12)


def test_large_objects_get_no_mosaic(tmp_path):
    assert {len(boxes) for _, boxes in samples(images(tmp_path, 160, 150))} == {1}


def test_mixup_keeps_the_boxes_of_both_samples(tmp_path):
    assert {len(boxes) for _, boxes in samples(images(tmp_path, 160, 150), replace(SETTINGS, mixup=1))} == {1, 2}


def test_easing_off_ends_mosaics_and_mirroring(tmp_path):
    made = samples(images(tmp_path, 48, 40), eased=True)
    assert all(len(boxes) == 1 and boxes[0, 1] < 0.5 for _, boxes in made)


def test_a_sample_does_not_depend_on_the_threads(tmp_path):
    paths = images(tmp_path, 48, 40)
    for one, other in zip(samples(paths, threads=1), samples(paths, threads=3), strict=True):
        assert all(map(np.array_equal, one, other))
