import colorsys
import pickle
from dataclasses import replace
from random import Random

import cv2
import numpy as np
import pytest

from darknet_cli.data import pixels
from darknet_cli.data.cache import LruCache
from darknet_cli.data.classes import ClassifiedImages
from darknet_cli.data.classification import MASKED, ClassifierSampler
from darknet_cli.data.dense import CropSampler, InstanceSampler, SegmenterSampler
from darknet_cli.data.detection import NO_BOX, DetectionSampler
from darknet_cli.data.loader import BatchRequest, Loader
from darknet_cli.data.settings import Augmentation
from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import read_image, write_image
from darknet_cli.formats.labels import write_boxes

PLAIN = Augmentation(64, 48)
WILD = replace(PLAIN, flip=True, jitter=0.3, resize=1.5, hue=0.1, saturation=1.5, exposure=1.5)
SMALL = Augmentation(16, 16)


def sample(sampler, count, settings=PLAIN, first=0, frames=1, threads=2):
    with Loader(sampler, [BatchRequest(first, count, settings.width, settings.height, frames)], threads) as loader:
        return next(loader)


def noise(height=48, width=64, channels=3):
    return np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)


def save(folder, name, image, boxes=None):
    write_image(folder / f"{name}.png", image)
    if boxes is not None:
        write_boxes(folder / f"{name}.txt", boxes)
    return str(folder / f"{name}.png")


def listed(boxes):
    return boxes[0][boxes[0, :, 3] > 0]


@pytest.fixture
def squares(tmp_path):
    """Black images, each with one rectangle that is bright in the channel of its class."""
    images = []
    for label, (left, top) in enumerate([(10, 10), (70, 20), (40, 50)]):
        image = np.zeros((90, 120, 3), np.uint8)
        image[top : top + 30, left : left + 36, label] = 255
        images.append(save(tmp_path, label, image, [label, (left + 18) / 120, (top + 15) / 90, 0.3, 1 / 3]))
    return images


@pytest.fixture
def shades(tmp_path):
    """ImageArray i is one shade of grey, 10 · i, and has class i."""
    boxes = [[0.5, 0.5, 0.4, 0.4], [0.3, 0.3, 0.2, 0.2]]
    flat = np.ones((48, 64, 3), np.uint8)
    return [save(tmp_path, index, flat * 10 * index, [[index, *box] for box in boxes]) for index in range(20)]


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_without_augmentation_pixels_and_boxes_come_through_exactly(tmp_path, channels):
    image, labels = noise(channels=channels), [[0, 0.25, 0.4, 0.3, 0.2], [1, 0.71, 0.55, 0.13, 0.77]]
    sampler = DetectionSampler([save(tmp_path, "a", image, labels)], 2, replace(PLAIN, channels=channels), 0)
    batch = sample(sampler, 2)
    assert (batch["pixels"] == image).all()
    np.testing.assert_array_equal(sorted(listed(batch["boxes"][1])[:, :5].tolist()), np.float32(labels))


def test_without_augmentation_another_size_is_a_plain_resize(tmp_path):
    image = noise(30, 100)
    batch = sample(DetectionSampler([save(tmp_path, "a", image)], 1, PLAIN, 0), 1)
    # Before version 5, OpenCV rounds a warp's positions to a 32nd of a pixel.
    np.testing.assert_allclose(batch["pixels"][0], cv2.resize(image, (64, 48)), atol=7)


@pytest.mark.parametrize(
    "options",
    [{}, {"letter_box": True}, {"resize": 0.5}, {"mosaic": True}, {"mosaic": True, "letter_box": True}, {"mixup": 1}],
    ids=str,
)
def test_boxes_follow_the_pixels(squares, options):
    settings = replace(PLAIN, **{"flip": True, "jitter": 0.3, "resize": 1.5, "mosaic_bound": True, **options})
    batch = sample(DetectionSampler(squares, 3, settings, 1), 60)
    assert (batch["boxes"][..., 3] > 0).sum() > 30
    for image, boxes in zip(batch["pixels"], batch["boxes"], strict=True):
        claimed = np.zeros(image.shape, bool)
        for label, x, y, w, h, _ in listed(boxes):
            left, top, right, bottom = (
                round(v) for v in np.multiply((x - w / 2, y - h / 2, x + w / 2, y + h / 2), (64, 48) * 2)
            )
            assert (image[top + 1 : bottom - 1, left + 1 : right - 1, int(label)] > 120).all()
            claimed[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1, int(label)] = True
        # Only slivers of a pixel may go without a box.
        assert not cv2.erode(((image > 120) & ~claimed).astype(np.uint8), np.ones((3, 3))).any()


