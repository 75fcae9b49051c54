"""What the command reports in one line."""

from ..stores.errors import hide_database_urls


class CommandError(Exception):
    exit_code = 1


class Misuse(CommandError):
    """The command line is wrong."""

    exit_code = 2

    def __init__(self, message: str) -> None:
        # A message may quote a misplaced argument, and that may have the database's password.
        super().__init__(hide_database_urls(message))
