"""The images that a user asks about: on the command line, or in answer to Darknet's prompt."""

import glob
import sys
from collections.abc import Iterator, Sequence
from io import BufferedIOBase
from os.path import exists, isdir
from typing import cast

from darknet_cli.errors import DarknetError
from darknet_cli.formats.lists import images_under, is_image_name, listed_path, read_list
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import stream_bursts

PROMPT = "Enter Image Path: "


class ImagePaths:
    """Yields the paths in lists of as many as are known without waiting, so that they can be decoded ahead."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.given = [path for argument in arguments for path in _expand(argument)]
        self._prompted = False

    def __iter__(self) -> Iterator[list[str]]:
        if self.given:
            yield self.given
            return
        self._prompt()
        for lines in stream_bursts(cast(BufferedIOBase, sys.stdin.buffer)):
            if paths := [path for line in lines if (path := listed_path(line))]:
                yield paths
                self._prompt()

    def answer(self, text: str) -> None:
        """Print one image's results. Parsers split the output at the prompts, so each image gets its own."""
        if not self.given and not self._prompted:
            text = PROMPT + text
        self._prompted = False
        print(text, end="", flush=True)

    def _prompt(self) -> None:
        print(PROMPT, end="", flush=True)
        self._prompted = True


def _expand(argument: str) -> list[str]:
    """An image, a folder, a list, or a pattern that the shell left alone."""
    path = locate(argument)
    if isdir(path) or path.lower().endswith((".txt", ".list")):  # noqa: PTH112
        return read_list(path)
    if exists(path) or not glob.has_magic(path):  # noqa: PTH110
        return [path]
    matches = sorted(glob.glob(path, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    images = [image for match in matches for image in ([match] if is_image_name(match) else images_under(match))]
    if not images:
        raise DarknetError("no image matches this pattern", argument)
    return list(dict.fromkeys(images))
