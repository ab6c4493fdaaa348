import shutil
from pathlib import Path

import numpy as np
import pytest

from darknet_cli.data.loader import BatchRequest
from darknet_cli.inference.forward import Forward
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.tasks.rnn.train import TextSequences
from tests.files.sets import seeded
from tests.training.projects import FINAL, LAST, numbers, section, write_squares

# Knowing only the last byte gives a perplexity of 1.26.
TEXT = "naïve 猫, café\n"
TRAIN = "rnn", "train", "net.cfg", "-file", "text.txt"
MODEL = "net.cfg", FINAL


def write_model(kind="lstm", inputs=256, **keys):
    usual = {"batch": 8, "time_steps": 12, "max_batches": 250, "adam": 1, "learning_rate": 0.02, "decay": 0}
    recurrent = section(kind, output=32, **{"rnn": {"activation": "tanh"}, "gru": {"tanh": 1}, "lstm": {}}[kind])
    output = section("connected", output=inputs, activation="linear") + section("softmax")
    Path("net.cfg").write_text(section("net", inputs=inputs, **usual | keys) + recurrent + output)


@pytest.mark.parametrize("kind", ["rnn", "gru", "lstm"])
def test_learns_utf8_text(darknet, kind):
    Path("text.txt").write_text(TEXT * 20, encoding="utf-8-sig")
    write_model(kind, learning_rate=0.01 if kind == "rnn" else 0.04, policy="poly", power=1)
    assert "\n250: " in darknet(*TRAIN, "-srand", 1).err
    assert Path("backup/net.backup").read_bytes() == FINAL.read_bytes()
    assert (
        numbers(r"\d Perplexity: (\S+)", darknet("rnn", "valid", *MODEL, "-seed", TEXT, stdin=TEXT * 3).out)[-1] < 1.1
    )
    length = 2 * len(TEXT.encode())
    assert darknet("rnn", "generate", *MODEL, "-seed", TEXT, "-len", length, "-temp", 0.1).out == TEXT * 3 + "\n"


def test_tokens(darknet):
    Path("text.txt").write_text("3 1 3 2\r\n0 " * 30)
    Path("tokens.txt").write_text("end\none\ntwo\nand\n")
    write_model(inputs=4, max_batches=100)
    darknet(*TRAIN, "-tokenized", "-srand", 1)
    generate = "rnn", "generate", *MODEL, "-len", 4, "-temp", 0.1
    assert darknet(*generate, "-tokens", "tokens.txt", "-seed", "end and").out == "end and one and two end \n"
    assert darknet(*generate, "-tokenized", "-seed", "3 2").out == "3 2 0 3 1 3 \n"
    assert "'three' is not one" in darknet(*generate, "-tokens", "tokens.txt", "-seed", "three", status=1).err
    out = darknet("rnn", "valid", *MODEL, "-tokenized", stdin="0 3 1\n\n3 2 0\n").out
    assert numbers(r"\n5 Perplexity: (\S+)", out)[0] < 1.2


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("1 2\n3 x", ["-tokenized"], "text.txt:2:"),
        ("1 9", ["-tokenized"], "token 9 is past"),
        ("abc", [], "byte 99"),
        ("", [], "too little text"),
    ],
)
def test_text_that_does_not_fit(darknet, text, flags, message):
    Path("text.txt").write_text(text)
    write_model(inputs=4)
    assert message in darknet(*TRAIN, *flags, status=1).err


@pytest.mark.parametrize("seed", ["", "ab", "x" * 32, "xy" * 20])
def test_valid_scores_as_one_step_at_a_time_does(darknet, seed):
    write_model()
    network = Network.load("net.cfg", seed=0, quiet=True)
    network.save("net.weights", 4 * network.store.read_weights())
    forward, text = Forward(Network.load("net.cfg", "net.weights", quiet=True)), (TEXT * 4).encode()
    odds = np.array([forward.floats(np.eye(256)[byte]).ravel() for byte in seed.encode() + text[:-1]])[len(seed) :]
    bits = -np.log2(odds[np.arange(len(odds)), list(text[1:])]).cumsum()
    out = darknet("rnn", "valid", "net.cfg", "net.weights", "-seed", seed, stdin=text).out
    assert numbers(r"\d Perplexity: (\S+)", out) == pytest.approx(2 ** (bits / np.arange(1, len(text))), rel=1e-4)
    assert np.log2(numbers(r"Word Perplexity: (\S+)", out)[-1]) == pytest.approx(bits[-1] / 13, rel=1e-4)


@pytest.mark.parametrize("verb", ["train", "test"])
def test_a_text_model_takes_no_images(darknet, verb):
    write_squares()
    write_model()
    assert "works on images" in darknet("regressor", verb, "net.data", "net.cfg", seeded(), status=1).err


def test_resumes_exactly(darknet, ctrl_c):
    Path("text.txt").write_text(TEXT * 20, encoding="utf-8")
    write_model(max_batches=12, subdivisions=2)
    darknet(*TRAIN, "-srand", 1)
    expected = FINAL.read_bytes()
    shutil.rmtree("backup")
    ctrl_c(5)
    darknet(*TRAIN, "-srand", 1, status=130)
    darknet(*TRAIN, LAST)
    assert FINAL.read_bytes() == expected


@pytest.mark.usefixtures("darknet")
def test_a_stream_keeps_its_state_only_while_it_reads_on():
    write_model(inputs=251, time_steps=3)
    sequences = TextSequences(np.arange(251), Architecture.read("net.cfg").net, seed=0)
    batches = list(sequences.load(BatchRequest(24 * number, 24, 0, 0) for number in range(900, 1100)))
    read, predicted = (
        np.array([each[name].argmax(1).reshape(3, 8) for each in batches]) for name in ("pixels", "targets")
    )
    continues = np.array([each["continues"] for each in batches[:-1]])
    assert np.array_equal(predicted, (read + 1) % 251)
    reads_on = read[1:, 0] == predicted[:-1, -1]
    assert reads_on[continues].all()
    assert reads_on[~continues].mean() < 0.05
    assert continues.mean() == pytest.approx(0.9, abs=0.03)
