"""Lists the sub-commands that crawl. Each imports its spider only when it runs."""

from ..control.cli.subcommand import SubCommand

COMMANDS: list[SubCommand] = []
