"""`tag`, `super`, `writing`, `captcha`, `compare`, `swag` and `regressor` each learn a generated problem."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.training.projects import (
    BACKBONE,
    BEST,
    FINAL,
    SIDE,
    convolution,
    linear,
    numbers,
    section,
    write_cfg,
    write_data,
    write_squares,
)

FILES = "net.data", "net.cfg"
SHORT = {"adam": 1, "learning_rate": 0.01, "decay": 0, "policy": "poly", "power": 1, "max_batches": 300}


def vector(count, loss="cost", **keys):
    return BACKBONE + section("connected", output=count, activation="linear") + section(loss, **keys)


def write_set(make, training=48, validation=12, **data):
    """`make(random, path)` writes one image's files. Returns what it gave for each validation image."""
    random = np.random.default_rng(0)
    for folder, count in ("train", training), ("valid", validation):
        Path(folder, "imgs").mkdir(parents=True), Path(folder, "labels").mkdir()
        made = [make(random, Path(folder, "imgs", f"{number:03}.png")) for number in range(count)]
    Path("net.data").write_text(
        "".join(f"{k} = {v}\n" for k, v in {"train": "train", "valid": "valid", **data}.items())
    )
    return made


def save(path, image, label=None):
    cv2.imwrite(str(path), image)
    if label is not None:
        (path.parents[1] / "labels" / f"{path.stem}.txt").write_text(label)


def figure(name, text):
    (found,) = numbers(rf"{name} = ([-+\d.]+)", text.splitlines()[-1])
    return found


def test_a_regressor_learns_positions_in_wide_images_by_default(darknet):
    def make(random, path):
        image, (x, y) = np.zeros((48, 64, 3), np.uint8), random.uniform(0.15, 0.85, 2)
        cv2.circle(image, (round(64 * x), round(48 * y)), 8, (255, 255, 255), -1)
        path.with_suffix(".txt").write_text(f"{x} {y}")
        save(path, image)

    write_set(make, 96)
    write_cfg(vector(2), **SHORT)
    assert "warning: the cfg" not in darknet("regressor", "train", *FILES, "-srand", 1).err
    out = darknet("regressor", "valid", *FILES, FINAL).out
    assert figure("RMSE", out) < 0.3 * min(numbers(r"deviation = (\S+)", out))

    Path("valid/imgs/003.txt").write_text("1 2 3")
    outcome = darknet("regressor", "valid", *FILES, FINAL, status=1)
    assert "11 images: " in outcome.out
    assert "003.txt: the file has 3 numbers, but the network has 2" in outcome.err


def test_a_regressor_s_map_of_outputs_is_in_the_order_that_test_prints(darknet):
    targets = np.arange(8) / 8
    for path, *_ in write_squares(2):
        path.with_suffix(".txt").write_text(" ".join(map(str, targets)))
    write_cfg(BACKBONE + convolution(16) + linear(2) + section("cost"), **SHORT)
    darknet("regressor", "train", *FILES, "-srand", 1)
    out = darknet("regressor", "test", *FILES, FINAL, path).out
    assert list(map(float, out.splitlines()[0].split()[1:])) == pytest.approx(targets, abs=0.06)


def test_tag(darknet):
    def make(random, path):
        image, tags = np.zeros((SIDE, SIDE, 3), np.uint8), np.flatnonzero(random.random(3) < 0.5)
        for tag, (x, y) in zip(tags, random.integers(0, 20, (3, 2)), strict=False):
            image[y : y + 12, x : x + 12, tag] = 255
        save(path, image, " ".join(map(str, tags)) if len(tags) else None)
        return path, set(tags)

    Path("net.names").write_text("blue\ngreen\nred\n")
    tagged = write_set(make, names="net.names", tag=1)
    write_cfg(BACKBONE + section("avgpool") + linear(3) + section("logistic"), **SHORT)
    assert "missing label file" in darknet("classifier", "train", *FILES, "-topk", "-srand", 1).err
    darknet("classifier", "check", *FILES)
    out = darknet("tag", "valid", *FILES, BEST).out
    assert numbers(r"mAP over 3 tags = ([\d.]+)", out) == [1]
    assert ("without a label file" in out) == any(not tags for _, tags in tagged)
    for path, tags in tagged:
        out = darknet("tag", "test", *FILES, FINAL, path).out
        shares = [numbers(rf"([\d.]+)%: {name}", out)[0] for name in ("blue", "green", "red")]
        assert {tag for tag in range(3) if shares[tag] > 50} == tags

    Path("train/labels/000.txt").write_text("3")
    assert "000.txt:1: 3 is not one of the network's class ids" in darknet("tag", "train", *FILES, status=1).err


def test_super(darknet):
    def make(random, path):
        image = np.full((61, 90, 3), 128, np.uint8)
        for x, y, radius, *colour in random.integers((0, 0, 4, 0, 0, 0), (90, 61, 16, 256, 256, 256), (20, 6)).tolist():
            cv2.circle(image, (x, y), radius, colour, -1, cv2.LINE_AA)
        save(path, image)

    write_set(make, 16, 2)
    plain = section("convolutional", filters=16, size=3, pad=1, activation="leaky")
    residual = plain * 2 + linear(12) + section("reorg", stride=2, reverse=1) + "[shortcut]\nfrom=1\nalpha=0.1\n"
    layers = section("empty") + section("upsample") + section("route", layers=0) + residual + section("cost")
    write_cfg(layers, **SHORT | {"width": 16, "height": 16, "max_batches": 1200})
    darknet("super", "train", ".", "net.cfg", "-srand", 1)
    assert figure("gain", darknet("super", "valid", ".", "net.cfg", FINAL).out) > 0.5
    assert "training images" not in darknet("super", "valid", "valid", "net.cfg", FINAL).err
    darknet("super", "test", "net.cfg", FINAL, "valid")
    assert [cv2.imread(name).shape for name in ("out.png", "out-2.png")] == [(122, 180, 3)] * 2
    assert "would overwrite" in darknet("super", "test", "net.cfg", FINAL, "out.png", status=1).err


