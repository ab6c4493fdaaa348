"""Properties of the readers and writers: what is written reads back, and nothing else ends in a traceback."""

import io
import os
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import open_atomically, prepare_folder, write_atomically
from darknet_cli.formats.datafile import DataFile, write_data_file
from darknet_cli.formats.images import encode_image, read_image, write_image
from darknet_cli.formats.labels import read_boxes, write_boxes
from darknet_cli.formats.lists import read_list, write_list
from darknet_cli.formats.names import read_names, write_names
from darknet_cli.formats.text import stream_bursts

TEXT = st.text("ab #;=.,'猫é-1", min_size=1, max_size=12).map(str.strip).filter(bool)
TOKENS = [*"01-.e,;#=[]:\"'\\~ \t\n\r\0\ufeff", "0.5 ", "nan", "1e999", "train", "names", "classes", "a.png", "x" * 300]
JUMBLE = st.binary(max_size=40) | st.lists(st.sampled_from(TOKENS), max_size=30).map(
    lambda parts: "".join(parts).encode()
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@given(st.lists(st.tuples(st.integers(0, 999), *[st.floats(0.25, 0.75)] * 2, *[st.floats(0, 0.5)] * 2), max_size=5))
def test_boxes_round_trip(folder, boxes):
    write_boxes(folder / "a.txt", boxes)
    np.testing.assert_allclose(read_boxes(folder / "a.txt"), np.reshape(boxes, (-1, 5)), atol=2e-6)


@given(st.dictionaries(st.sampled_from(["train", "valid", "names", "eval"]), TEXT))
def test_data_files_round_trip(folder, values):
    write_data_file(folder / "a.data", values)
    assert DataFile.read(folder / "a.data").values == values


@given(st.lists(TEXT, min_size=1, max_size=4))
def test_names_round_trip_or_are_refused(folder, names):
    try:
        write_names(folder / "a.names", names)
    except DarknetError:
        assert any("#" in name for name in names)
    else:
        assert read_names(folder / "a.names") == names


def test_a_hash_may_be_part_of_a_name(folder):
    (folder / "a.names").write_text("# languages\nC#\npen #2\n#\ncat # the pet\n")
    assert read_names(folder / "a.names") == ["C#", "pen #2", "#", "cat"]


@given(st.lists(TEXT, min_size=1, max_size=4))
def test_lists_round_trip(folder, names):
    images = [folder / f"{name}.jpg" for name in names]
    for image in images:
        image.touch()
    write_list(folder / "list.txt", images)
    assert read_list(folder / "list.txt") == list(map(str, images))


@given(arrays(np.uint8, st.tuples(st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 3, 4]))))
def test_images_round_trip(folder, image):
    write_image(folder / "a.png", image)
    np.testing.assert_array_equal(read_image(folder / "a.png", image.shape[2]), image)


@given(JUMBLE)
def test_any_text_is_read_or_refused(folder, content):
    for name in "any.data", "any.yaml":
        (folder / name).write_bytes(content)
        for use in DataFile.names, lambda data: data.images("train"), lambda data: data.integer("classes", 0):
            with suppress(DarknetError):
                assert use(DataFile.read(folder / name)) is not None
    with suppress(DarknetError):
        assert all(read_names(folder / "any.data"))
        assert all(read_list(folder / "any.data"))
    with suppress(DarknetError):
        boxes = read_boxes(folder / "any.data", 3)
        assert np.isfinite(boxes).all()
        assert set(boxes[:, 0]) <= {0, 1, 2}


@given(st.sampled_from([".jpg", ".png", ".webp", ".tiff", ".bmp"]), st.floats(0, 0.9))
def test_a_cut_off_image_is_never_read(folder, suffix, share):
    data = encode_image(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8), suffix)
    (folder / "cut").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(DarknetError):
        read_image(folder / "cut")


def test_a_line_on_a_pipe_is_given_before_the_next_arrives():
    reading, writing = os.pipe()
    with io.BufferedReader(io.FileIO(reading)) as stream, io.FileIO(writing, "w") as pipe:
        bursts = stream_bursts(stream)
        pipe.write("a.jpg\r\nb.jpg\r\n猫".encode()[:-1])
        assert next(bursts) == ["a.jpg", "b.jpg"]
        pipe.write("猫".encode()[-1:] + b".jpg\n")
        assert next(bursts) == ["猫.jpg"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_atomically(tmp_path / "file", "old")
    with pytest.raises(DarknetError, match="No space"), open_atomically(tmp_path / "file") as file:
        file.write(b"half of the ne")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}
    with pytest.raises(DarknetError, match="cannot write in this folder"):
        prepare_folder(tmp_path / "file" / "backup")
