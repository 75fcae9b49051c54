"""What a crawl has reported so far, read from the files that its process writes."""

import json
from types import SimpleNamespace


class Records:
    def __init__(self, directory):
        directory.mkdir(parents=True)
        self.records_path = directory / "records.jsonl"
        self.log_path = directory / "crawl.log"
        self.records_path.touch()
        self.log_path.touch()
        self._parsed = 0, []  # So many bytes, and their records. Threads replace it in one step.

    @property
    def items(self):
        return [each.item for each in self._read("item")]

    @property
    def fetched(self):
        """The URLs that reached the default spider's callback, sorted, with any repeats."""
        return sorted(item["url"] for item in self.items)

    @property
    def errbacks(self):
        """Each has url, name, classes (all base names), message, status, origin, reason, time."""
        return self._read("errback")

    @property
    def failed(self):
        """The name of the exception for each URL that failed. None may have failed twice."""
        errbacks = self.errbacks
        names = {errback.url: errback.name for errback in errbacks}
        assert len(names) == len(errbacks), "An errback was called twice for one URL"
        return names

    def signals(self, name):
        """Each has time, and the signal's arguments as text."""
        return [signal for signal in self._read("signal") if signal.name == name]

    @property
    def lookups(self):
        """Each has name, start and end."""
        return self._read("lookup")

    def dials(self, site):
        """The attempts to connect to *site*, each with a start. A server cannot log refusals."""
        target = (site.address, site.port)
        return [dial for dial in self._read("dial") if (dial.address, dial.port) == target]

    @property
    def error(self):
        """The exception that stopped the crawl, with name, classes and message, or None."""
        return next(iter(self._read("error")), None)

    @property
    def stats(self):
        """The final stats. A crawl that was killed has none."""
        return next((each.stats for each in self._read("stats")), {})

    def stats_under(self, prefix):
        stats = self.stats.items()
        return {key.removeprefix(prefix): value for key, value in stats if key.startswith(prefix)}

    @property
    def reason(self):
        return self.stats.get("finish_reason")

    @property
    def opened_at(self):
        return self.signals("spider_opened")[0].time

    @property
    def duration(self):
        """How long the spider was open, which leaves out the start-up of the process."""
        return self.signals("spider_closed")[0].time - self.opened_at

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def logged(self, *fragments, level=None):
        """The lines of the log that contain all the fragments."""
        if level:
            fragments += (f"] {level}: ",)
        return [line for line in self.log.splitlines() if all(part in line for part in fragments)]

    def _read(self, kind):
        size, records = self._parsed
        with self.records_path.open("rb") as file:
            file.seek(size)
            *lines, unfinished = file.read().split(b"\n")
            records = records + [json.loads(line) for line in lines]
            self._parsed = file.tell() - len(unfinished), records
        return [SimpleNamespace(**fields) for found, fields in records if found == kind]
