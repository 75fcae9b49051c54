"""Keeps ``spider.state`` from being lost when its file is cut short."""

import pickletools
from pathlib import Path

from ..common.logs import get_logger
from ..stores.folders import private

logger = get_logger(__name__)

STATE = "spider.state"
COPY = "spider.state.previous"


def guard_spider_state(folder: Path) -> None:
    """Keep a copy of a whole state, or go back to the copy. Call it before Scrapy loads it.

    Scrapy overwrites ``spider.state`` in place. If a kill or a full disk cuts that file short,
    every later run starts with no ``state`` attribute at all.
    """
    try:
        _guard(folder)
    except OSError as error:
        logger.warning("%s cannot be copied or restored: %s", folder / STATE, error)


def _guard(folder: Path) -> None:
    path = folder / STATE
    copy = folder / COPY
    if not path.exists():
        copy.unlink(missing_ok=True)
    elif _is_whole(state := path.read_bytes()):
        draft = folder / f"{COPY}-new"
        with open(draft, "wb", opener=private) as file:
            file.write(state)
        draft.replace(copy)
    else:
        logger.warning("%s was cut short. The state is as it was before the last run.", path)
        if copy.exists():
            path.write_bytes(copy.read_bytes())
        else:
            path.unlink()


def _is_whole(pickled: bytes) -> bool:
    try:
        for _ in pickletools.genops(pickled):  # Unlike loading, this runs none of the user's code.
            pass
    except ValueError:
        return False
    return True
