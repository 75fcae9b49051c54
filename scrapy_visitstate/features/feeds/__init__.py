"""Keeps Scrapy's feed exports whole through stops and crashes, with no item lost or repeated."""

from ...engine.runtime import Runtime
from .feeds import Feeds


def install(runtime: Runtime) -> None:
    feeds = runtime.add(Feeds(runtime))
    runtime.committer.before_commit.add(feeds.flush)
    feeds.written.add(runtime.committer.commit_again)
    runtime.closed.add(feeds.close)