def test_letterbox_keeps_shapes_and_pads_with_the_mean(tmp_path):
    decoded = np.zeros((40, 160, 3), np.uint8)
    decoded[:, :80] = 200, 100, 50
    image = save(tmp_path, "wide", decoded, [0, 0.5, 0.5, 0.25, 1])
    batch = sample(DetectionSampler([image], 1, replace(PLAIN, letter_box=True), 0), 1)
    np.testing.assert_allclose(listed(batch["boxes"][0])[0, 3:5] * (64, 48), (16, 16), atol=1e-4)
    assert (batch["pixels"][0, :15] == (100, 50, 25)).all()


def test_half_the_samples_are_mosaics_of_full_size_images(shades):
    batch = sample(DetectionSampler(shades, 20, replace(PLAIN, mosaic=True), 0), 200)
    joined = [len(np.unique(image)) for image in batch["pixels"]]
    assert max(joined) == 4
    assert 80 < joined.count(1) < 120
    assert batch["boxes"][..., 3].max() == pytest.approx(0.4)


def test_mosaic_boxes_pass_the_cut_only_without_mosaic_bound(shades):
    def passing(bound):
        settings = replace(PLAIN, mosaic=True, jitter=0.3, resize=0.5, mosaic_bound=bound)
        batch, count = sample(DetectionSampler(shades, 20, settings, 0), 100), 0
        for image, boxes in zip(batch["pixels"], batch["boxes"], strict=True):
            for label, x, y, w, h, _ in listed(boxes):
                rows = slice(round((y - h / 2) * 48), round((y + h / 2) * 48))
                count += (image[rows, round((x - w / 2) * 64) : round((x + w / 2) * 64)] != 10 * label).any()
        return count

    assert passing(True) == 0 < passing(False)


def test_samples_depend_on_seed_and_number_alone(squares):
    settings = replace(WILD, mosaic=True, blur=5, gaussian_noise=9)
    whole = sample(DetectionSampler(squares, 3, settings, 7), 24, threads=1)
    requests = [BatchRequest(first, 6, 64, 48) for first in (18, 12, 6, 0)]
    parts = list(Loader(DetectionSampler(squares, 3, settings, 7), requests, threads=4))[::-1]
    for name, array in whole.items():
        np.testing.assert_array_equal(np.concatenate([part[name] for part in parts]), array)
    assert (sample(DetectionSampler(squares, 3, settings, 8), 24)["pixels"] != whole["pixels"]).any()


def test_each_epoch_shows_every_image_in_a_new_order(shades):
    first, second = sample(DetectionSampler(shades, 20, PLAIN, 0), 40)["boxes"][:, 0, 0, 0].reshape(2, 20).tolist()
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second


def test_a_crowded_image_keeps_every_box_that_shows(tmp_path):
    image = save(
        tmp_path, "a", noise(), [[index, 0.5, 0.5, 0.2, 0.2] for index in range(10)] + [[10, 0.5, 0.5, 0.01, 0.2]]
    )
    boxes = sample(DetectionSampler([image], 11, replace(PLAIN, max_boxes=3), 0), 40)["boxes"]
    assert all(sorted(rows[rows[:, 3] > 0, 0]) == list(range(10)) for rows in boxes[:, 0])


@pytest.mark.parametrize("seed", range(4))
def test_colours_change_as_in_hsv_and_hue_wraps(seed):
    colours = np.uint8([[[200, 60, 70], [200, 70, 60], [50, 120, 90]]])
    changed = pixels.jitter_hsv(colours, replace(PLAIN, hue=0.3, saturation=1.3, exposure=1.2), Random(seed))
    before, after = (np.array([colorsys.rgb_to_hsv(*rgb) for rgb in each[0] / 255]) for each in (colours, changed))
    turn, factors = (after[:, 0] - before[:, 0] + 0.5) % 1 - 0.5, after[:, 1:] / before[:, 1:]
    np.testing.assert_allclose(turn, Random(seed).uniform(-0.3, 0.3), atol=0.01)
    np.testing.assert_allclose(factors, factors[[0, 0, 0]], atol=0.03)
    assert (abs(np.log(factors)) < np.log((1.32, 1.22))).all()


