"""Images that are damaged, deep or turned."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, features

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import decode_image, from_opencv
from darknet_cli.formats.orientation import read_layout
from tests.commands import squares

PHOTO = cv2.resize(np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8), (400, 300))
END = b"\xff\xd9"


def encoded(suffix, array, *options):
    return cv2.imencode(suffix, array, options)[1].tobytes()


@pytest.fixture(params=[(), (cv2.IMWRITE_JPEG_PROGRESSIVE, 1), (cv2.IMWRITE_JPEG_RST_INTERVAL, 8)], ids=str)
def jpeg(request):
    return encoded(".jpg", PHOTO, *request.param)


def test_a_whole_jpeg_is_read_however_it_ends(jpeg):
    expected, body = from_opencv(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)), jpeg[:-2]
    forms = (jpeg, body, jpeg[:-1], body + bytes(40), body + bytes(9000) + END, jpeg + bytes(9000), jpeg + jpeg)
    for data in (*forms, body + b"stray bytes" * 3 + END, jpeg[:20] + b"stray" * 99 + jpeg[20:]):
        np.testing.assert_array_equal(decode_image(data, "a.jpg"), expected)


@pytest.mark.parametrize("at_least", [None, (1, 1)])
def test_a_jpeg_that_has_lost_data_is_refused(jpeg, at_least):
    for place in range(len(jpeg) // 4, len(jpeg) - 9000, 5000):
        start, rest = jpeg[:place], jpeg[place + 8192 :]
        zeroed_end = start.ljust(len(jpeg), b"\0")
        for data in start + bytes(8192) + rest, start + rest, start, start + END, zeroed_end, zeroed_end + END:
            with pytest.raises(DarknetError, match=r"a.jpg: .*(lost or overwritten|ends before|damaged)"):
                decode_image(data, "a.jpg", at_least=at_least)


def test_a_plain_jpeg_may_consist_of_zeros():
    data = encoded(".jpg", np.zeros((1000, 1000, 3), np.uint8), cv2.IMWRITE_JPEG_OPTIMIZE, 1)
    assert bytes(512) in data
    assert not decode_image(data, "a.jpg").any()


def test_check_names_a_damaged_jpeg(darknet, tmp_path):
    data = encoded(".jpg", PHOTO)
    (tmp_path / "a.jpg").write_bytes(data[:20_000] + bytes(8192) + data[28_192:])
    squares.write_lines("a.txt", [squares.label(0, 0, 0)])
    squares.write_lines("list.txt", ["a.jpg"])
    assert "damaged image (1)\n    a.jpg" in darknet("detector", "check", *squares.detector()[:2], status=1).out


def with_chunk(png, kind, content, place=33):
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    return png[:place] + chunk + png[place:]


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
TWELVE = np.rint(GREY / 255 * 4095).astype(np.uint16)


@pytest.mark.parametrize(
    "data",
    [
        with_chunk(encoded(".png", TWELVE), b"sBIT", b"\x0c"),
        with_chunk(encoded(".png", np.dstack([TWELVE] * 3)), b"sBIT", b"\x0c" * 3),
        with_chunk(encoded(".png", TWELVE << 4), b"sBIT", b"\x0c"),
        encoded(".png", TWELVE << 4),
        b"P5\n# 12 bits\n16 16\n4095\n" + TWELVE.astype(">u2").tobytes(),
        b"P6 16 16 4095\n" + TWELVE.repeat(3).astype(">u2").tobytes(),
        b"P2 16 16 4095\n" + " ".join(map(str, TWELVE.flat)).encode() + b"\n",
        b"P2 16 16 255\n" + " ".join(map(str, GREY.flat)).encode() + b"\n",
        saved(Image.fromarray(TWELVE), "tiff", tiffinfo={281: 4095}),
        saved(Image.fromarray(GREY / np.float32(255)), "tiff"),
    ],
    ids=range(10),
)
def test_deep_images_are_scaled_by_what_the_file_states(data):
    for channels in 1, 3, 4:
        np.testing.assert_array_equal(decode_image(data, "a", channels)[..., 0], GREY)


def test_a_dark_image_stays_dark():
    for samples in TWELVE[:1], TWELVE[:1] << 4:
        data = with_chunk(encoded(".png", samples), b"sBIT", b"\x0c")
        np.testing.assert_array_equal(decode_image(data, "a", 1)[..., 0], GREY[:1])
    np.testing.assert_array_equal(decode_image(encoded(".png", GREY[:1] * np.uint16(257)), "a", 1)[..., 0], GREY[:1])
    assert decode_image(b"P5 3 1 15\n\0\5\17", "a", 1).ravel().tolist() == [0, 85, 255]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_unstated_depth_is_asked_for_and_holds_for_all_images(suffix, monkeypatch):
    with pytest.raises(DarknetError, match=r"reach only 4,095.*DARKNET_BIT_DEPTH"):
        decode_image(encoded(suffix, TWELVE), "a")
    monkeypatch.setenv("DARKNET_BIT_DEPTH", "12")
    for rows in 1, 16:
        np.testing.assert_array_equal(decode_image(encoded(suffix, TWELVE[:rows]), "a", 1)[..., 0], GREY[:rows])
    with pytest.raises(DarknetError, match="to 8190, not from 0 to 4095"):
        decode_image(encoded(suffix, 2 * TWELVE), "a")


def test_heic_and_raw_files_are_named():
    with pytest.raises(DarknetError, match="only a small preview"):
        decode_image(saved(Image.fromarray(GREY), "tiff", tiffinfo={254: 1}), "a.dng")
    with pytest.raises(DarknetError, match=r"HEIC.*Save it as JPEG"):
        decode_image(b"\0\0\0\x18ftypheic" + bytes(99), "a.jpg")


BLOCKS = Image.fromarray(np.uint8([[40, 80, 120], [160, 200, 240]]).repeat(16, 0).repeat(16, 1))
# What a camera does to an upright image, for each orientation to undo.
STORED = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), strict=True))


@pytest.mark.parametrize("kind", ["jpeg", "png", "late png", "webp", "tiff", "avif"])
def test_every_orientation_holds(kind, tmp_path):
    if kind == "avif" and not ("avif" in features.get_supported() and cv2.haveImageWriter(".avif")):
        pytest.skip("needs Pillow and OpenCV with AVIF")
    for orientation, turn in STORED.items():
        (exif := Image.Exif())[0x112] = orientation
        images = [BLOCKS.transpose(turn).convert(mode) for mode in ("L", "RGB", "RGB" if kind == "jpeg" else "RGBA")]
        if kind in ("png", "tiff"):
            images.append(Image.fromarray(np.uint16(images[0]) * 257))
        for image in images:
            if kind == "late png":
                data = with_chunk(saved(image, "png"), b"eXIf", exif.tobytes()[6:], place=-12)
            else:
                data = saved(image, kind, exif=exif.tobytes())
            (tmp_path / "a").write_bytes(data)
            assert read_layout(tmp_path / "a") == (image.size, orientation)
            for channels in 1, 3, 4:
                centres = decode_image(data, "a", channels)[8::16, 8::16, 0]
                np.testing.assert_allclose(centres, np.asarray(BLOCKS)[8::16, 8::16], atol=6)
