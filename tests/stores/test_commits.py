"""When a crawl commits, on a virtual clock."""

from types import SimpleNamespace

from scrapy_visitstate.engine import commits


def test_an_ended_page_is_committed_at_the_next_tick_and_a_waiting_crawl_seldom(monkeypatch):
    ticks, committed = [], []
    timer = SimpleNamespace(running=True, start=lambda interval, now: None)
    monkeypatch.setattr(commits, "create_looping_call", lambda tick: ticks.append(tick) or timer)
    store = SimpleNamespace(durable=True, commit=lambda _: committed.append(frontier.now))
    frontier = SimpleNamespace(store=store, leases=[1], has_changes=False, downloaded=0, now=0)
    frontier.clock, frontier.save = lambda: frontier.now * commits.INTERVAL, lambda: None
    commits.Committer(frontier)
    for frontier.now in range(1, 20):
        frontier.downloaded += frontier.now in (6, 7)
        frontier.leases = [1] * (frontier.now < 11)
        ticks[0]()
    assert committed == [4, 6, 7, 11]
    assert commits.INTERVAL <= 0.25
