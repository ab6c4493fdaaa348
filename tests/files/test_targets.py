"""The labels of `tag`, `compare`, `swag`, `captcha` and `segmenter`."""

import pytest

from darknet_cli.errors import DarknetError
from darknet_cli.formats.targets import box_of, runs_of, scores_of, tags_of, text_of


def mask_of(image, classes):
    return runs_of(image, 5000, classes)


@pytest.fixture
def labelled(tmp_path):
    def write(text):
        (tmp_path / "a.txt").write_text(text, encoding="utf-8")
        return tmp_path / "a.jpg"

    return write


@pytest.mark.parametrize("text", ["0 2", "2\r\n0\r\n", "0,2", "0, 2, 2 # twice", "2 .5 .5 .1 .1\n0 0.5 0.5 1 1"])
def test_tags(labelled, text):
    assert tags_of(labelled(text), 3).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "scores"), [("1 0.25\n1 0.5", [0, 0.5]), ("0 -2\n1 0,5", [-2, 0.5]), ("7", [7, 0]), ("", [0, 0])]
)
def test_scores(labelled, text, scores):
    assert scores_of(labelled(text), 2).tolist() == scores


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (tags_of, "cat", "not a row of numbers"),
        (tags_of, "-1", "not one of the network's class ids"),
        (tags_of, "0.5", "not one of the network's class ids"),
        (scores_of, "0 nan", "not finite"),
        (scores_of, "0 1 2", "a class id and its score"),
        (scores_of, "1,5", "1,5"),
        (box_of, "", "no box"),
        (box_of, "#N/A 0.5 0.5 0.1 0.1\n0 0.5 0.5 0.1 0.1", "not a class id"),
        (scores_of, "1 #DIV/0!", "not a row of numbers"),
        *((mask_of, f"0 120,{cell},98", "run length") for cell in ("", "#N/A", "1\xa0200")),
    ],
)
def test_mistakes_are_named(labelled, read, text, message):
    with pytest.raises(DarknetError, match=message):
        read(labelled(text), 2)


@pytest.mark.parametrize("text", ["1 120,30,98", "1,120, 30 ,98,,", "1 120 30 98 # a, 1 2"])
def test_masks(labelled, text):
    ((label, runs),) = mask_of(labelled(text), 2)
    assert (label, runs.tolist()) == (1, [120, 30, 98, 4752])


def test_the_largest_box_counts(labelled):
    assert box_of(labelled("0 .5 .5 .125 .5\n1 .25 .5 .5 .25\n"), 2).tolist() == [1, 0.25, 0.5, 0.5, 0.25]


@pytest.mark.parametrize(
    ("name", "alphabet", "text"),
    [("AB1.png", "1ab", "ab1"), ("a_jpg.rf.77.jpg", "a", "a"), ("1.5_2.jpg", "15.", "1.5"), ("a\u0308.png", "ä", "ä")],
)
def test_texts(name, alphabet, text):
    assert text_of(name, alphabet, 3) == text


@pytest.mark.parametrize(("name", "message"), [("aaaa.png", "4 characters"), ("a-a.png", "'-' in the name")])
def test_a_name_that_does_not_fit_is_refused(name, message):
    with pytest.raises(DarknetError, match=message):
        text_of(name, "a", 3)
