"""What a job's folder has beside its database, for the crawl and the command to agree on."""

import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from .errors import is_disk_full

#: The folder of a job's own PostgreSQL.
SERVER = "visitstate-postgres"
#: The folder of ``scrapy visitstate run``. Each worker's JOBDIR is in it, under its number.
WORKERS = "visitstate-workers"
#: In that folder, a file for each feed that has been begun in the job's current edition.
BEGUN_FEEDS = "feeds"
#: In any JOBDIR, the items that have yet to be delivered, or that a later run delivers again.
SPOOLS = "visitstate-feeds"
#: In a worker's JOBDIR, its latest stats.
STATS = "stats.json"
#: The environment variable in which a launcher tells its workers how many they are.
WORKER_COUNT = "SCRAPY_VISITSTATE_WORKERS"
#: The one in which it gives them a name for this launch.
LAUNCH_NAME = "SCRAPY_VISITSTATE_LAUNCH"
MAX_WORKERS = 256
#: PostgreSQL crashes if it cannot begin a new file of its write-ahead log, which takes 16 MB.
SERVER_ROOM = 20 * 2**20
_TRIAL_BYTES = 2**16

_EXTENSION = re.compile(r"(\.\w+(\.(gz|bz2|xz|lzma))?)?\Z")


class WorkerFolder(NamedTuple):
    job: Path
    number: int

    @classmethod
    def parse(cls, jobdir: Path) -> "WorkerFolder | None":
        is_one = jobdir.parent.name == WORKERS and jobdir.name.isdecimal()
        return cls(jobdir.parent.parent, int(jobdir.name)) if is_one else None

    @classmethod
    def all_in(cls, job: Path) -> "list[WorkerFolder]":
        return sorted(filter(None, map(cls.parse, (job / WORKERS).glob("*"))))

    @property
    def path(self) -> Path:
        return self.job / WORKERS / str(self.number)


def has_server(folder: Path) -> bool:
    return (folder / SERVER / "data").exists()


def has_undelivered_items(jobdir: Path) -> bool:
    return any((jobdir / SPOOLS).glob("*.json"))


def worker_mark(number: int) -> str:
    return f"-worker{number}"


def numbered(name: str, number: int) -> str:
    """Return a worker's own version of a path or a URI, such as items-worker2.jsonl.gz."""
    return _EXTENSION.sub(rf"{worker_mark(number)}\g<0>", name, count=1)


def private(path: str | Path, flags: int) -> int:
    """An ``opener`` for ``open()``: the file is its owner's alone, even if it exists already."""
    descriptor = os.open(path, flags, 0o600)
    # A terminal, a pipe or /dev/null is not this program's to change.
    if os.name == "posix" and stat.S_ISREG(os.fstat(descriptor).st_mode):
        with suppress(OSError):  # Some file systems have no modes.
            os.fchmod(descriptor, 0o600)
    return descriptor


def make_private_folder(path: Path) -> None:
    """Make one of the package's own folders, and close it to others even if it exists."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(OSError):
        path.chmod(0o700)


def copy_spider_state(source: Path, target: Path) -> None:
    """Copy ``spider.state`` from one JOBDIR to another."""
    state = (source / "spider.state").read_bytes()
    with open(target / "spider.state", "wb", opener=private) as file:
        file.write(state)


def launch_name() -> str:
    """Empty unless ``scrapy visitstate run`` has started this process."""
    return os.environ.get(LAUNCH_NAME, "")


def has_room(folder: Path, needed: int = 0) -> bool:
    """True unless the folder is known to be full, or to have less than ``needed`` bytes free."""
    try:
        with TemporaryFile(dir=folder) as trial:  # The free space does not show a quota.
            trial.write(bytes(_TRIAL_BYTES))
        return shutil.disk_usage(folder).free >= needed
    except OSError as error:
        return not is_disk_full(error)