@pytest.mark.parametrize(("task", "zoom"), [("writing", 1), ("super", 3)])
def test_tiles_leave_no_seams(darknet, task, zoom):
    """The network is a 3 × 3 mean, on an image of several tiles."""
    layers = section("local_avgpool", size=3, stride=1) + section("upsample", stride=zoom)
    write_cfg(layers, width=15, height=16)
    image = np.random.default_rng(0).integers(0, 256, (300, 601, 3), np.uint8)
    cv2.imwrite("page.png", image)
    Path("net.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes())
    darknet(task, "test", "net.cfg", "net.weights", "page.png")
    expected = cv2.blur(image, (3, 3), borderType=cv2.BORDER_REFLECT).repeat(zoom, 0).repeat(zoom, 1)
    assert np.array_equal(cv2.imread("out.png"), expected)


def test_writing(darknet):
    def make(random, path):
        page = np.full((48, 80), 255, np.uint8)
        cv2.putText(page, str(random.integers(1000)), (4, 36), cv2.FONT_HERSHEY_SIMPLEX, 1, 0, 2)
        save(path, (page[..., None] * 0.4 + random.uniform(20, 120, (48, 80, 3))).astype(np.uint8))
        save(path.with_stem(f"{path.stem}-label"), page)

    write_set(make, 8, 2)
    write_cfg(convolution(8, 1) + linear(1) + section("logistic"), **SHORT | {"learning_rate": 0.03})
    assert "Checked 8 training" in darknet("writing", "train", *FILES, "-srand", 1).err
    out = darknet("writing", "valid", *FILES, FINAL).out
    assert out.startswith("2 images: ")
    assert figure("gain", out) > 12
    darknet("writing", "test", "net.cfg", FINAL, "valid/imgs/000.png", "-out_dir", "clean")
    assert ((cv2.imread("clean/000.png") > 127) == (cv2.imread("valid/imgs/000-label.png") > 127)).mean() > 0.99

    cv2.imwrite("train/imgs/001-label.png", np.zeros((80, 48), np.uint8))
    assert "48×80, out of proportion" in darknet("writing", "train", *FILES, status=1).err


def test_captcha(darknet):
    def make(random, path):
        text, image = "".join(random.choice(list("7AX"), random.integers(1, 3))), np.zeros((24, 48, 3), np.uint8)
        for position, letter in enumerate(text):
            corner = 24 * position + int(random.integers(4)), 20
            cv2.putText(image, letter, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
        save(path := path.with_stem(f"{text.lower()}_{path.stem}"), image)
        return path, text

    (path, text), *_ = write_set(make, alphabet="7AX")
    write_cfg(vector(8, "softmax", groups=2), **SHORT | {"max_batches": 200})
    darknet("captcha", "train", *FILES, "-srand", 1)
    assert figure("text accuracy", darknet("captcha", "valid", *FILES, FINAL).out) == 1
    assert darknet("captcha", "test", *FILES, FINAL, path).out.startswith(f"{path}\t{text}\t0.9")

    write_cfg(vector(8, "softmax"))
    assert "8 outputs and groups=1" in darknet("captcha", "train", *FILES, status=1).err


def test_compare(darknet):
    def make(random, path):
        image, radius = np.zeros((SIDE, SIDE, 3), np.uint8), int(random.choice([3, 6, 9, 12]))
        cv2.circle(image, random.integers(12, 20, 2).tolist(), radius, (255, 255, 255), -1)
        save(path, image, f"0 {radius}\n1 {-radius}\n")
        return str(path), radius

    radii = dict(write_set(make))
    write_cfg(vector(4, "softmax", groups=2), **SHORT, channels=6)
    darknet("compare", "train", *FILES, "-srand", 1)
    assert figure("accuracy", darknet("compare", "valid", *FILES, FINAL).out) == 1
    for class_id in 0, 1:
        paths = darknet("compare", "sort", *FILES, FINAL, "-class", class_id).out.split()
        assert [radii[path] for path in paths] == sorted(radii.values(), reverse=class_id == 0)


def test_swag(darknet):
    write_squares(64)
    squares = write_squares(8, "others")
    write_data()
    write_cfg(vector(4 + 2), **SHORT | {"max_batches": 600})
    darknet("swag", "train", *FILES, "-srand", 1)
    out = darknet("swag", "test", *FILES, FINAL, "others", "-out_dir", "found").out
    assert [line.partition(":")[0] for line in out.splitlines()[1::2]] == ["red", "green"] * 4
    found = np.transpose([numbers(rf"{key}: +(\d+)", out) for key in ("left_x", "top_y", "width", "height")])
    assert np.abs(found - [(x, y, side, side) for *_, x, y, side in squares]).mean() < 1.5
    assert len(list(Path("found").glob("*.jpg"))) == 8
