"""`3d` and `imtest`."""

import cv2
import numpy as np
import pytest


def scene(height, width):
    return cv2.resize(
        np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), np.uint8), (width, height)
    )


@pytest.mark.parametrize(("vertical", "horizontal"), [(3, 0), (-5, -12), (0, 4)])
def test_3d_finds_the_vertical_shift_despite_the_disparity(darknet, vertical, horizontal):
    whole = scene(240, 340)
    left, right = whole[20:220, 20:320], whole[20 - vertical : 220 - vertical, 32:332]
    cv2.imwrite("left.png", left), cv2.imwrite("right.png", right)
    assert darknet("3d", "left.png", "right.png", "both.png", horizontal).out == f"{vertical}\n"
    both = cv2.imread("both.png")
    assert np.array_equal(both[..., 2], left[..., 2])
    assert np.array_equal(both[20:-20, 20:-20, :2], whole[40:200, 52 + horizontal : 312 + horizontal, :2])


def test_3d_names_its_file_as_darknet_does_and_keeps_the_pair(darknet):
    cv2.imwrite("left.jpg", scene(40, 40)), cv2.imwrite("wide.jpg", scene(40, 80))
    darknet("3d", "left.jpg", "left.jpg")
    assert cv2.imread("out.jpg").shape == (40, 40, 3)
    assert "one of the pair" in darknet("3d", "left.jpg", "left.jpg", "left", status=1).err
    assert "80×40, but the left image is 40×40" in darknet("3d", "left.jpg", "wide.jpg", status=1).err


def test_each_row_of_imtest_shows_a_change(darknet):
    cv2.imwrite("scene.png", scene(48, 48))
    darknet("imtest", "scene.png", "sheet.png")
    plain, *rows = (row[20:].astype(int) for row in np.split(cv2.imread("sheet.png"), 15))
    assert min(np.abs(row - plain).max() for row in rows) > 10


def test_the_other_tasks_have_a_group_of_their_own(darknet):
    main, others = darknet("-h").out.split("Other tasks:")
    names = [line.split()[0] for line in others.splitlines() if line]
    assert names[3:] == ["tag", "super", "writing", "captcha", "compare", "swag", "3d", "imtest"]
    assert "\n  detector " in main
    assert "\n  tag " not in main
