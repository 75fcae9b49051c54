"""A PostgreSQL inside a job's folder, which runs for as long as any process uses it."""

import fcntl
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..errors import StoreRefused
from ..folders import MAX_WORKERS, SERVER, make_private_folder, private
from . import keeper
from .keeper import CHANGING, KEEPER, RUNNING, USERS, is_locked, locked
from .programs import programs_for

_ROLE, _PORT = "visitstate", 5432
_SOCKET = f".s.PGSQL.{_PORT}"
#: The limit on a socket's path is 103 bytes on macOS, and 107 on Linux.
_LONGEST_SOCKET_PATH = 103
_SETTINGS = {
    "listen_addresses": "",
    "port": _PORT,
    # The server works in its data folder, so this is short wherever the job is.
    "unix_socket_directories": ".",
    "unix_socket_permissions": "0700",
    # Two for each worker, and some for commands.
    "max_connections": 2 * MAX_WORKERS + 30,
}
_INITDB = "-U", _ROLE, "--auth-local=trust", "--auth-host=reject", "-E", "UTF8", "--no-locale"
#: On Linux, an open folder has a short path here, which needs no rights on the folders above it.
_DESCRIPTORS = Path("/proc/self/fd")
#: After a crash, the server first replays its log.
_START_TIMEOUT = 600.0


class PrivateServer:
    """Keeps the server running from ``start`` until ``close``, or until this object is dropped."""

    def __init__(self, job: Path) -> None:
        self._folder = job.absolute() / SERVER
        self._data, self._log = self._folder / "data", self._folder / "log"
        self._url = ""
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close)

    def start(self) -> str:
        """Make and start the server if need be, and return its URL once it answers."""
        if not self._data.exists():
            programs_for(self._data)  # If there are none, no folder is left behind.
            make_private_folder(self._folder)
        for name in (CHANGING, USERS, RUNNING, KEEPER):
            (self._folder / name).touch(0o600)
        with locked(self._folder / CHANGING) as changing:
            if not self._data.exists():
                self._create(changing)
            if not self._url:
                self._resources.callback(_stop_if_unused, self._folder)
                self._resources.enter_context(locked(self._folder / USERS, fcntl.LOCK_SH))
                # The empty hostaddr keeps PGHOSTADDR from leading elsewhere.
                host = quote(os.fsencode(self._socket_folder()), safe="")
                self._url = f"postgresql://{_ROLE}@/postgres?host={host}&port={_PORT}&hostaddr="
            if not is_locked(self._folder / KEEPER):
                self._start_keeper()
            self._wait_until_ready()
        return self._url

    def start_if_dead(self) -> None:
        if not (is_locked(self._folder / RUNNING) and is_locked(self._folder / KEEPER)):
            self.start()

    def close(self) -> None:
        """Let go of the server. It has stopped on return, unless another process uses it."""
        self._url = ""
        self._resources.close()

    def _create(self, lock: int) -> None:
        """Make the data folder, which appears whole or not at all."""
        draft = self._folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(0o700)
        if self._run("initdb", draft, lock, *_INITDB):
            raise self._failure("cannot be made")
        draft.rename(self._data)

    def _socket_folder(self) -> Path:
        # libpq would take a comma for the end of one host.
        path = os.fsencode(self._data / _SOCKET)
        if len(path) <= _LONGEST_SOCKET_PATH and path.isascii() and b"," not in path:
            return self._data
        if _DESCRIPTORS.is_dir():
            return _DESCRIPTORS / str(_open_folder(self._data, self._resources))
        temporary = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="visitstate"))
        (link := Path(temporary, "data")).symlink_to(self._data)
        return link

    def _start_keeper(self) -> None:
        with locked(self._folder / KEEPER) as lock:
            command = [sys.executable, "-I", keeper.__file__, str(self._folder), str(lock)]
            self._detached(command, pass_fds=[lock])

    def _wait_until_ready(self) -> None:
        deadline, has_tried = time.monotonic() + _START_TIMEOUT, False
        while True:
            if not is_locked(self._folder / RUNNING):
                if has_tried:
                    raise self._failure("does not start")
                has_tried = True
                self._start_server()
            elif "ready" in map(str.strip, keeper.server_facts(self._folder)[-1:]):
                return
            elif time.monotonic() > deadline:
                raise self._failure(f"has not started in {_START_TIMEOUT:g} s")
            time.sleep(keeper.POLL)

    def _start_server(self) -> None:
        with locked(self._folder / RUNNING) as lock:
            # No server is alive, but the process id in these may be another program's by now.
            for name in ("postmaster.pid", f"{_SOCKET}.lock"):
                (self._data / name).unlink(missing_ok=True)
            options = " ".join(f"--{name}={value}" for name, value in _SETTINGS.items())
            self._run("pg_ctl", self._data, lock, "start", "--no-wait", "--silent", "-o", options)

    def _run(self, program: str, data: Path, lock: int, *arguments: str) -> int:
        """Run a program of the server, which inherits the lock. Return its exit code."""
        path = programs_for(self._data) / program
        with ExitStack() as stack:
            descriptors, account = [lock], {}
            if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
                account = _account_for(data)
                descriptors.append(_open_folder(data, stack))
                data = _DESCRIPTORS / str(descriptors[-1])
            try:
                command = [str(path), "-D", str(data), *arguments]
                return self._detached(command, pass_fds=descriptors, **account)
            except PermissionError as error:
                raise StoreRefused(
                    f"{path} cannot be run ({error.strerror}). Under root it runs as the user "
                    "postgres or nobody, so install it where all users can run it."
                ) from None

    def _detached(self, command: list[str], **options: Any) -> int:
        """Run a program out of reach of Ctrl-C, since the workers need the server to stop."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PG")}
        # With no valid locale, as under cron, PostgreSQL does not start on macOS.
        environment["LC_ALL"] = "C"
        with open(self._log, "ab", opener=private) as log:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.call(
                command, cwd="/", env=environment, start_new_session=True, **streams, **options
            )

    def _failure(self, what: str) -> StoreRefused:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - 2000))
            lines = log.read().decode(errors="replace").strip().splitlines()
        said = " ".join(" ".join(lines[-4:]).split())
        return StoreRefused(f"The PostgreSQL in {self._folder} {what}. Its log ends: {said}")


def _stop_if_unused(folder: Path) -> None:
    with suppress(FileNotFoundError), locked(folder / CHANGING):
        keeper.stop_if_unused(folder)


def _open_folder(folder: Path, stack: ExitStack) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    stack.callback(os.close, descriptor)
    return descriptor


def _account_for(data: Path) -> dict[str, Any]:
    """Return the arguments with which root starts a program as the data's owner."""
    if not _DESCRIPTORS.is_dir():
        raise StoreRefused("PostgreSQL does not run as root. Run this command as another user.")
    if data.stat().st_uid == 0:  # It is new, or root has copied it.
        user = _unprivileged_user()
        for path in (*data.rglob("*"), data):
            os.chown(path, *user, follow_symlinks=False)
    owner = data.stat()
    return {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}


def _unprivileged_user() -> tuple[int, int]:
    try:
        return pwd.getpwnam("postgres")[2:4]
    except KeyError:
        nobody = pwd.getpwnam("nobody")
        return nobody.pw_uid, nobody.pw_gid
