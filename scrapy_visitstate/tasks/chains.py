"""The user's classifiers and filters: how they run, and their stored names."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, MutableSequence
from pkgutil import resolve_name
from typing import Any

from scrapy import Spider

Step = Callable[[Any], Any]
CHAINS = ("link_classifiers", "link_filters", "page_classifiers", "page_filters", "link_priorities")


class Chain(MutableSequence[Step]):
    """A list of functions that tells of each change before it is made."""

    def __init__(self, name: str, steps: Iterable[Step]) -> None:
        self._name = name
        #: It may raise, to refuse the change.
        self.on_change: Callable[[tuple[Step, ...]], None] = lambda steps: None
        self.steps: tuple[Step, ...] = ()
        self.replace(steps)

    def replace(self, steps: Iterable[Step]) -> None:
        chosen = tuple(steps) if isinstance(steps, Iterable) else None
        if chosen is None or not all(map(callable, chosen)):
            raise ValueError(f"{self._name} is {steps!r}, but must be a list of functions.")
        self.on_change(chosen)
        self.steps = chosen

    def insert(self, index: int, value: Step) -> None:
        self._edit(lambda steps: steps.insert(index, value))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._edit(lambda steps: steps.__setitem__(index, value))

    def __delitem__(self, index: Any) -> None:
        self._edit(lambda steps: steps.__delitem__(index))

    def __getitem__(self, index: Any) -> Any:
        return list(self.steps)[index]

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        return repr(list(self.steps))

    def _edit(self, change: Callable[[list[Step]], None]) -> None:
        steps = list(self.steps)
        change(steps)
        self.replace(steps)


def run_chain(subject: Any, classifiers: Iterable[Step], filters: Iterable[Step]) -> bool:
    """Add the classifiers' attributes to a link or page, and say whether all filters agree."""
    for classify in tuple(classifiers):
        found = classify(subject)
        if not isinstance(found, Mapping | None):
            raise TypeError(f"{classify!r} returned {found!r}, not a dict or None")
        subject.attributes.update(found or {})
    agreed = all(agrees(subject) for agrees in tuple(filters))
    if subject.attributes:
        json.dumps(subject.attributes)  # What cannot be stored fails here, as the chain's fault.
    return agreed


def name_of(step: Step, spider: Spider) -> str:
    """A name by which a later run can find the function. Raise ValueError if there is none."""
    own = getattr(step, "__name__", "")
    if getattr(spider, own, None) == step:
        return own
    module, path = getattr(step, "__module__", ""), getattr(step, "__qualname__", "")
    name = f"{module}:{path}"
    try:
        if module in sys.modules and find(name, spider) == step:
            return name
    except LookupError:
        pass
    raise ValueError(
        f"{step!r} cannot be stored with the job. A classifier or filter must be a method of the "
        "spider, or a function at the top level of a module; put its parameters in the task's meta."
    )


def find(name: str, spider: Spider) -> Step:
    try:
        step: Step = resolve_name(name) if ":" in name else getattr(spider, name)
    except (ImportError, AttributeError, ValueError) as error:
        raise LookupError(str(error)) from None
    return step
