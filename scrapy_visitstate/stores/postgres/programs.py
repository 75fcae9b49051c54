"""Finds PostgreSQL's server programs. This module needs no driver."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import StoreRefused

_OLDEST = 12
#: Where Debian, Red Hat, Homebrew and Postgres.app keep them, off PATH.
_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
MISSING = (
    f"PostgreSQL's server programs, version {_OLDEST} or later, were not found. Install them, as "
    "with 'apt-get install postgresql', 'dnf install postgresql-server' or 'brew install "
    "postgresql', or put the folder that has initdb on PATH."
)


def installed_programs() -> dict[int, Path]:
    """Return each major version's folder: first the one on PATH, and then the newest."""
    on_path = shutil.which("initdb")
    usual = [folder for place in _USUAL_PLACES for folder in Path("/").glob(place)]
    found = dict(_with_versions([Path(on_path).resolve().parent] if on_path else []))
    for version, folder in dict(sorted(_with_versions(usual), reverse=True)).items():
        found.setdefault(version, folder)
    return found


def programs_for(data: Path) -> Path:
    """Return the programs that can open a data folder: those of the version that made it."""
    found = installed_programs()
    if not data.exists():
        if not found:
            raise StoreRefused(f"{MISSING} To use a server elsewhere, set VISITSTATE_STORE.")
        return next(iter(found.values()))
    needed = (data / "PG_VERSION").read_text(encoding="ascii", errors="replace").strip()
    if not needed.isdecimal() or int(needed) not in found:
        others = f"only {', '.join(map(str, found))}" if found else "no version"
        raise StoreRefused(
            f"{data} was made by PostgreSQL {needed}, and {others} is installed. Install that "
            f"version, as with 'apt-get install postgresql-{needed}', or convert the folder with "
            "pg_upgrade."
        )
    return found[int(needed)]


def _with_versions(folders: list[Path]) -> Iterator[tuple[int, Path]]:
    for folder in folders:
        with suppress(OSError):  # A package of the client has the folder, but no server in it.
            command = [str(folder / "postgres"), "--version"]
            said = subprocess.run(command, capture_output=True, check=False).stdout
            if (version := re.search(rb"\) (\d+)", said)) and int(version[1]) >= _OLDEST:
                yield int(version[1]), folder
