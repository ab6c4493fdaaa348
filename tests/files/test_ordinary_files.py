"""Files as people really save them give the same result as clean ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.files.sets import BOXES, CLASSIFIER, DATA, detector_set, labelled, save_image, seeded, trained, write

TEXT_FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "tabs": lambda text: text.replace(" ", "\t").replace("=", "\t=\t").replace("\n", " \t\n").encode(),
    "comments": lambda text: ("# made by hand\n" + text.replace("\n", "  # why not\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def clean(darknet):
    detector_set()
    return trained(darknet)


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_forms(darknet, clean, form):
    for file in [*Path().glob("pets.*"), *Path().rglob("*.txt"), Path("net.cfg")]:
        write(file, TEXT_FORMS[form](file.read_text()))
    assert darknet("detector", "check", "pets.data", "net.cfg").out.endswith("0 errors, 0 warnings.\n")
    assert trained(darknet) == clean


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_text_forms_on_standard_input(darknet, form):
    detector_set()
    paths = TEXT_FORMS[form]("img/0.png\nimg/1.png\n")
    out = darknet("detector", "test", "pets.data", "net.cfg", seeded(), stdin=paths).out
    assert out.count("Predicted in") == 2


@pytest.mark.parametrize("name", ["pets.data", "pets.names", "train.txt", "img/1.txt"])
def test_undecodable_text_is_named(darknet, name):
    detector_set()
    write(name, Path(name).read_bytes() + "# café\n".encode("cp1252"))
    assert f"{name}: this is not UTF-8" in darknet("detector", "check", "pets.data", "net.cfg", status=1).out


@pytest.mark.parametrize(
    ("name", "listed"),
    [
        ("my images/a b.png", "{}"),
        ("my images/a b.png", '"{}"'),
        ("o'neil/it's #1.png", "{}"),
        ("фото/猫.png", "{}"),
        ("v1.2/a.rf.0f3.png", "./{}"),
        ("img/A.PNG", "{}"),
        ("img/deep/a.png", "img\\deep\\a.png"),
        ("img/a.png", "C:\\Users\\Me\\set\\img\\a.png"),
        ("img/a.png", "~/{}"),
        ("img/a.png", "/content/drive/My Drive/set/{}"),
    ],
)
def test_paths(darknet, clean, monkeypatch, name, listed):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    labelled(name, like="img/0.png")
    write("train.txt", Path("train.txt").read_text().replace("img/0.png", listed.format(name)))
    assert trained(darknet) == clean


def test_relative_paths_are_tried_from_the_working_folder_and_then_from_their_file(darknet, clean):
    Path("set").mkdir()
    for name in "img", "pets.data", "pets.names", "train.txt", "valid.txt":
        shutil.move(name, "set")
    assert trained(darknet, "set/pets.data") == clean
    write("train.txt", "set/img/0.png\n")
    assert "Checked 1 training" in darknet("detector", "check", "set/pets.data", "net.cfg").out


def test_a_list_may_be_a_folder(darknet, clean):
    Path("img/4.png").unlink()
    write("img/._0.png", b"macOS leaves these")
    write("pets.data", 'train = "img"\nnames = pets.names\n')
    assert trained(darknet) == clean


@pytest.mark.parametrize(
    ("image", "label_file"),
    [
        ("images/straw.png", "labels/straw.txt"),
        ("VOC/JPEGImages/a.png", "VOC/labels/a.txt"),
        ("images/raw/images/train/my_images.png", "images/raw/labels/train/my_images.txt"),
        ("images/a.png", "images/a.txt"),
        ("img/a.png", "img/a.TXT"),
    ],
)
def test_label_places(darknet, clean, image, label_file):
    labelled(image, label_file=label_file, like="img/0.png")
    write("train.txt", Path("train.txt").read_text().replace("img/0.png", image))
    assert trained(darknet) == clean


@pytest.mark.parametrize(
    "boxes",
    [
        BOXES.replace(" ", ","),
        BOXES.replace(" ", ", "),
        BOXES.replace(".", ","),
        BOXES.replace(".", ",").replace(" ", ";"),
        "0.0 5e-1 .5 2.5E-01 0.50\n1.000000e+00 0.875 0.25 0.25 0.25\n",
        "0 0.5 0.5 0.25 0.5\n1 0.89 0.25 0.28 0.25\n",
        "0 0.375 0.25 0.625 0.5 0.5 0.75\n1 0.75 0.125 1 0.125 1 0.375 0.75 0.375\n",
        "0 0.5 0.5 0.25 0.5 0.4 0.4 2 0 0 0\n1 0.875 0.25 0.25 0.25 0.9 0.2 1 0.8 0.2 2\n",
    ],
    ids=[
        "commas",
        "commas and blanks",
        "decimal commas",
        "semicolons",
        "floats",
        "overshoot",
        "polygons",
        "key points",
    ],
)
def test_label_spellings(darknet, clean, boxes):
    write("img/0.txt", boxes)
    assert trained(darknet) == clean


def test_another_label_does_change_the_weights(darknet, clean):
    write("img/0.txt", BOXES.replace("0.875", "0.87"))
    assert trained(darknet) != clean


def export(train, valid, label_file=lambda path: None):
    for index in range(5):
        path = f"export/{train if index < 4 else valid}/{index}.png"
        labelled(path, label_file=label_file(path), like=f"img/{index}.png")


def apart(path):
    return path.replace("images", "labels").replace(".png", ".txt")


def cvat():
    export("obj_train_data", "other")
    write("export/obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n")
    write("export/obj.names", "cat\ndog\n")
    write("export/train.txt", "".join(f"data/obj_train_data/{index}.png\n" for index in range(4)))
    return "export/obj.data"


def roboflow_darknet():
    export("train", "valid")
    write("export/train/_darknet.labels", "cat\ndog")
    return "export"


def roboflow_yaml():
    export("train/images", "valid/images", apart)
    write(
        "export/data.yaml",
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 2\nnames: ['cat', 'dog']\n",
    )
    return "export/data.yaml"


def label_img():
    export("photos", "other")
    for suffix in "png", "txt":
        Path(f"export/photos/3.{suffix}").rename(f"export/photos/train.{suffix}")
    write("export/photos/classes.txt", "cat\ndog\n")
    return "export/photos"


def ultralytics():
    export("images/train", "images/val", apart)
    write(
        "export/data.yaml",
        "path: /elsewhere\ntrain: [images/train]\nval: images/val\ntest:\nnames:\n  1: dog\n  0: no\n",
    )
    return "export"


def from_colab():
    export("obj", "test")
    write("export/obj.names", "cat\ndog\n")
    write("export/train.txt", "".join(f"/content/project/obj/{index}.png\n" for index in range(4)))
    write("export/obj.data", "train = /content/project/train.txt\nnames = /content/project/obj.names\n")
    return "export/obj.data"


def for_another_working_folder():
    from_colab()
    write("export/train.txt", "".join(f"darknet/export/obj/{index}.png\n" for index in range(4)))
    return "export"


def yaml_without_names():
    export("images/train", "images/val", apart)
    write("export/pets.yaml", "Train: ../datasets/pets/images/train\nValidation: /content/pets/images/val\nnc: 2\n")
    return "export"


@pytest.mark.parametrize(
    "make",
    [
        from_colab,
        for_another_working_folder,
        yaml_without_names,
        cvat,
        roboflow_darknet,
        roboflow_yaml,
        label_img,
        ultralytics,
    ],
)
def test_exports_train_as_they_come(darknet, clean, make):
    data = make()
    assert darknet("detector", "check", data, "net.cfg").out.endswith("0 errors, 0 warnings.\n")
    assert trained(darknet, data) == clean


COLOURS = np.uint8([[[200, 30, 30], [30, 200, 30], [30, 30, 200]], [[250, 250, 250], [10, 10, 10], [120, 120, 120]]])
BLOCKS = Image.fromarray(COLOURS.repeat(16, 0).repeat(16, 1))
GREY = BLOCKS.convert("L")
TURNED = Image.Exif()
TURNED[0x0112] = 6


def with_alpha(image):
    image = image.convert("RGBA")
    image.putalpha(GREY)
    return image


# The file's name, what is saved and how, and the plain image that it shows.
IMAGE_FORMS = [
    ("grey.png", GREY, {}, GREY),
    ("grey.jpg", GREY, {}, GREY),
    ("alpha.png", with_alpha(BLOCKS), {}, with_alpha(BLOCKS)),
    ("palette.png", BLOCKS.quantize(6), {}, BLOCKS),
    ("deep.png", Image.fromarray(np.uint16(GREY) * 257), {}, GREY),
    ("deep.tif", Image.fromarray(np.uint16(GREY) * 257), {}, GREY),
    ("cmyk.jpg", BLOCKS.convert("CMYK"), {"quality": 100}, BLOCKS),
    ("cmyk.tiff", BLOCKS.convert("CMYK"), {}, BLOCKS),
    ("alpha.tiff", with_alpha(BLOCKS), {}, with_alpha(BLOCKS)),
    ("plain.webp", BLOCKS, {"lossless": True}, BLOCKS),
    ("alpha.webp", with_alpha(BLOCKS), {"lossless": True}, with_alpha(BLOCKS)),
    ("plain.bmp", BLOCKS, {}, BLOCKS),
    ("turned.jpg", BLOCKS.rotate(90, expand=True), {"exif": TURNED, "quality": 100, "subsampling": 0}, BLOCKS),
    ("turned.png", with_alpha(BLOCKS).rotate(90, expand=True), {"exif": TURNED}, with_alpha(BLOCKS)),
    ("turned.webp", BLOCKS.rotate(90, expand=True), {"exif": TURNED, "lossless": True}, BLOCKS),
    ("turned.tif", BLOCKS.rotate(90, expand=True), {"exif": TURNED}, BLOCKS),
    ("really a png.jpg", BLOCKS, {"format": "png"}, BLOCKS),
]


@pytest.mark.parametrize(("channels", "mode"), [(1, "L"), (3, "RGB"), (4, "RGBA")])
def test_image_forms(darknet, channels, mode):
    for name, image, options, _ in IMAGE_FORMS:
        image.save(name, **options)
    write("test.txt", "".join(f"{name}\n" for name, *_ in IMAGE_FORMS))
    write("net.data", "test = test.txt\n")
    write("net.cfg", f"[net]\nwidth=48\nheight=32\nchannels={channels}\n[maxpool]\nsize=16\nstride=16\npadding=0\n")
    rows = [line.split("\t") for line in darknet("classifier", "test", "net.data", "net.cfg").out.splitlines()]
    for (name, *values), (_, _, _, plain) in zip(rows, IMAGE_FORMS, strict=True):
        expected = np.moveaxis(np.atleast_3d(plain.convert(mode))[::16, ::16], 2, 0).ravel()
        np.testing.assert_allclose(np.float32(values) * 255, expected, atol=2.1, err_msg=name)


def test_training_reads_images_as_prediction_does(darknet):
    detector_set()
    BLOCKS.save("img/0.png")
    upright = trained(darknet)
    BLOCKS.rotate(90, expand=True).quantize(6).save("img/0.png", exif=TURNED)
    assert trained(darknet) == upright


@pytest.mark.parametrize(
    ("labels", "path"),
    [
        ("ripe\nunripe", "train/1_unripe.png"),
        ("rain\nsun", "train/sun/1.png"),
        ("rain\nsun", "rain/SUN-2.png"),
        ("cat\ndog", "cat_or_dog/dog12.png"),
        ("cat\ndog", "dog/dog_and_cat.png"),
        ("cat\ndog", "cat/dog/images/1.png"),
        ("dog\nhot dog", "all/hot_dog.3.png"),
        ("class1\nclass10", "all/class10_1.png"),
        ("7\n3", "train/3/7.png"),
        ("7\n3", "digit_3/7.png"),
        ("dog\ncat", "cats_and_dog/cat1.png"),
        ("a\nA", "A/1.png"),
        ("c\nc++", "c++/1.png"),
        ("thé\ncafé", "all/cafe\u0301 1.png"),
    ],
)
def test_a_classifier_s_label_is_a_whole_word_of_the_name_or_else_the_folder(darknet, labels, path):
    save_image(path)
    write("train.txt", path)
    write("labels.txt", labels)
    write("net.data", "train = train.txt\nlabels = labels.txt\n")
    write("net.cfg", CLASSIFIER)
    out = darknet("classifier", "check", "net.data", "net.cfg").out
    assert "class 0 (" in out
    assert "class 1 (" not in out


def test_cifar_batches_and_class_folders_train_alike(darknet):
    write("net.cfg", CLASSIFIER)
    records = b""
    for index, name in enumerate(["cat/a.png", "cat/b.png", "dog/c.png"]):
        save_image(f"set/train/{name}", size=(32, 32))
        records += bytes([index // 2]) + np.asarray(Image.open(f"set/train/{name}")).transpose(2, 0, 1).tobytes()
    write("cifar/data_batch_1.bin", records[:3073])
    write("cifar/data_batch_2.bin", records[3073:])
    write("cifar/test_batch.bin", records[:3073])
    write("pets.names", "cat\ndog\n")
    write("pets.data", DATA.replace("train.txt", "cifar").replace("valid.txt", "cifar"))
    assert trained(darknet, family="classifier") == trained(darknet, "set", family="classifier")
    write("cifar/test_batch.bin", records[:3000])
    assert "test_batch.bin: 3,000 bytes" in darknet("classifier", "check", "pets.data", "net.cfg", status=1).out
