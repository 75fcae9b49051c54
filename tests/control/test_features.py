"""The command and the dashboard know of a feature only through the list of features."""

import ast
from pathlib import Path

from scrapy.settings import Settings

from scrapy_visitstate import control, feature_list
from scrapy_visitstate.control.dashboard import metrics
from scrapy_visitstate.control.dashboard.views import Views
from scrapy_visitstate.control.job.fingerprints import Fingerprints
from scrapy_visitstate.stores.choice import open_backend
from tests.control.command import make_job, pages, plant_tasks_and_revisits


def views_of(folder):
    return Views(open_backend({"JOBDIR": folder}), Fingerprints(Settings()), run=None)


def test_control_imports_no_feature():
    imports = [
        f"{path.name}: {node.module}"
        for path in Path(control.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        and {"features", "tasks", "workers"} & set((node.module or "").split("."))
    ]
    assert imports == []


def test_a_feature_that_is_not_listed_takes_its_parts_along(command, monkeypatch):
    make_job(command.folder, pages("a.test", 2))
    plant_tasks_and_revisits(command.folder)
    assert {"tasks", "revisit_pages"} <= command.json("status").keys()
    assert {"tasks", "traps"} <= views_of(command.folder).overview({}).keys()

    monkeypatch.setattr(feature_list, "FEATURES", ())
    for name in ("tasks", "traps", "revisit", "log", "report", "retry", "run", "copy", "drop"):
        assert f"no sub-command {name!r}" in command.error(name, code=2)
    assert "2 queued" in command("status")
    assert not {"tasks", "revisit_pages"} & command.json("status").keys()
    assert command.json("why", "https://a.test/0")["status"] == "queued"
    views = views_of(command.folder)
    assert not {"tasks", "traps"} & views.overview({}).keys()
    assert b'visitstate_requests{state="queued"} 2.0' in metrics.render(views.status())
