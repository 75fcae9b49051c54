"""Runs the executor's coroutines with no event loop."""


class _Answer:
    def __init__(self, ask):
        self.results = []
        ask(self.results.append)

    def __await__(self):
        while not self.results:
            yield
        return self.results[0]


wait = _Answer


class Work:
    """A coroutine that goes as far as it can each time that it is stepped."""

    def __init__(self, coroutine):
        self._coroutine = coroutine
        self.done = False
        self.step()

    def step(self):
        try:
            self._coroutine.send(None)
        except StopIteration as stop:
            self.done, self.result = True, stop.value


def complete(coroutine, store):
    work = Work(coroutine)
    while not work.done:
        store.answer()
        work.step()
    return work.result
