"""Runs one sub-command, and turns what goes wrong into one line and an exit code."""

import difflib
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import NoReturn

from scrapy.settings import BaseSettings

from ...feature_list import feature_modules
from ...seeds.reader import SeedFileError
from ...stores.errors import STORE_ERRORS, explain
from ..errors import CommandError, Misuse
from . import adding, export, orders, questions
from .arguments import COMMON
from .subcommand import Call, SubCommand
from .terminal import Terminal

PROGRAM = "scrapy visitstate"


def sub_commands() -> dict[str, SubCommand]:
    """Collect the built-in sub-commands and those of the features, in the order of the help."""
    modules = [questions, orders, adding, export, *feature_modules("command")]
    return {each.name: each for module in modules for each in getattr(module, "COMMANDS", ())}


def main(words: list[str], settings: BaseSettings) -> int:
    terminal = Terminal()
    try:
        commands = sub_commands()
        options = _parse(words, commands)
        _apply_settings(options, settings)
        exit_code = commands[options.command].handler(Call(options, settings, terminal))
        sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`. Python would try to flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as interruption:
        terminal.warn(f"Interrupted. {interruption}".strip())
        return 130
    except (CommandError, SeedFileError, *STORE_ERRORS) as error:
        terminal.warn(f"{PROGRAM}: error: {explain(error)}")
        return error.exit_code if isinstance(error, CommandError) else 1
    return exit_code or 0


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Misuse(f"{message}. See {self.prog} --help.")


def _parse(words: list[str], commands: dict[str, SubCommand]) -> Namespace:
    parser = _Parser(
        prog=PROGRAM, description="Crawl a site with no code, or see and steer a crawl."
    )
    group = parser.add_subparsers(dest="command", title="sub-commands", metavar="SUB-COMMAND")
    for command in commands.values():
        sub_parser = group.add_parser(
            command.name,
            prog=f"{PROGRAM} {command.name}",
            help=command.summary,
            description=command.summary,
            allow_abbrev=False,
        )
        for argument in [*command.arguments, *(COMMON if command.takes_job else ())]:
            sub_parser.add_argument(*argument.names, **argument.details)

    first = next(iter(words), "")
    if first not in (*commands, "-h", "--help"):
        if first.startswith("-"):
            parser.error(f"The sub-command comes before {first}")
        if not first:
            parser.error(f"Name a sub-command: {', '.join(commands)}")
        parser.error(f"There is no sub-command {first!r}{_suggestion(first, commands)}")
    options, unknown = parser.parse_known_args(words)
    if unknown:
        _refuse(group.choices[first], unknown[0])
    return options


def _refuse(parser: ArgumentParser, word: str) -> NoReturn:
    if not word.startswith("-"):
        parser.error(f"{word!r} is one argument too many; a pattern needs quotes")
    known = re.findall(r"--[\w-]+", parser.format_help())
    parser.error(f"There is no option {word}{_suggestion(word.partition('=')[0], known)}")


def _suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f" (did you mean {near}?)" for near in difflib.get_close_matches(word, known, 1))


def _apply_settings(options: Namespace, settings: BaseSettings) -> None:
    for assignment in options.set or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise Misuse(f"-s takes NAME=VALUE, not {assignment!r}.")
        try:
            settings.set(name, value, priority="cmdline")
        except (ValueError, TypeError, AttributeError):
            raise Misuse(f"{name} takes a dict, written as JSON.") from None
