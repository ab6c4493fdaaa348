import numpy as np
import pytest
from numpy.testing import assert_allclose

from darknet_cli.errors import DarknetError
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.network.network import Network
from tests.heads.harness import architecture, detect, section
from tests.heads.test_suppression import assert_rows, naive

LAYERS = section("convolutional", filters=7, activation="linear")
YOLO = {"classes": 2, "anchors": [4, 3]}


def network(head):
    return Network.load(architecture(LAYERS + head, (1, 8, 10, 3)), seed=1, quiet=True)


def image(height, width):
    return np.random.default_rng(width).integers(256, size=(height, width, 3), dtype=np.uint8)


def test_a_batch_of_any_sizes_gives_what_single_images_do():
    net, images = network(section("yolo", **YOLO)), [image(30, 17), image(8, 10), image(5, 41)]
    single, batched = DetectProgram(net, letter_box=True), DetectProgram(net, 4, letter_box=True)
    batched.detect(images[:1] * 4, 0.01)
    for each, detections in zip(images, batched.detect(images, 0.2), strict=True):
        (alone,) = single.detect([each], 0.2)
        assert len(detections) > 0
        assert np.array_equal(detections.predictions, alone.predictions)
        assert_allclose(detections.boxes, alone.boxes, atol=1e-5)
    assert batched.detect([], 0.2) == []


def test_a_letterbox_is_undone_with_equal_borders():
    head, pixels = section("yolo", **YOLO), image(5, 10)
    padded = np.pad(pixels / 255, [(1, 2), (0, 0), (0, 0)], constant_values=0.5)
    (detections,), (inner,) = (
        DetectProgram(network(head), letter_box=True).detect([pixels], 0.2, 0),
        detect(LAYERS + head, padded[None], 0.2),
    )
    expected = (inner.boxes - (0, 1.5 / 8, 0, 0)) * (1, 8 / 5, 1, 8 / 5)
    assert_allclose(
        detections.boxes[np.lexsort((detections.predictions, detections.classes))],
        expected[np.lexsort((inner.predictions, inner.classes))],
        atol=1e-5,
    )


@pytest.mark.parametrize("letter_box", [False, True])
@pytest.mark.parametrize("in_pixels", [False, True])
def test_nms_measures_distance_on_the_image(letter_box, in_pixels):
    program = DetectProgram(network(section("yolo", nms_kind="greedynms", **YOLO)), letter_box=letter_box)
    (detections,), (kept,) = (program.detect([image(20, 60)], 0.1, nms, in_pixels=in_pixels) for nms in (0, 0.3))
    assert_rows(kept, detections, naive(detections, 0.3, 0.6, 3 if in_pixels else 1))


@pytest.mark.parametrize(
    "head",
    [
        section("yolo", scale_x_y=1.2, **YOLO),
        section("yolo", new_coords=1, **YOLO),
        section("region", softmax=1, **YOLO),
    ],
    ids=["yolo", "new_coords", "region"],
)
def test_averaging_with_the_mirror_image_makes_a_detector_symmetrical(head):
    pixels = image(8, 10)
    detections, flipped = DetectProgram(network(head), 3, mirror=True).detect([pixels, pixels[:, ::-1]], 0.01, 0)
    assert len(detections) > 0
    assert_allclose(detections.scores, flipped.scores, atol=1e-6)
    assert_allclose(detections.boxes, flipped.boxes * (-1, 1, 1, 1) + (1, 0, 0, 0), atol=1e-5)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("[softmax]\n", "no detector"),
        (section("yolo", **YOLO) + section("convolutional", filters=6) + section("yolo", classes=1), "all heads need"),
    ],
    ids=["classifier", "unequal classes"],
)
def test_networks_without_one_set_of_classes_are_refused(head, message):
    with pytest.raises(DarknetError, match=message):
        DetectProgram(network(head))
