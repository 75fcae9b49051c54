"""Keeps the folder of ``--out`` to one command with one set of seeds and bounds."""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..exceptions import ConfigurationError
from .plan import Plan

_LABEL = "visitstate.json"
_DRAFT = f"{_LABEL}.new"
#: What a file manager or git leaves in a folder that is otherwise empty.
_HARMLESS = {_DRAFT, ".DS_Store", ".gitignore", ".gitkeep", "Thumbs.db"}
#: The file in which each command has its results.
RESULTS = {"crawl": "pages.jsonl", "changes": "changes.jsonl", "links": "links.jsonl"}
_ADVICE = "Give --out a new or empty folder"


def claim_folder(command: str, plan: Plan) -> bool:
    """Label a new, empty or released folder, and return True. Otherwise check its label.

    Raise ConfigurationError if that differs.
    """
    assert plan.out is not None
    assert plan.jobdir is not None
    out, wanted = plan.out, _label(command, plan)
    try:
        if not (out / _LABEL).exists():
            out.mkdir(parents=True, exist_ok=True)
            if other := min({each.name for each in out.iterdir()} - _HARMLESS, default=None):
                raise ConfigurationError(f"{out} holds something else, such as {other}. {_ADVICE}.")
        elif "released" not in (found := _read_label(out)):
            _compare(str(out), found, wanted)
            return False
        elif found != wanted | {"released": True}:
            (out / RESULTS[found["command"]]).unlink(missing_ok=True)
            if plan.jobdir.exists():
                shutil.rmtree(plan.jobdir)
        _write_label(out, wanted)
    except ConfigurationError:
        raise
    except FileExistsError:
        raise ConfigurationError(f"{out} is a file. {_ADVICE}.") from None
    except OSError as error:
        raise ConfigurationError(f"{out} cannot be used: {error.strerror}. {_ADVICE}.") from None
    except (ValueError, KeyError, TypeError):
        raise ConfigurationError(f"{out / _LABEL} is damaged or not ours. {_ADVICE}.") from None
    return True


def release_folder(plan: Plan) -> None:
    """Let another command have a folder that has no page, as after a mistyped seed."""
    assert plan.out is not None
    with suppress(OSError):  # A full disk has its own message.
        _write_label(plan.out, _read_label(plan.out) | {"released": True})


def _read_label(out: Path) -> Any:
    return json.loads((out / _LABEL).read_bytes())


def _write_label(out: Path, label: dict[str, Any]) -> None:
    (out / _DRAFT).write_text(json.dumps(label, indent=2) + "\n")
    (out / _DRAFT).replace(out / _LABEL)


def _label(command: str, plan: Plan) -> dict[str, Any]:
    seeds = sorted(set(plan.seeds))
    first = seeds[0].partition("?")[0]  # The query may have a secret.
    return {
        "command": command,
        "seeds": first if len(seeds) == 1 else f"{first} and {len(seeds) - 1:,} more",
        "digest": hashlib.sha256("\n".join(seeds).encode(errors="replace")).hexdigest(),
        # The links of pages that are done are not read again, so these cannot change midway.
        "depth": plan.depth,
        "include": sorted({each.pattern for each in plan.include}),
        "exclude": sorted({each.pattern for each in plan.exclude}),
    }


def _compare(out: str, found: dict[str, Any], wanted: dict[str, Any]) -> None:
    if found["command"] != wanted["command"]:
        raise ConfigurationError(f"{out} belongs to the command {found['command']}. {_ADVICE}.")
    if found["digest"] != wanted["digest"]:
        raise ConfigurationError(f"{out} has a job for other seeds: {found['seeds']}. {_ADVICE}.")
    for name in ("depth", "include", "exclude"):
        if (value := found[name]) != wanted[name]:
            values = [value] if isinstance(value, int) else value or []
            flags = " ".join(f"--{name} {each}" for each in values) or f"no --{name}"
            raise ConfigurationError(
                f"{out} was begun with {flags}. {_ADVICE}, or repeat the first command."
            )
