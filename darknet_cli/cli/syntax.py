"""Darknet's syntax on top of Click.

Darknet takes flags anywhere on the line, and every verb of a family accepts the whole family's. The root command
sorts such a line into the order that Click expects: global flags, command, verb, the verb's flags, arguments.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from importlib import import_module
from pathlib import PurePath
from typing import Any, NamedTuple

import click

from darknet_cli.progress import note

HELP = click.Option(["-h", "--help"], is_flag=True)
ALIASES = {"help": "--help", "--version": "version", "-version": "version"}  # For a line's first word.
# hank-ai's other names for flags.
SYNONYMS = {"camera": "c", "threshold": "thresh", "nmsthresh": "nms", "noshow": "dontshow"}
# Scripts pass these everywhere to work round the C programs' windows and builds, or to ask for what we always do.
HARMLESS = [
    click.Option([name], is_flag=True)
    for name in (
        *("-dont_show", "-dontuse_opencv", "-cuda_debug_sync", "-fullscreen", "-check_mistakes"),
        *("-verbose", "-show_details", "-trace", "-colour", "-color", "-nocolour", "-nocolor", "-fuse"),
    )
]
# The C programs take these with many commands. Where they mean nothing here, they get a note and no error.
TOLERATED = [
    *(click.Option([name]) for name in ("-avgframes", "-avg", "-fps", "-w", "-height", "-http_post_host", "-gpus")),
    *(
        click.Option([name], is_flag=True)
        for name in ("-benchmark_layers", "-dontfuse", "-nofuse", "-random", "-heatmaps", "-heatmap", "-fp16", "-fp32")
    ),
]
_FILE_ORDER = [".data", ".cfg", ".weights"]


class Flag(NamedTuple):
    typed: str
    option: click.Option | None  # None if there is no such flag.
    value: str | None


class LazyGroup(click.Group):
    """A group whose table gives each command as a group, or as "module.function" under `cli`."""

    def __init__(self, table: Mapping[str, "str | LazyGroup"], **settings: Any) -> None:
        super().__init__(**settings)
        self.table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        entry = self.table.get(cmd_name)
        if not isinstance(entry, str):
            return entry
        module, function = entry.split(".")
        command: click.Command = getattr(import_module(f"darknet_cli.cli.{module}"), function)
        return command

    def enter(self, ctx: click.Context, word: str) -> click.Context:
        """The context of the command that `word` names."""
        names = {_plain(name): name for name in self.table}
        name = names.get(_plain(word), word)
        if (command := self.get_command(ctx, name)) is None:
            advice = "".join(f" Did you mean '{names[near]}'?" for near in get_close_matches(_plain(word), names, n=1))
            ctx.fail(f"No such command '{word}'.{advice}")
        return click.Context(command, ctx, name)


class Root(LazyGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        line = _tidied(args)
        if line and (first := ALIASES.get(line[0])):
            line[0] = first
        return super().parse_args(ctx, self._sorted(ctx, line) if line else line)

    def _sorted(self, root: click.Context, line: list[str]) -> list[str]:
        ctx, flags, words = self._find_command(root, line)
        if isinstance(ctx.command, LazyGroup) and words and not _has_unknown(flags):
            ctx = ctx.command.enter(ctx, words.pop(0))
        _refuse_unknown(ctx, flags, self._options(ctx.parent if ctx.parent not in (root, None) else ctx))

        path = ctx.command_path.removeprefix(root.command_path).split()
        if any(flag.option is HELP for flag in flags):
            return [*path, "--help"]
        if isinstance(ctx.command, LazyGroup):
            return path
        own = _index(ctx.command.params)
        common = {name: option for name, option in _index(self.params).items() if name not in own}
        for flag in flags:
            if _plain(flag.typed) not in own | common | _index(HARMLESS):
                note(f"{flag.typed} has no effect on `{' '.join(path)}`.")
        return [*_spell(flags, common), *path, *_spell(flags, own), "--", *_in_order(ctx.command, words)]

    def _find_command(self, root: click.Context, line: list[str]) -> tuple[click.Context, list[Flag], list[str]]:
        """Only the command knows which flags take a value, so try each word that could be it."""
        for name in (word for word in line if word in self.table):
            ctx = self.enter(root, name)
            flags, words = _split(ctx, line, self._options(ctx))
            if words[:1] == [name] or _has_unknown(flags[:1]):
                return ctx, flags, words[1:]
        flags, words = _split(root, line, self._options(root))
        if words and not _has_unknown(flags[: line.index(words[0])]):
            return self.enter(root, words[0]), flags, words[1:]
        return root, flags, []

    def _options(self, ctx: click.Context) -> dict[str, click.Option]:
        """Every flag that a command, or any verb of a family, accepts."""
        commands = [self, ctx.command]
        if isinstance(ctx.command, LazyGroup) and ctx.command is not self:
            commands += filter(None, (ctx.command.get_command(ctx, verb) for verb in ctx.command.table))
        return _index(
            [HELP, *HARMLESS, *TOLERATED, *(parameter for command in commands for parameter in command.params)]
        )


def _tidied(args: Sequence[str]) -> list[str]:
    """The line without the marks of where it was copied from."""
    line: list[str] = []
    # A script saved on Windows ends each line's last word with a carriage return.
    for word in (word.removesuffix("\r") for word in args if word != "\r"):
        if line[-1:] == ["-h"] and word.isdecimal():
            line[-1] = "-height"  # As in pjreddie's `demo`.
        if line[-1:] != ["-clear"] or word != "1":  # Many guides give that switch a value, which Darknet ignores.
            # Blogs and word processors turn a flag's hyphen into a dash.
            line.append(word if "--" in line else re.sub(r"^[\u2013\u2014](?=[A-Za-z_]+$)", "-", word))
    return line


def _plain(name: str) -> str:
    """What -dont_show, --dont-show and -dontshow have in common."""
    plain = name.replace("-", "").replace("_", "").lower()
    return SYNONYMS.get(plain, plain)


def _in_order(command: click.Command, words: list[str]) -> list[str]:
    """hank-ai's fork tells the data, cfg and weights files by their endings, and so takes them in any order."""
    names = [parameter.name for parameter in command.params if isinstance(parameter, click.Argument)]
    if names[:3] == ["data", "cfg", "weights"]:
        for count in (3, 2):
            by_suffix = {PurePath(word).suffix: word for word in words[:count]}
            if by_suffix.keys() == set(_FILE_ORDER[:count]):
                return [*map(by_suffix.__getitem__, _FILE_ORDER[:count]), *words[count:]]
    return words


