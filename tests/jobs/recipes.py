"""Runs the code that the docs print."""

import importlib
import re
import secrets

from tests.test_docs import DOCS


def code_of(page, number=0):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), flags=re.DOTALL)[number]


def module_of(code, tmp_path, monkeypatch):
    """The crawl's process must be able to import it too."""
    name = f"recipe_{secrets.token_hex(4)}"
    (tmp_path / f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module(name)