def test_noise_is_signed_and_comes_half_the_time(shades):
    batch = sample(DetectionSampler(shades[12:13], 20, replace(PLAIN, gaussian_noise=10), 0), 60)["pixels"]
    noisy = batch[batch.std(axis=(1, 2, 3)) > 0]
    assert 18 < len(noisy) < 42
    assert (noisy.mean(), noisy.std()) == pytest.approx((120, 10), abs=0.2)


def test_blur_1_spares_the_objects(tmp_path):
    image = save(tmp_path, "a", noise(), [0, 0.5, 0.5, 0.5, 0.5])
    batch = sample(DetectionSampler([image], 1, replace(PLAIN, blur=1), 0), 12)["pixels"]
    assert (batch[:, 12:36, 16:48] == noise()[12:36, 16:48]).all()
    assert 0 < (batch[:, :12].std(axis=(1, 2, 3)) < 20).sum() < 12


def test_sequences_are_time_major_and_share_their_augmentation(shades):
    settings = replace(PLAIN, jitter=0.2, flip=True, track=True, sequences=3, augment_speed=2)
    boxes = sample(DetectionSampler(shades, 20, settings, 0), 48, frames=4)["boxes"].reshape(4, 4, 3, -1, 6)
    steps = np.diff(boxes[..., 0, 0], axis=1) % 20
    assert (steps == steps[:, :1]).all()
    assert set(steps.ravel()) == {1, 2}
    places = boxes[..., 1:5].sum(axis=3)
    assert (places == places[:, :1]).all()
    assert len(np.unique(places[:, 0, :, 0])) == 12


@pytest.mark.parametrize("apart", [False, True])
def test_contrastive_pairs_show_the_same_objects(shades, apart):
    settings = replace(PLAIN, jitter=0.1, contrastive=True, contrastive_jit_flip=apart)
    pairs = np.sort(sample(DetectionSampler(shades, 20, settings, 0), 20)["boxes"][:, 0, :2], axis=1).reshape(
        10, 2, 2, 6
    )
    assert (pairs[:, 0, :, 5] == pairs[:, 1, :, 5]).all()
    assert len(np.unique(pairs[..., 5])) == 20
    assert (pairs[:, 0, :, 1] != pairs[:, 1, :, 1]).any() == apart


def test_classification_only_labels_reach_only_heads_that_use_them(tmp_path):
    image = save(tmp_path, "a", noise(), [2, 0, 0, 0, 0])
    batch = sample(DetectionSampler([image], 1, replace(WILD, mosaic=True, boxless_classes=3), 0), 8)
    assert (batch["boxes"][:, 0, :2, :5] == [[2, NO_BOX, NO_BOX, NO_BOX, NO_BOX], [0] * 5]).all()
    assert not sample(DetectionSampler([image], 3, WILD, 0), 8)["boxes"].any()


def test_large_photographs_are_decoded_no_smaller_than_needed(tmp_path):
    write_image(tmp_path / "large.jpg", np.zeros((600, 800, 3), np.uint8))
    shapes = [read_image(tmp_path / "large.jpg", 3, size).shape[:2] for size in [None, (401, 100), (150, 200), (9, 9)]]
    assert shapes == [(600, 800), (600, 800), (150, 200), (75, 100)]


def classifier(images, settings, labels=None, parents=None):
    arrays = ClassifiedImages.of(["x"] * (labels or len(images)), images, range(len(images)))
    return ClassifierSampler(arrays, settings, 0, parents)


def test_a_classifier_s_crop_is_exact_or_mirrored(tmp_path):
    image = noise(16, 16)
    batch = sample(classifier([save(tmp_path, "a", image)], replace(SMALL, flip=True)), 20, SMALL)["pixels"]
    assert {each.tobytes() for each in batch} == {image.tobytes(), image[:, ::-1].tobytes()}


def test_a_classifier_s_crop_is_scaled_and_turned_within_its_limits(tmp_path):
    ramps = np.dstack([*np.meshgrid(np.arange(200), np.arange(100)), np.zeros((100, 200))]).astype(np.uint8)
    settings = replace(SMALL, min_crop=25, max_crop=50, angle=20)
    batch = sample(classifier([save(tmp_path, "a", ramps)], settings), 100, SMALL)["pixels"].astype(float)
    batch = batch[(batch[:, 7:9, :, :2] > 0).all(axis=(1, 2, 3))]
    across, down = (batch[:, 8, 14, :2] - batch[:, 8, 2, :2]).T / 12
    assert (np.hypot(across, down).min(), np.hypot(across, down).max()) == pytest.approx((2, 4), abs=0.25)
    assert 15 < np.degrees(abs(np.arctan2(down, across))).max() < 22


