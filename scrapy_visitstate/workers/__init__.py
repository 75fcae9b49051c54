"""Many processes on one crawl: what each worker does in addition, and the launcher of ``run``."""

from ..engine.runtime import Runtime
from ..frontier.claims.shared_frontier import SharedFrontier
from .worker import Worker


def install(runtime: Runtime) -> None:
    if isinstance(runtime.frontier, SharedFrontier):
        worker = runtime.add(Worker(runtime, runtime.frontier))
        runtime.other_work.append(lambda: not worker.is_finished)
        runtime.closing.add(worker.close)
        runtime.after_close.append(worker.wait_for_last_commit)
