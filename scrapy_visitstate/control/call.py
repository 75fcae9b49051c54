"""One use of the command."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scrapy.settings import BaseSettings

from ..stores.postgres.location import Location
from .terminal import Terminal, to_json


@dataclass(frozen=True)
class Call:
    options: Namespace
    settings: BaseSettings
    #: A JOBDIR, or a shared crawl.
    place: Path | Location
    terminal: Terminal

    def answer(self, data: Any, for_people: str | Callable[[], None]) -> None:
        if self.options.json:
            self.terminal.write(to_json(data))
        elif isinstance(for_people, str):
            self.terminal.say(for_people)
        else:
            for_people()
