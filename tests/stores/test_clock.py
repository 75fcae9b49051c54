"""The crawl's clock, on a machine whose own clocks the test sets."""

import time
from types import SimpleNamespace

import pytest

from scrapy_visitstate.stores import clock

YEAR = 365 * 86400


@pytest.fixture
def machine(monkeypatch):
    machine = SimpleNamespace(wall=1e9, uptime=500.0)
    machine.boot = lambda name: monkeypatch.setattr(clock, "_BOOT", name)
    machine.boot("first")
    time = SimpleNamespace(
        time=lambda: machine.wall,
        monotonic=lambda: machine.uptime,
        clock_gettime=lambda _: machine.uptime,
        CLOCK_BOOTTIME=None,
    )
    monkeypatch.setattr(clock, "time", time)
    return machine


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_change_of_date_during_a_run_has_no_effect(machine, jump):
    now = clock.resume(None)
    machine.uptime += 7
    machine.wall += jump
    assert now() == 1e9 + 7


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_change_of_date_between_runs_has_no_effect(machine, jump):
    last = clock.read(100.0)
    machine.uptime += 7
    machine.wall += jump
    assert clock.resume(last)() == 107


@pytest.mark.parametrize(("before", "after"), [("first", "second"), ("", ""), ("", "first")])
@pytest.mark.parametrize(("jump", "expected"), [(60, 160), (-YEAR, 100)])
def test_without_a_common_boot_the_date_counts_but_never_backwards(
    machine, before, after, jump, expected
):
    machine.boot(before)
    last = clock.read(100.0)
    machine.boot(after)
    machine.uptime = 9000.0
    machine.wall += jump
    assert clock.resume(last)() == expected


def test_real_clock_carries_on():
    began = time.monotonic()
    now = clock.resume(clock.read(100.0))()
    assert 100 <= now <= 100 + (time.monotonic() - began)
