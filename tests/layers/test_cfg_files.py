"""Cfg files as people write them, through the command line."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darknet_cli.errors import DarknetError
from darknet_cli.formats.bundled import bundled_file
from darknet_cli.formats.cfg import format_cfg, read_cfg
from darknet_cli.formats.tree import read_map, read_tree
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.base import LAYERS
from darknet_cli.layers.options import declared_options
from tests.layers.helpers import NET, architecture, cfg_text, write_cfg

CLEAN = cfg_text("convolutional filters=8 size=3 pad=1 activation=leaky | maxpool stride=2 | route layers=-1,1")
YOLO = "yolo classes=2 num=3 mask=0,1,2 anchors=1,1,2,2,3,3"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("=", "\t= ").replace(",", " , ").replace("\n", " \n\n\t").encode(),
        CLEAN.replace("\n", " # größe=9\n").encode(),
        CLEAN.replace("\n", "#192\n").encode(),
        CLEAN.replace("\n", " ; note\n").encode(),
        f"# title\n; more\n{CLEAN.strip()}".encode(),
        CLEAN.replace("filters=8", "filters=8.0").replace("-1,1", "-1,1,").encode(),
        CLEAN.replace("[net]", "[network]").replace("[convolutional]", "[ conv ]").encode(),
        CLEAN.replace("\n", " # größe\n").encode("latin-1"),
        CLEAN.replace("\n", "\n# 卷积\n").encode("gbk"),
    ],
    ids=range(13),
)
def test_ordinary_files_read_as_clean_ones(darknet, data):
    Path("clean.cfg").write_text(CLEAN)
    Path("mine.cfg").write_bytes(data)
    assert darknet("ops", "mine.cfg") == darknet("ops", "clean.cfg")


@pytest.mark.parametrize(
    ("layers", "net", "line", "message"),
    [
        ("convolutinal", NET, "[convolutinal]", "did you mean convolutional?"),
        ("gaussian_yolo", NET, "[gaussian_yolo]", "did you mean Gaussian_yolo?"),
        ("conv activation=leeky", NET, "activation=leeky", "did you mean leaky?"),
        ("conv filters=(classes+5)*3", NET, "filters=(classes+5)*3", "is not a number"),
        ("conv", f"{NET} learning_rate=0,001", "learning_rate=0,001", "a point, not a comma"),
        ("conv", f"{NET} max_batches=1e5", "max_batches=1e5", "write 100000 in full"),
        ("conv", f"{NET} max_batches=6,000", "max_batches=6,000", "without commas"),
        ("conv filters=3*85", NET, "filters=3*85", "is not a number"),
        ("conv filters=2O8", NET, "filters=2O8", "is not a number"),
        ("conv", f"{NET} max_batches=10k", "max_batches=10k", "is not a number"),
        ("conv | route layer=-1", NET, "[route]", "did you mean layers?"),
        ("conv filters=0", NET, "filters=0", "at least 1"),
        ("conv filters=4 groups=3", NET, "groups=3", "must divide"),
        ("conv size=5", NET, "size=5", "too small"),
        ("conv coordconv=1", NET, "coordconv=1", "coordconv= in [conv] is not supported"),
        ("conv | route", NET, "[route]", "needs layers="),
        ("conv | route layers=-2", NET, "layers=-2", "does not name an earlier one"),
        ("conv | shortcut from=1", NET, "from=1", "does not name an earlier one"),
        ("conv filters=2 | conv filters=3 share_index=0", NET, "share_index=0", "cannot share"),
        ("conv filters=2 | conv filters=3 | sam from=0", NET, "from=0", "must be 6 x 4 x 2"),
        ("crnn output=2", NET, "[crnn]", "must keep its size"),
        ("conv", "width=6", "[net]", "needs width=, height= and channels="),
        (f"conv filters=255 | {YOLO}", NET, "filters=255", "filters=21"),
        ("conv", "width=99999 height=4 channels=3", "width=99999", "at most 32,768"),
        ("conv filters=99999", "width=999 height=999 channels=3", "[conv]", "past the limit"),
        ("connected output=99999", "width=999 height=999 channels=3", "[connected]", "the limit is 1,073,741,824"),
        ("reorg stride=2", "width=9000 height=9000 channels=4", "[reorg]", "the limit is"),
    ],
)
def test_mistakes_name_the_line_and_the_fix(darknet, layers, net, line, message):
    write_cfg("net.cfg", layers, net)
    number = cfg_text(layers, net).splitlines().index(line) + 1
    error = darknet("ops", "net.cfg", status=1).err
    assert f"net.cfg:{number}: " in error
    assert message in error


def test_a_size_that_breaks_a_route_gets_the_nearest_that_fit(darknet):
    Path("net.cfg").write_text(bundled_file("cfg/yolov3-tiny.cfg").read_text().replace("height=416", "height=300"))
    assert "width=416 height=288 or width=416 height=320" in darknet("ops", "net.cfg", status=1).err


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("obj.data", b"classes=2\ntrain=a.txt\n", "seems to be a data file"),
        ("net.weights", bytes([0, 0, 0, 0, 2, 0, 0, 0, 200, 255]), "seems to be a weights file"),
        ("net.cfg", b"\n<!DOCTYPE html>", "a web page"),
        ("net.cfg", b"", "no sections"),
        ("net.cfg", b"[net]\nwidth 416\n[conv]", "net.cfg:2: 'width 416' is not `key=value`"),
        ("net.cfg", b"[net]\ninputs=1\n" + b"[empty]\n" * 10_001, "at most 10,000 layers"),
        ("net.cfg", b"[net]\n#" + b"-" * 1_000_001, "longer than the limit"),
    ],
    ids=range(7),
)
def test_other_files_are_recognised(darknet, name, data, message):
    Path(name).write_bytes(data)
    assert message in darknet("ops", name, status=1).err


def test_doubtful_lines_warn_and_read_as_in_darknet(darknet):
    Path("net.cfg").write_text(cfg_text("conv filters=2.9") + "filters=5\nstrid=2\nsize=\n")
    outcome = darknet("ops", "net.cfg")
    assert "Operations: 384\n" in outcome.out
    warnings = re.findall(r"warning: net.cfg:(\d+): (.*)", outcome.err)
    assert [int(line) for line, _ in warnings] == [7, 8, 9, 10]
    assert "did you mean stride?" in warnings[2][1]


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ("optimizer=muon\ndecay=0.001", "takes weight_decay="),
        ("weight_decay=0.1", "takes decay="),
        ("optimizer=muon\ndecay=0.001\nweight_decay=0.1", None),
    ],
)
def test_the_other_optimizer_s_decay_is_pointed_out(darknet, keys, warning):
    Path("net.cfg").write_text(cfg_text("conv").replace("[net]", f"[net]\n{keys}"))
    err = darknet("ops", "net.cfg").err
    assert warning in err if warning else "warning" not in err


@pytest.mark.parametrize(
    ("line", "meant", "warning"),
    [
        ("stride=2,1", "stride=2", "stride_x= and stride_y="),
        ("filters=4,", "filters=4", "is read as 4"),
        ("filters=4 (one for each class)", "filters=4", "is read as 4"),
        ("clip=0.5f", "clip=0.5", "is read as 0.5"),
        ("clip=0.5,0.7", "clip=0.5", "is read as 0.5"),
        ("Filters=4", "", "did you mean filters?"),
        ("-------- head --------", "", "is not `key=value`"),
        ("\x1a", "", "is not `key=value`"),
    ],
)
def test_what_darknet_skips_is_skipped_with_a_warning(darknet, line, meant, warning):
    Path("clean.cfg").write_text(f"{cfg_text('conv')}{meant}\n")
    Path("mine.cfg").write_text(f"{cfg_text('conv')}{line}\n")
    clean, mine = darknet("ops", "clean.cfg"), darknet("ops", "mine.cfg")
    assert (mine.out, mine.err.partition("warning: mine.cfg:7: ")[0]) == (clean.out, clean.err)
    assert warning in mine.err


def test_silu_is_swish():
    silu, swish = (architecture(f"conv activation={name}").layers[0].activation for name in ("silu", "swish"))
    assert silu == swish


def test_a_missing_comma_reads_as_in_darknet_with_a_warning(darknet):
    Path("net.cfg").write_text(cfg_text("conv") + "filters=1 0\n")
    outcome = darknet("ops", "net.cfg")
    assert "Operations: 1920\n" in outcome.out
    assert "is a comma missing?" in outcome.err


def test_training_only_keys_are_refused_only_in_training():
    for layers, net in (("conv cbn=1", NET), ("conv", f"{NET} adversarial_lr=0.05"), ("crop angle=7", NET)):
        loaded = architecture(layers, net)
        with pytest.raises(DarknetError, match=r"(cbn|adversarial_lr|angle)= in \[\w+\] is not supported in training"):
            loaded.check_trainable()
    architecture("conv cbn=0 coordconv=0").check_trainable()


def test_trees_and_maps(tmp_path):
    (path := tmp_path / "file").write_text("animal -1\r\nplant -1\n\nsea lion 0\ndog\t0\nfern 1\n")
    tree = read_tree(path)
    assert tree.names == ["animal", "plant", "sea lion", "dog", "fern"]
    assert (list(tree.group_starts), list(tree.groups)) == ([0, 2, 4, 5], [0, 0, 1, 1, 2])
    assert list(tree.leaves) == [False, False, True, True, True]
    path.write_text("a -1\nb 1\n")
    with pytest.raises(DarknetError, match=r"file:2: .* an earlier node"):
        read_tree(path)
    path.write_text("3\n0\n")
    assert list(read_map(path, 4)) == [3, 0]
    with pytest.raises(DarknetError, match="file:1: there is no class 3"):
        read_map(path, 3)


WORDS = st.text("abcXYZ_09", min_size=1, max_size=8)
VALUES = st.text("abc=,.-19/é[", min_size=1, max_size=8)


@given(st.lists(st.tuples(WORDS, st.dictionaries(WORDS, VALUES, max_size=4)), min_size=1, max_size=4))
def test_a_written_cfg_reads_back(tmp_path_factory, sections):
    (path := tmp_path_factory.getbasetemp() / "written.cfg").write_text(format_cfg(sections), encoding="utf-8")
    read = read_cfg(path).sections
    assert [(each.name, {key: entry.text for key, entry in each.entries.items()}) for each in read] == sections


@given(st.binary(max_size=60) | st.text("[]net=#\n 1-,.x", max_size=60).map(str.encode))
def test_any_bytes_give_a_result_or_a_message(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "bytes").write_bytes(data)
    for read in Architecture.read, read_tree, read_map:
        with suppress(DarknetError):
            read(path)


SETTINGS = st.integers(-2, 7) | st.sampled_from(["1", "0.5", "-1,0", "1,2,3", "2000000000", "1e99", "nan", "softmax"])


@st.composite
def any_layer(draw):
    name = draw(st.sampled_from(sorted(LAYERS)))
    keys = draw(st.dictionaries(st.sampled_from(sorted(declared_options(LAYERS[name]))), SETTINGS, max_size=3))
    return " ".join([name, *(f"{key}={value}" for key, value in keys.items())])


@settings(max_examples=300)
@given(st.lists(any_layer(), min_size=1, max_size=2))
def test_any_settings_give_a_network_or_a_message(layers):
    with suppress(DarknetError):
        assert min(map(min, architecture(" | ".join(["conv filters=8", *layers])).shapes)) > 0
