"""The orders that the page may give, and how its fields become their sub-commands' arguments."""

from collections.abc import Mapping
from typing import NamedTuple

from ..errors import Misuse


class _Form(NamedTuple):
    #: The field of its one positional argument, if it has one.
    subject: str = ""
    options: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


_FORMS = {
    "pause": _Form(),
    "resume": _Form(),
    "freeze": _Form("host"),
    "unfreeze": _Form("host"),
    "limit": _Form("host", ("delay", "concurrency"), ("clear",)),
    "exclude": _Form("pattern", flags=("undo",)),
    "retry": _Form(options=("host", "status", "outcome", "search", "match")),
}


def words_of(fields: Mapping[str, str]) -> tuple[str, list[str]]:
    """Return the sub-command and its arguments. No value can turn into another option."""
    name = fields.get("order", "")
    if (form := _FORMS.get(name)) is None:
        raise Misuse(f"The orders are {', '.join(_FORMS)}.")
    given = {key: value.strip() for key, value in fields.items() if value.strip()}
    if unknown := given.keys() - {"order", form.subject, *form.options, *form.flags}:
        raise Misuse(f"{name} takes no {min(unknown)!r}.")
    words = [f"--{key}={given[key]}" for key in form.options if key in given]
    words += [f"--{key}" for key in form.flags if key in given]
    if form.subject:
        if form.subject not in given:
            raise Misuse(f"Give a {form.subject}.")
        subject = given[form.subject]
        words += ["--", subject] if subject.startswith("-") else [subject]
    return name, words
