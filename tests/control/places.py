"""A crawl in a JOBDIR or in a database, behind one interface."""

from scrapy.settings import Settings

from scrapy_visitstate.control.dashboard.views import Views
from scrapy_visitstate.control.job.fingerprints import Fingerprints
from scrapy_visitstate.stores.choice import open_backend
from tests.control.command import Command, dashboard_of
from tests.disk.job import Job
from tests.shared.cluster import Cluster, SharedCommand

PLACES = "folder", "shared"


class Place:
    def __init__(self, kind, request, directory):
        crawl, capsys = map(request.getfixturevalue, ("crawl", "capsys"))
        self._processes = 2 if kind == "shared" else 1
        if kind == "shared":
            cluster = Cluster(crawl, request.getfixturevalue("postgres"))
            self.start, self.command = cluster.add, SharedCommand(cluster, capsys)
            self._settings = cluster.settings
        else:
            job = Job(crawl, directory)
            self.start, self.command = job.start, Command(job.folder, capsys)
            self._settings = {"JOBDIR": str(job.folder)}

    def start_all(self, seeds=(), **options):
        """Start the crawl, on two workers if it is shared."""
        return [self.start(seeds, **options) for _ in range(self._processes)]

    def run(self, seeds=(), **options):
        return self.start(seeds, **options).wait(check=False)

    def dashboard(self):
        return dashboard_of(None, *(f"--set={name}={to}" for name, to in self._settings.items()))

    def views(self):
        backend = open_backend(Settings(self._settings))
        return Views(backend, Fingerprints(Settings()), run=None)
