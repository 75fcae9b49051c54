"""Knows which record has each page's latest body, so that an unchanged page is not stored again."""

from pathlib import Path

from scrapy import Request

from ...common.logs import get_logger
from ...frontier.store import RowKey, Store
from ...frontier.tables import Table
from . import privacy
from .files import OPEN, files_in, members
from .records import KEY, Capture, Original, parse, validators_in

logger = get_logger(__name__)

#: In the order in which a server heeds them.
CONDITIONS = "If-None-Match", "If-Modified-Since"


class Originals:
    """Its rows are committed with the frontier, and so always after the records that they name."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._table = Table(store, "warc")
        self._folder = folder

    def row(self, key: str) -> RowKey:
        return self._table.row(key)

    def get(self, key: str) -> Original | None:
        """Return None too if its file is not in the folder, which must replay by itself."""
        if (row := self._table.get(key)) is None:
            return None
        original = Original(*row)
        names = original.file, original.file + OPEN
        return original if any((self._folder / name).exists() for name in names) else None

    def standing_for(self, request: Request, key: str) -> Original | None:
        """Return the original that a 304 would vouch for."""
        condition = next(filter(None, map(request.headers.get, CONDITIONS)), None)
        if condition is None or (original := self.get(key)) is None:
            return None
        return original if condition.decode("latin-1") in original.validators else None

    def same_as(self, capture: Capture) -> Original | None:
        original = self.get(capture.key) if _is_whole_page(capture) else None
        return original if original and original.digest == capture.digest else None

    def note(self, capture: Capture, file: str, same_as: Original | None) -> None:
        if _is_whole_page(capture):
            original = same_as or Original(
                file, capture.record_id, capture.date, capture.digest, []
            )
            validators = validators_in(capture.received)
            self._table.put(capture.key, original._replace(validators=validators))

    def note_file(self, name: str) -> None:
        self._table.put(name, True)

    def read_unknown_files(self) -> None:
        """Take in what other jobs, and crawls without one, have left in the folder."""
        for path in files_in(self._folder):
            if path.suffix == OPEN or self._table.get(path.name):
                continue
            logger.info("Reading %s, to tell which pages are unchanged", path)
            for member in members(path):
                record = parse(member.content)
                fields = record.fields
                if fields["WARC-Type"] == "response" and record.status == 200:
                    validators = validators_in(privacy.pairs(record.headers))
                    found = fields["WARC-Record-ID"], fields["WARC-Date"]
                    original = Original(
                        path.name, *found, fields["WARC-Payload-Digest"], validators
                    )
                    if "WARC-Truncated" not in fields:
                        self._table.put(fields[KEY], original)
            self.note_file(path.name)


def _is_whole_page(capture: Capture) -> bool:
    return capture.response.status == 200 and not capture.truncation
