"""A classifier's data set: images, and the class that each one's path names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from darknet_cli.formats import cifar
from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, from_opencv, read_image
from darknet_cli.formats.paths import as_text
from darknet_cli.formats.problems import Kind, Problem

# Blanks and ASCII punctuation part words. `\w` would also part them at the vowel marks of many scripts.
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~]+")
_WORD_OR_NUMBER = re.compile(r"[^\s!-@\[-`{-~]+|[0-9]+")
_TOO_COMMON = re.compile(r"[0-9]+|[A-Za-z]")

Words = tuple[str, ...]


class ClassFinder:
    """A label is a whole word of the file's name, or else of its folder's: `unripe` is not `ripe`."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels = labels
        self._keeps_case = len({label.casefold() for label in labels}) < len(set(labels))
        self._exact = {self._plain(label): index for index, label in reversed(list(enumerate(labels)))}
        self._by_words: dict[re.Pattern[str], dict[Words, list[int]]] = {_WORD: {}, _WORD_OR_NUMBER: {}}
        for label, index in self._exact.items():
            for pattern, known in self._by_words.items():
                known.setdefault(tuple(pattern.findall(label)), []).append(index)
        self._longest = max(map(len, self._by_words[_WORD_OR_NUMBER]))

    def __call__(self, path: str) -> int:
        *_, above, folder, name = ["", "", *self._plain(path).replace("\\", "/").split("/")]
        stem = name.rpartition(".")[0] or name
        found = self._named_in(stem, _WORD)
        of_folder = self._named_in(folder, _WORD)
        if of_folder:
            # In `3/7.png` the 7 only numbers the file.
            found = [index for index in found if not self._labels[index].isdigit()]
        if not found and folder not in self._exact:
            # Names such as `cat001.jpg`. Numbers and single letters turn up in any name by chance.
            loose = self._named_in(stem, _WORD_OR_NUMBER)
            found = [index for index in loose if not _TOO_COMMON.fullmatch(self._labels[index])]
        if len(found) != 1 and len(of_folder) == 1 and (not found or of_folder[0] in found):
            return of_folder[0]
        found = found or of_folder
        # Layouts such as `cat/images/`.
        if not found and above in self._exact:
            return self._exact[above]
        if not found:
            raise Problem(Kind.NO_CLASS, "no label is a whole word of the file's name or of its folder's", path)
        if len(found) > 1:
            names = " and ".join(repr(self._labels[index]) for index in found[:3])
            raise Problem(Kind.TWO_CLASSES, f"the path names {names}", path)
        return found[0]

    def _plain(self, text: str) -> str:
        # macOS stores the accents in file names apart from their letters.
        text = unicodedata.normalize("NFC", as_text(text))
        return text if self._keeps_case else text.casefold()

    def _named_in(self, text: str, pattern: re.Pattern[str]) -> list[int]:
        """The labels among the words of `text`. One inside a longer one, as `dog` is in `hot dog`, does not count."""
        if text in self._exact:
            return [self._exact[text]]
        words, known = tuple(pattern.findall(text)), self._by_words[pattern]
        found, reached = set(), 0
        for start in range(len(words)):
            for stop in range(min(len(words), start + self._longest), max(start, reached), -1):
                if words[start:stop] in known:
                    found.update(known[words[start:stop]])
                    reached = stop
                    break
        return sorted(found)


@dataclass(frozen=True)
class ClassifiedImages:
    """Image files, or the records of CIFAR-10's binary batches."""

    labels: Sequence[str]
    paths: Sequence[str]
    # The index into `labels` of each image.
    classes: NDArray[np.intp]
    records: Sequence[cifar.Batch] = field(default=(), repr=False)

    @classmethod
    def read(cls, data: DataFile, key: str, labelled: bool = True) -> "ClassifiedImages":
        """The set that `key` names. Unless it is to be `labelled`, the paths need not name classes, and all get 0."""
        labels = data.names("labels")
        if batches := cifar.read_batches(data.file(key), training=key == "train", classes=len(labels)):
            paths = [f"{batch.path}#{index}" for batch in batches for index in range(len(batch.classes))]
            return cls(labels, paths, np.concatenate([batch.classes for batch in batches]).astype(np.intp), batches)
        paths = data.images(key)
        return cls.of(labels, paths, map(ClassFinder(labels), paths) if labelled else [0] * len(paths))

    @classmethod
    def of(cls, labels: Sequence[str], paths: Sequence[str], classes: Iterable[int]) -> "ClassifiedImages":
        return cls(labels, paths, np.fromiter(classes, np.intp, len(paths)))

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, index: int, channels: int = 3, at_least: tuple[int, int] | None = None) -> ImageArray:
        for batch in self.records:
            if index < len(batch.classes):
                return from_opencv(batch.images[index, ..., ::-1], channels)
            index -= len(batch.classes)
        return read_image(self.paths[index], channels, at_least)