@pytest.mark.parametrize("mix", [{"mixup": 1}, {"cutmix": True}, {"mosaic": True}, {"mixup": 4}], ids=str)
def test_mixed_targets_are_weighted_by_area(shades, mix):
    settings = replace(SMALL, min_crop=32, max_crop=32, **mix)
    batch = sample(classifier(shades, settings), 100, SMALL)
    targets = batch["targets"][:, 0, 0]
    np.testing.assert_allclose(batch["pixels"].mean(axis=(1, 2, 3)), targets @ np.arange(0, 200, 10), atol=0.01)
    assert 30 < (targets.max(axis=1) < 0.999).sum() < 65


def test_label_smoothing(shades):
    batch = sample(classifier(shades[:1], replace(SMALL, label_smooth_eps=0.1), labels=3), 1, SMALL)
    np.testing.assert_allclose(batch["targets"].ravel(), (0.9, 0.05, 0.05))


def test_a_hierarchy_sets_ancestors_and_masks_other_groups(shades):
    images = ClassifiedImages.of("abcdef", shades[:1], [3])
    batch = sample(ClassifierSampler(images, SMALL, 0, parents=[-1, -1, 0, 0, 1, 1]), 1, SMALL)
    assert batch["targets"].ravel().tolist() == [1, 0, 0, 1, MASKED, MASKED]


def test_targets_belong_to_their_images(shades):
    batch = sample(CropSampler(shades[:3], np.float32([[0, -1.5], [10, -1.5], [20, -1.5]]), SMALL, 0), 6, SMALL)
    assert batch["targets"].tolist() == [[shade, -1.5] for shade in batch["pixels"][:, 8, 8, 0]]


def test_masks_follow_the_crop(tmp_path):
    (tmp_path / "images").mkdir(), (tmp_path / "mask").mkdir()
    image = np.zeros((32, 48, 3), np.uint8)
    image[:16, 8:24, 1] = image[24:, :, 0] = 255
    images = [save(tmp_path / "images", "a", image, boxes=[0, 0.5, 0.5, 0.1, 0.1])]
    (tmp_path / "mask/a.txt").write_text("1 8" + ",16,32" * 15 + f",16\n0 {24 * 48}\n")
    settings = Augmentation(32, 32, flip=True, min_crop=32, max_crop=48, angle=15)
    batch = sample(SegmenterSampler(images, (32, 32, 2), settings, 0), 8, settings)
    np.testing.assert_allclose(batch["targets"], batch["pixels"][..., :2] / 255, atol=0.01)
    batch = sample(InstanceSampler(images, (16, 16, 2), settings, 0), 8, settings)
    for pixel, classes, masks in zip(batch["pixels"], batch["classes"][:, 0, 0], batch["masks"], strict=True):
        shown = classes[classes >= 0].astype(int)
        assert len(shown)
        assert (masks[..., : len(shown)] == (cv2.resize(pixel, (16, 16))[..., shown] > 127)).mean() > 0.97
    (tmp_path / "mask/a.txt").write_text("0 1000,1000\n")
    with pytest.raises(DarknetError, match=r"a\.txt:1: the run lengths do not fit"):
        sample(SegmenterSampler(images, (32, 32, 2), settings, 0), 1, settings)


def test_the_cache_keeps_the_latest_within_its_limit():
    loads = []
    cache = LruCache(lambda index: loads.append(index) or index, lambda _: 10_000, limit=25_000)
    assert [cache[index] for index in (1, 2, 1, 3, 1, 2)] == [1, 2, 1, 3, 1, 2]
    assert loads == [1, 2, 3, 2]


def test_prefetch_is_ordered_and_bounded_and_restores_opencv_s_pool():
    before, source = cv2.getNumThreads(), iter(range(1000))
    results = prefetch(lambda item: (item, cv2.getNumThreads()), source, threads=3, ahead=4)
    assert [next(results) for _ in range(10)] == [(item, 1) for item in range(10)]
    results.close()
    assert (next(source), cv2.getNumThreads()) == (14, before)


def test_a_bad_image_stops_the_loader_with_its_name(tmp_path):
    with pytest.raises(DarknetError, match=r"gone\.jpg: no such file") as caught:
        sample(DetectionSampler([str(tmp_path / "gone.jpg")], 1, PLAIN, 0), 4)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
