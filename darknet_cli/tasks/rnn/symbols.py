"""Text as the numbers that a network reads: the bytes of its UTF-8, or token ids."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName, read_text
from darknet_cli.layers.architecture import Architecture

Symbols = NDArray[np.integer]


def vocabulary_size(architecture: Architecture) -> int:
    inputs, outputs = architecture.net.inputs, architecture.shapes[-1].size
    if architecture.net.takes_images or inputs != outputs:
        message = "a text model needs inputs= in [net] (256 for plain text) and as many outputs"
        raise DarknetError(f"{message}; this network has {inputs} inputs and {outputs} outputs", architecture.path)
    return inputs


def byte_symbols(text: bytes, vocabulary: int, source: PathName) -> Symbols:
    symbols = np.frombuffer(text, np.uint8)
    if (highest := int(symbols.max(initial=0))) >= vocabulary:
        raise DarknetError(f"the text holds byte {highest}, but the network has inputs={vocabulary}; use 256", source)
    return symbols


def token_symbols(text: str, vocabulary: int, source: PathName) -> Symbols:
    if stray := re.search(r"[^0-9 \t\r\n,]|\d{10}", text):
        line = text.count("\n", 0, stray.start()) + 1
        raise DarknetError(f"-tokenized needs token ids, as whole numbers, and here is {stray[0]!r}", source, line)
    symbols = np.fromstring(text.replace(",", " ").strip(), np.int32, sep=" ")
    if (highest := int(symbols.max(initial=0))) >= vocabulary:
        raise DarknetError(f"token {highest} is past the network's inputs={vocabulary}; ids start at 0", source)
    return symbols


def read_tokens(path: Path, vocabulary: int) -> list[str]:
    """The text of each token id. A blank line is a token too."""
    tokens = re.split(r"\r\n?|\n", read_text(path).removesuffix("\n").removesuffix("\r"))
    if len(tokens) < vocabulary:
        raise DarknetError(f"there are {len(tokens)} tokens, but the network has inputs={vocabulary}", path)
    return tokens[:vocabulary]


def one_hot(symbols: Symbols, vocabulary: int, hot: np.generic) -> NDArray[np.generic]:
    rows = np.zeros((symbols.size, vocabulary), hot.dtype)
    rows[np.arange(symbols.size), symbols.ravel()] = hot
    return rows
