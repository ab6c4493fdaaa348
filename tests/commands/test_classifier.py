import re
from pathlib import Path

import numpy as np
import pytest

from tests.commands import squares
from tests.commands.squares import save, write_lines


def plain(red, green, blue, size=(40, 32)):
    return np.full((size[1], size[0], 3), (blue, green, red), np.uint8)


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


def test_predict_looks_at_the_centre(darknet):
    image = plain(0, 0, 255, size=(96, 32))
    image[:, 32:64] = plain(255, 102, 0, size=(32, 32))
    lines = darknet("classifier", "predict", *squares.classifier(top=2), save("a.png", image)).out.splitlines()
    assert lines[0] == "32 32"
    assert lines[1].startswith("a.png: Predicted in ")
    names, scores = zip(*(line.split(": ") for line in lines[2:]), strict=True)
    assert names == ("red", "green")
    assert np.array(scores, float) == pytest.approx(softmax([4, 1.6, 0])[:2], abs=2e-6)


def test_predict_reads_standard_input_past_a_bad_image(darknet):
    save("a.png", plain(0, 0, 255))
    outcome = darknet(
        "classifier", "predict", *squares.classifier("红绿蓝"), "-t", "9", stdin="gone.png\na.png\n", status=1
    )
    assert re.findall(r"(?m)^(.): 0\.", outcome.out) == ["蓝", "红", "绿"]
    assert "1 file could not be used: gone.png" in outcome.err


def test_names_may_go_on_past_classes_but_classes_must_fit(darknet):
    image = save("a.png", plain(255, 0, 0))
    darknet("classifier", "predict", *squares.classifier("abcde", classes=3), image)
    outcome = darknet("classifier", "predict", *squares.classifier("abcde"), image, status=1)
    assert "net.data:1: classes=5, but the network has 3 outputs" in outcome.err


def test_a_detector_is_not_taken_for_a_classifier(darknet):
    assert "is a detector" in darknet("classifier", "predict", *squares.detector(), "a.png", status=1).err


def test_classify(darknet):
    data, *network = squares.classifier()
    image = save("a.png", plain(0, 255, 0))
    assert "classifier predict DATA" in darknet("classify", *network, image, status=1).err
    write_lines("cfg/imagenet1k.data", Path(data).read_text().splitlines())
    assert [line.split(":")[0] for line in darknet("classify", *network, image).out.splitlines()[2:]] == [
        "green",
        "red",
        "blue",
    ]


@pytest.mark.parametrize("verb", ["valid", "valid10", "validcrop", "validfull", "validmulti"])
def test_accuracy(darknet, verb):
    images = {"red_1": (255, 0, 0), "blue/2": (0, 0, 255), "green_3": (255, 99, 0), "blue_4": (255, 99, 0)}
    sizes = [(40, 32), (32, 48), (40, 32), (32, 32)]
    write_lines(
        "list.txt", [save(f"{n}.png", plain(*rgb, s)) for (n, rgb), s in zip(images.items(), sizes, strict=True)]
    )
    last = darknet("classifier", verb, *squares.classifier(top=2)).out.splitlines()[-1]
    assert last.startswith("3: top 1: 0.500000, top 2: 0.750000")


@pytest.mark.parametrize(("verb", "right"), [("valid", 1), ("validcrop", 0), ("validfull", 0), ("validmulti", 0)])
def test_only_valid_crops_the_sides_away(darknet, verb, right):
    image = plain(0, 0, 255, size=(96, 32))
    image[:, 32:64] = plain(255, 0, 0, size=(32, 32))
    write_lines("list.txt", [save("red.png", image)])
    assert f"top 1: {right:f}" in darknet("classifier", verb, *squares.classifier()).out


def test_ten_crops_are_darknets(darknet):
    from darknet_cli.inference.classifier import ClassificationPredictor
    from darknet_cli.inference.pipeline import predict
    from darknet_cli.inference.views import ten_crops
    from darknet_cli.network.network import Network

    _, cfg, weights = squares.classifier()
    decoded = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    crops = [
        np.pad(image, ((32, 0), (32, 0), (0, 0)), "edge")[y : y + 32, x : x + 32]
        for image in (decoded, decoded[:, ::-1])
        for x, y in [(0, 0), (64, 0), (32, 32), (0, 64), (64, 64)]
    ]
    expected = np.mean([softmax(4 * crop.mean(axis=(0, 1)) / 255) for crop in crops], axis=0)
    assert predict(ClassificationPredictor(Network.load(cfg, weights), ten_crops), [decoded])[0] == pytest.approx(
        expected, abs=1e-5
    )


def test_valid_goes_on_past_a_path_without_a_class(darknet):
    write_lines("list.txt", [save("tired.png", plain(255, 0, 0)), save("red.png", plain(255, 0, 0))])
    outcome = darknet("classifier", "valid", *squares.classifier(), status=1)
    assert outcome.out == "0: top 1: 1.000000, top 1: 1.000000\n"
    assert "tired.png: no label" in outcome.err


def test_label_keeps_lines_beside_the_list(darknet):
    write_lines("list.txt", [save("1.png", plain(0, 255, 0)), "gone.png", save("3.png", plain(0, 0, 255)), "lost.png"])
    assert darknet("classifier", "label", *squares.classifier(), status=1).out == "green\n\nblue\n\n"


def test_raw_outputs_in_memory_order(darknet):
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    write_lines("list.txt", [save("a.png", image), "a.png"])
    lines = darknet("classifier", "test", *squares.classifier(), "-layer", "0").out.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["a.png", "a.png"]
    expected = 4 / 255 * image[..., ::-1].transpose(2, 0, 1).ravel()
    assert np.array(lines[1].split("\t")[1:], float) == pytest.approx(expected, abs=1e-4)


class TestTree:
    """Warm and blue are the roots, and red and green are kinds of warm."""

    @pytest.fixture(autouse=True)
    def tree(self, darknet):
        write_lines("net.tree", ["warm -1", "blue -1", "red 0", "green 0"])
        write_lines("list.txt", [save("red.png", plain(255, 0, 0))])

    def files(self, **data):
        weights = 4 * np.array([[1, 1, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0]])
        return squares.classifier(["warm", "blue", "red", "green"], "tree=net.tree", weights, **data)

    def test_predict_multiplies_along_the_path(self, darknet):
        assert darknet("classifier", "predict", *self.files(top=2), "red.png").out.splitlines()[2:] == [
            "0, warm: 0.982014, parent: Root ",
            "2, red: 0.964351, parent: warm ",
        ]

    def test_valid_answers_with_leaves(self, darknet):
        assert "top 1: 1.0" in darknet("classifier", "valid", *self.files()).out
        write_lines("leaves.txt", ["warm", "blue"])
        assert "top 1: 0.0" in darknet("classifier", "valid", *self.files(leaves="leaves.txt")).out
