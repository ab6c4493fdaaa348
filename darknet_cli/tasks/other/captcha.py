"""`captcha`: text of a bounded length, with one softmax for each position."""

import string
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from darknet_cli.data.loader import Sampler
from darknet_cli.data.validate import target_reader
from darknet_cli.errors import DarknetError
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.targets import text_of
from darknet_cli.formats.weights import Floats
from darknet_cli.inference.classifier import Scores
from darknet_cli.inference.pipeline import ImageResult
from darknet_cli.inference.reading import Skipped
from darknet_cli.inference.views import stretched
from darknet_cli.layers.architecture import Architecture
from darknet_cli.layers.heads.softmax import Softmax
from darknet_cli.network.network import Network
from darknet_cli.tasks.other.prediction import print_answers, raw_predictor, valid_images, with_targets
from darknet_cli.tasks.other.training import read_architecture, run_training
from darknet_cli.tasks.other.whole_images import asks_for_flips, vector_sampler
from darknet_cli.training.task import TrainOptions


class TextCodec:
    """Each position has an output for each character of the alphabet, and then one for "no character"."""

    def __init__(self, data: DataFile, architecture: Architecture) -> None:
        self._alphabet = unicodedata.normalize("NFC", data.text("alphabet", string.digits + string.ascii_lowercase))
        if len(set(self._alphabet)) < len(self._alphabet):
            raise data.error("alphabet", "`alphabet` has a character twice; write each once, with nothing between them")
        self._symbols, outputs = len(self._alphabet) + 1, architecture.shapes[-1].size
        self.length, rest = divmod(outputs, self._symbols)
        groups = {layer.groups for layer in architecture.layers[-2:] if isinstance(layer, Softmax)}
        if rest or groups - {self.length}:
            raise DarknetError(
                f"each position needs {self._symbols} outputs, one more than the alphabet has characters, and a group "
                f"of the [softmax]; this network has {outputs} outputs and groups={max(groups, default=1)}",
                architecture.path,
            )

    def label(self, image: str) -> str:
        return text_of(image, self._alphabet, self.length)

    def encode(self, text: str) -> Floats:
        one_hot = np.zeros((self.length, self._symbols), np.float32)
        one_hot[range(self.length), [*map(self._alphabet.index, text)] + [-1] * (self.length - len(text))] = 1
        return one_hot.ravel()

    def decode(self, output: Scores) -> tuple[str, float]:
        """The likeliest text, and its probability."""
        scores = output.reshape(self.length, -1)
        text = "".join(self._alphabet[symbol : symbol + 1] for symbol in scores.argmax(axis=1))
        return text, float(scores.max(axis=1).prod())


def train(data: DataFile, cfg: Path, options: TrainOptions) -> None:
    architecture = read_architecture(cfg)
    codec = TextCodec(data, architecture)

    def sampler(images: list[str], seed: int) -> Sampler:
        targets = [codec.encode(codec.label(image)) for image in images]
        return vector_sampler(architecture, images, targets, stretched, asks_for_flips(architecture.net), seed)

    run_training(data, architecture, options, target_reader(codec.label), sampler)


def test(network: Network, data: DataFile, images: Sequence[str]) -> None:
    predictor, codec = raw_predictor(network, stretched), TextCodec(data, network.architecture)

    def describe(result: ImageResult[Scores]) -> str:
        text, probability = codec.decode(result.output)
        return f"{result.path}\t{text}\t{probability:f}\n"

    print_answers(predictor, images, describe)


def valid(network: Network, data: DataFile) -> None:
    predictor, codec = raw_predictor(network, stretched), TextCodec(data, network.architecture)
    images = right_texts = characters = right_characters = 0
    with Skipped() as skipped:
        for result, label in with_targets(predictor, valid_images(data), codec.label, skipped):
            text, _ = codec.decode(result.output)
            images, right_texts = images + 1, right_texts + (text == label)
            characters += max(len(text), len(label))
            right_characters += sum(map(str.__eq__, text, label))
        per_character = right_characters / characters if characters else 1
        print(f"{images} images: text accuracy = {right_texts / images:f}, character accuracy = {per_character:f}")
