"""Where a shared crawl is. This module needs no driver, and never shows a password."""

from dataclasses import dataclass, field
from urllib.parse import unquote

from ...common.text import printable
from ..errors import StoreRefused

SCHEMA_PREFIX = "visitstate_"
#: PostgreSQL cuts a name at 63 bytes.
MAX_NAME_BYTES = 63 - len(SCHEMA_PREFIX)


@dataclass(frozen=True)
class Database:
    url: str = field(repr=False)
    #: What to call it, if its URL would say nothing to the user.
    label: str = ""

    def __post_init__(self) -> None:
        if not (
            isinstance(self.url, str) and self.url.startswith(("postgresql://", "postgres://"))
        ):
            raise StoreRefused(
                "VISITSTATE_STORE must be a URL such as postgresql://user:password@host/database."
            )
        # Part of such a password would be taken for a host or a database, and named in errors.
        rest = self.url.partition("://")[2]
        user = rest.partition("@")[0] if "@" in rest else ""
        if rest.count("@") > 1 or "/" in user or "?" in user:
            raise StoreRefused(
                "In the user name, password and options of VISITSTATE_STORE, write @ as %40, "
                "/ as %2F and ? as %3F."
            )

    def __str__(self) -> str:
        if self.label:
            return self.label
        scheme, _, rest = self.url.partition("://")
        server, slash, name = rest.rpartition("@")[2].partition("?")[0].partition("/")
        # With no host after it, user:password would pass for host:port.
        hosts = (each.rpartition(":") for each in server.split(","))
        server = ",".join(
            host if colon and not port.rstrip("]").isdigit() else host + colon + port
            for host, colon, port in hosts
        )
        return printable(f"{scheme}://{server}{slash}{unquote(name)}", limit=200)


@dataclass(frozen=True)
class Location:
    database: Database
    crawl: str

    def __post_init__(self) -> None:
        name = self.crawl
        if "://" in name:  # It may have a password.
            raise StoreRefused("A crawl's name cannot be a URL. That belongs in VISITSTATE_STORE.")
        if not (name and name.isprintable() and len(name.encode()) <= MAX_NAME_BYTES):
            raise StoreRefused(
                f"A crawl cannot be called {name!r}. Set VISITSTATE_CRAWL to a name of 1 to "
                f"{MAX_NAME_BYTES} bytes of printable text."
            )

    @property
    def schema(self) -> str:
        return SCHEMA_PREFIX + self.crawl

    def __str__(self) -> str:
        return f"{self.crawl} at {self.database}"
