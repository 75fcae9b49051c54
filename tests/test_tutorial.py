"""The tutorial, done as it is written."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.runner import TIMEOUT

TUTORIAL = Path(__file__).parent.parent / "docs/tutorial.md"


def script_of(text):
    """A Python block goes to the file that the paragraph before it names."""
    lines = ["set -e"]
    for words, language, code in re.findall(
        r"((?:[^\n]+\n)+)\n```(sh|python)\n(.*?)```", text, re.DOTALL
    ):
        if language == "sh":
            lines.append(code)
            continue
        path = re.search(r"`(\S+\.py)`", words)[1]
        if is_mend := words.startswith("Mend the last line"):
            lines.append(f"sed '$d' {path} > rest && mv rest {path}")
        lines.append(f"cat >> {path} <<'END'\n{' ' * 8 * is_mend}{code}END")
    return "\n".join(lines)


def test_tutorial(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    text = TUTORIAL.read_text(encoding="utf-8")
    # On a busy machine, the crawl may not have begun after five seconds.
    script = script_of(text).replace("sleep 5", "until [ -s items.jsonl ]; do sleep 0.1; done")
    script = script.replace("8000", str(port)).replace("kill -9 $!", "kill -9 $!; wait $! || true")
    script = script.replace(
        "LOG_LEVEL", "TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False\nLOG_LEVEL"
    )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    environment |= {"no_proxy": "*", "PYTHONPATH": str(TUTORIAL.parent.parent)}
    with (tmp_path / "output").open("w+", encoding="utf-8") as file:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=tmp_path,
            env=environment,
            stdout=file,
            start_new_session=True,
        )
        try:
            assert shell.wait(TIMEOUT) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        file.seek(0)
        output = file.read()

    [table] = re.findall(r"```text\n(.*?)```", text, re.DOTALL)
    for said in (table, "crashed", "its callback raised TypeError", "Queued 3 requests again"):
        assert " ".join(said.split()) in " ".join(output.split())
    items = (tmp_path / "shop/items.jsonl").read_bytes().splitlines()
    assert len({json.loads(line)["url"] for line in items}) == 99
    paths = re.findall(r"GET (\S+)", (tmp_path / "server.log").read_text(encoding="utf-8"))
    assert sorted(paths[-4:]) == ["/", "/10.html", "/20.html", "/30.html"]
    assert len(paths) < 130