def _index(parameters: Iterable[click.Parameter]) -> dict[str, click.Option]:
    return {_plain(name): option for option in parameters if isinstance(option, click.Option) for name in option.opts}


def _split(ctx: click.Context, line: list[str], options: Mapping[str, click.Option]) -> tuple[list[Flag], list[str]]:
    """The flags with their values, and the other words."""
    flags: list[Flag] = []
    words: list[str] = []
    rest = iter(line)
    for word in rest:
        if word == "--":
            words += rest
        elif not re.match(r"--?[^\W\d]", word):  # A negative number is no flag.
            words.append(word)
        else:
            name, equals, attached = word.partition("=")
            option, value = options.get(_plain(name)), attached if equals else None
            if option and option.is_flag and equals:
                ctx.fail(f"{name} takes no value.")
            if option and not option.is_flag and not equals and (value := next(rest, None)) is None:
                ctx.fail(f"{name} needs a value.")
            flags.append(Flag(name, option, value))
    return flags, words


def _has_unknown(flags: Sequence[Flag]) -> bool:
    return any(flag.option is None for flag in flags)


def _refuse_unknown(ctx: click.Context, flags: Sequence[Flag], options: Mapping[str, click.Option]) -> None:
    for flag in flags:
        if flag.option is None:
            guess = get_close_matches(_plain(flag.typed), options, n=1)
            advice = f" Did you mean {options[guess[0]].opts[0]}?" if guess else ""
            ctx.fail(f"No such flag {flag.typed}.{advice}")


def _spell(flags: Sequence[Flag], options: Mapping[str, click.Option]) -> list[str]:
    """Those of the flags that are among `options`, as Click knows them."""
    line = []
    for flag in reversed(flags):  # Of repeated flags Darknet takes the first, and Click the last.
        if option := options.get(_plain(flag.typed)):
            line += [option.opts[0]] if flag.value is None else [option.opts[0], flag.value]
    return line
