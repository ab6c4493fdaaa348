"""Typed options, read from a cfg section as a class's annotations describe them."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, NamedTuple, NewType, Union, get_args, get_origin, get_type_hints

from darknet_cli.errors import DarknetError
from darknet_cli.formats.cfg import Section
from darknet_cli.formats.paths import locate
from darknet_cli.graph.activation import Activation
from darknet_cli.layers.activations import NAMED_ACTIVATIONS

LayerRef = NewType("LayerRef", int)
"""The index of an earlier layer. In the cfg, a negative number counts back from the current one."""

_REQUIRED: Any = object()
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+")
# Arithmetic, a multiplier such as 10k or 50%, a stray character among digits, or a list that lacks a comma.
_GOES_ON = re.compile(r"\s*(?:[-+*/^x×]\s*[0-9(.]|[%kKmM](?![a-zA-Z])|[-+.]?[0-9])|[^\s,][0-9]")
_COMMENT = re.compile(r";|//")
_LARGEST_INTEGER = 2**31 - 1
_LARGEST_FLOAT = 3e38


class Option(NamedTuple):
    key: str | None
    default: Any
    minimum: float | None
    maximum: float | None


def option(
    key: str | None = None, default: Any = _REQUIRED, minimum: float | None = None, maximum: float | None = None
) -> Any:
    """Declare an attribute that the cfg sets, under the attribute's own name unless `key` gives another.

    The annotation says how to read it: int, float, bool, str, a Literal of words, Activation, LayerRef, Path,
    tuple[one of those, ...], and any of them `| None`. A default that is a string is read as the cfg's text would be.
    """
    return Option(key, default, minimum, maximum)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause that offers the closest known word, if any is close."""
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]}?" if close else ""


class Options:
    """Reads the `option` attributes of a subclass, and accounts for every other key of the section."""

    ignored: ClassVar[tuple[str, ...]] = ()
    """Keys that Darknet knows, and that have no effect on results."""

    refused: ClassVar[tuple[str, ...]] = ()
    refused_in_training: ClassVar[tuple[str, ...]] = ()
    """Keys that would change results but are not implemented. Any value but 0 is an error."""

    def __init__(self, section: Section, warnings: list[DarknetError], index: int = -1) -> None:
        self.section, self.index, self._warnings = section, index, warnings
        options = declared_options(type(self))  # type: ignore[arg-type]  # mypy thinks a class unhashable.
        known = {*options, *self._keys("ignored"), *self._keys("refused"), *self._keys("refused_in_training")}
        for key in section.entries:
            if key not in known:
                self.warn(f"[{section.name}] has no key {key}, so it is ignored{suggestion(key, known)}", key)
        for key, (name, kind, declared) in options.items():
            setattr(self, name, self._read(key, kind, declared))
        self._refuse("refused", "is not supported")
        self.check()

    def check(self) -> None:
        """Settle and verify what depends on several options."""

    def check_trainable(self) -> None:
        self._refuse("refused_in_training", "is not supported in training")

    def given(self, key: str) -> bool:
        return key in self.section.entries

    def error(self, message: str, key: str | None = None) -> DarknetError:
        return self.section.error(message, key)

    def warn(self, message: str, key: str | None = None) -> None:
        self._warnings.append(self.error(message, key))

    def _keys(self, group: str) -> tuple[str, ...]:
        return _inherited_keys(type(self), group)  # type: ignore[arg-type]

    def _refuse(self, group: str, verdict: str) -> None:
        for key in self._keys(group):
            if self.given(key) and self._read(key, float, option()):
                raise self.error(f"{key}= in [{self.section.name}] {verdict}; remove the line", key)

    def _read(self, key: str, kind: Any, declared: Option) -> Any:
        if self.given(key):
            text = self.section.entries[key].text
        elif declared.default is _REQUIRED:
            raise self.error(f"[{self.section.name}] needs {key}=")
        elif isinstance(declared.default, str):
            text = declared.default
        else:
            return declared.default
        try:
            return self._parse(text if kind is Path else _COMMENT.split(text)[0].strip(), kind, key, declared)
        except ValueError as problem:
            raise self.error(f"{key}={text[:60]}: {problem}", key) from None

    def _parse(self, text: str, kind: Any, key: str, declared: Option) -> Any:
        if kind in (int, float, bool, LayerRef):
            if (joined := "".join(text.split())) != text and _NUMBER.fullmatch(joined):
                self.warn(f"in {key}=, {text[:40]!r} is read as {joined[:40]}, as in Darknet; is a comma missing?", key)
                text = joined
            elif (leading := _leading_number(text, kind is float)) != text:
                advice = "; set stride_x= and stride_y= for two strides" * (key == "stride")
                self.warn(f"{key}= takes one number, so {text[:40]!r} is read as {leading}, as in Darknet{advice}", key)
                text = leading
            number = _number(text, declared) if kind is float else self._integer(text, key, declared)
            return self._layer_index(int(number)) if kind is LayerRef else kind(number)
        if get_origin(kind) is tuple:
            items = text.rstrip(", \t").split(",")
            return tuple(self._parse(item.strip(), get_args(kind)[0], key, declared) for item in items)
        if get_origin(kind) is Literal:
            return _word(text, get_args(kind))
        if kind is Activation:
            return NAMED_ACTIVATIONS[_word(text, tuple(NAMED_ACTIVATIONS))]
        return Path(locate(text, self.section.path)) if kind is Path else text

    def _integer(self, text: str, key: str, declared: Option) -> int:
        number = _number(text, declared)
        if abs(number) > _LARGEST_INTEGER:
            raise ValueError(f"the limit is {_LARGEST_INTEGER:,}")
        if "e" in text.lower():
            raise ValueError(f"write {number:.0f} in full, as Darknet stops reading a whole number at the e")
        if number != int(number):
            self.warn(f"{key}= takes whole numbers, so {text} is read as {int(number)}", key)
        return int(number)

    def _layer_index(self, number: int) -> int:
        index = number + self.index if number < 0 else number
        if not 0 <= index < self.index:
            raise ValueError(f"this is layer {self.index}, and {number} does not name an earlier one")
        return index


