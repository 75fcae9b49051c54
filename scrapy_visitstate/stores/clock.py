"""A crawl's own time, which never runs backwards and carries on from run to run."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Reading(NamedTuple):
    """One moment, on the crawl's clock and on the machine's."""

    crawl: float
    wall: float
    uptime: float
    #: Identifies the boot that ``uptime`` counts from, or is empty if the system does not say.
    boot: str


def read(crawl_time: float) -> Reading:
    return Reading(crawl_time, time.time(), _uptime(), _BOOT)


def resume(last: Reading | None) -> Callable[[], float]:
    """Return a clock that goes on from the reading, by the time that has truly passed."""
    if last is None:
        start = time.time()
    elif _BOOT and last.boot == _BOOT:
        start = last.crawl + max(0.0, _uptime() - last.uptime)  # No change of date affects this.
    else:
        start = last.crawl + max(0.0, time.time() - last.wall)
    offset = start - time.monotonic()
    return lambda: time.monotonic() + offset


def steady() -> float:
    """Like ``time.monotonic``, but where the system can, it also runs while the machine sleeps."""
    return _uptime() if _BOOT else time.monotonic()


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) if _BOOT else 0.0


def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
    except OSError:
        return ""


_BOOT = _boot()
