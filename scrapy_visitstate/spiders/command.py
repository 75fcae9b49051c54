"""Lists the sub-commands that crawl. Each imports its spider only when it runs."""

from ..control.cli.subcommand import SubCommand
from .links_command import links

COMMANDS: list[SubCommand] = [links]