def _leading_number(text: str, is_float: bool) -> str:
    """Darknet reads a number and skips the rest. So do we, unless the rest seems to be part of the value."""
    if not (number := _NUMBER.match(text)) or _THOUSANDS.fullmatch(text):
        return text
    rest = text[number.end() :]
    if re.match(r",[0-9]", rest) and is_float and "." not in number[0]:
        return text  # A decimal comma.
    return text if _GOES_ON.match(rest) else number[0]


def _number(text: str, declared: Option) -> float:
    if not _NUMBER.fullmatch(text):
        hint = "; decimals take a point, not a comma" if _NUMBER.fullmatch(text.replace(",", ".")) else ""
        if _THOUSANDS.fullmatch(text):
            hint = "; write it without commas"
        raise ValueError(f"{text[:40]!r} is not a number{hint}")
    number = float(text)
    if abs(number) > _LARGEST_FLOAT:
        raise ValueError("the number is too large")
    if declared.minimum is not None and number < declared.minimum:
        raise ValueError(f"it must be at least {declared.minimum:,}")
    if declared.maximum is not None and number > declared.maximum:
        raise ValueError(f"it must be at most {declared.maximum:,}")
    return number


def _word(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise ValueError(f"it must be one of {', '.join(sorted(choices))}{suggestion(text, choices)}")
    return text


@cache
def declared_options(owner: type) -> dict[str, tuple[str, Any, Option]]:
    """The attribute, type and declaration behind each key."""
    options = {}
    for name, kind in get_type_hints(owner).items():
        if isinstance(declared := getattr(owner, name, None), Option):
            if get_origin(kind) in (Union, UnionType):
                (kind,) = set(get_args(kind)) - {NoneType}
            options[declared.key or name] = name, kind, declared
    return options


@cache
def _inherited_keys(owner: type, group: str) -> tuple[str, ...]:
    return tuple(key for ancestor in owner.__mro__ for key in vars(ancestor).get(group, ()))
