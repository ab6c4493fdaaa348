"""`rnn generate` and `rnn valid`."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from darknet_cli.errors import DarknetError
from darknet_cli.formats.weights import Floats
from darknet_cli.inference.forward import Forward
from darknet_cli.layers.heads.softmax import Softmax
from darknet_cli.network.network import Network
from darknet_cli.tasks.rnn.symbols import Symbols, byte_symbols, one_hot, token_symbols, vocabulary_size

MIN_PROBABILITY = 1e-4
# A known text goes through so many steps at a time: their input GEMMs then read the weights only once.
_STEPS = 32
_BLANKS = tuple(b" \t\n")


def seed_symbols(seed: str, vocabulary: int, tokenized: bool, tokens: Sequence[str] | None = None) -> Symbols:
    """The seed is text or, for a model of tokens, their ids or their words."""
    if tokens is None:
        if tokenized:
            return token_symbols(seed, vocabulary, "-seed")
        return byte_symbols(seed.encode(errors="surrogateescape"), vocabulary, "-seed")
    if unknown := [word for word in seed.split() if word not in tokens]:
        raise DarknetError(f"{unknown[0]!r} is not one of the tokens", "-seed")
    return np.array([tokens.index(word) for word in seed.split()], np.int32)


def generate(network: Network, seed: Symbols, length: int, temperature: float, srand: int | None) -> Iterator[int]:
    """The seed's symbols, and then `length` more."""
    vocabulary = vocabulary_size(network.architecture)
    for layer in network.architecture.layers:
        if isinstance(layer, Softmax):
            layer.temperature = temperature
    forward, random = Forward(network), np.random.default_rng(srand)
    symbol = 0
    for position, symbol in enumerate(seed.tolist(), 1):
        yield symbol
        if position < len(seed):
            _predict(forward, np.array([symbol]))
    for _ in range(length):
        probabilities = _predict(forward, np.array([symbol]))[0].astype(float)
        if not 0 < probabilities.max() < np.inf:
            raise DarknetError("the network's outputs are not probabilities", network.architecture.path)
        probabilities[probabilities < min(MIN_PROBABILITY, probabilities.max())] = 0
        yield (symbol := int(random.choice(vocabulary, p=probabilities / probabilities.sum())))


def as_text(symbols: Iterable[int], tokenized: bool, tokens: Sequence[str] | None) -> Iterator[str]:
    if tokens is not None or tokenized:
        return (f"{tokens[symbol] if tokens else symbol} " for symbol in symbols)
    return codecs.iterdecode((bytes([symbol]) for symbol in symbols), "utf-8", "replace")


def read_symbols(stream: BinaryIO, vocabulary: int, tokenized: bool) -> Iterator[Symbols]:
    if tokenized:
        return (token_symbols(line.decode("utf-8-sig", "replace"), vocabulary, "standard input") for line in stream)
    chunks = iter(lambda: stream.read(_STEPS), b"")
    return (byte_symbols(chunk, vocabulary, "standard input") for chunk in chunks)


def perplexity_lines(network: Network, seed: Symbols, text: Iterable[Symbols], tokenized: bool) -> Iterator[str]:
    """A line for each symbol of the text after the first, several at a time."""
    forward = Forward(network, _STEPS, time_steps=_STEPS)
    unscored, count, words, bits = len(seed), 0, 1, 0.0
    for window in _windows(seed, text):
        probabilities = _predict(forward, window[:-1])[np.arange(len(window) - 1), window[1:]][unscored:]
        predicted, unscored = window[1 + unscored :], max(0, unscored - _STEPS)
        if not len(probabilities):
            continue
        counts = count + np.arange(1, len(probabilities) + 1)
        word_counts = counts if tokenized else words + np.isin(predicted, _BLANKS).cumsum()
        with np.errstate(all="ignore"):
            sums = bits - np.log2(probabilities, dtype=float).cumsum()
            rows = zip(counts.tolist(), np.exp2(sums / counts), np.exp2(sums / word_counts), strict=True)
        yield "".join(f"{n} Perplexity: {each:4.4f}    Word Perplexity: {word:4.4f}\n" for n, each, word in rows)
        count, words, bits = counts[-1], word_counts[-1], sums[-1]
    if not count:
        raise DarknetError("there is no text to score; give it on standard input, as in `< text.txt`")


def _windows(seed: Symbols, text: Iterable[Symbols]) -> Iterator[Symbols]:
    """Runs of `_STEPS` symbols and the one after. Only the last may be short, as its padding moves the state."""
    pending = seed
    for symbols in text:
        pending = np.concatenate([pending, symbols])
        while len(pending) > _STEPS:
            yield pending[: _STEPS + 1]
            pending = pending[_STEPS:]
    if len(pending) > 1:
        yield pending


def _predict(forward: Forward, symbols: Symbols) -> Floats:
    return forward.floats(one_hot(symbols, forward.shape.channels, np.float32(1))).reshape(len(symbols), -1)
