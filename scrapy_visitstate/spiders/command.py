"""Lists the sub-commands that crawl. Each imports its spider only when it runs."""

from .changes_command import changes
from .crawl_command import crawl
from .links_command import links

COMMANDS = [crawl, links, changes]
