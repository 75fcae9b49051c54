"""What a site does with a request.

A behaviour is a function, plain or async, of an ``Exchange``. It either ends the exchange or
returns another behaviour to take over, so a test's own can be as short as::

    lambda exchange: page() if exchange.visit.method == "GET" else status(405)
"""

import asyncio
from itertools import chain, repeat


def respond(body=b"", *, status=200, headers=None):
    if isinstance(body, str):
        body = body.encode()

    def behaviour(exchange):
        exchange.finish(exchange.head(status, headers, length=len(body)) + body)

    return behaviour


def page(*links):
    anchors = "".join(f'<a href="{link}">link</a>' for link in links)
    return respond(f"<html><body>{anchors}</body></html>", headers={"Content-Type": "text/html"})


def robots(*lines, agent="*"):
    text = "\n".join([f"User-agent: {agent}", *lines, ""])
    return respond(text, headers={"Content-Type": "text/plain"})


def status(code, *, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return respond(status=code, headers=headers)


def redirect(location, code=302):
    return respond(status=code, headers={"Location": location})


def drop():
    """Close the connection without a word.

    HTTP clients may then repeat a GET by themselves, unseen by Scrapy. To count attempts, send a
    POST or use ``cut_off``.
    """
    return lambda exchange: exchange.close()


def reset():
    """Like ``drop``, with a TCP reset."""
    return lambda exchange: exchange.reset()


def cut_off():
    """Close the connection partway through the body."""
    return lambda exchange: exchange.close(exchange.head(200, length=1000) + b"<html>")


def hang():
    """Say nothing until the client hangs up."""
    return lambda exchange: exchange.wait_for_hang_up()


def endless(beginning=b"", *, chunk=b"#" * 16383 + b"\n", interval=0.005):
    """Send a body that goes on until the client hangs up."""

    async def behaviour(exchange):
        await exchange.send(exchange.head(200, {"Connection": "close"}) + beginning)
        while True:
            await exchange.send(chunk)
            await asyncio.sleep(interval)

    return behaviour


def slow(seconds, then=None):
    async def behaviour(exchange):
        await asyncio.sleep(seconds)
        return then or page()

    return behaviour


def when(condition, then=None):
    """Hold the answer back until ``condition()`` is true, to fix an order of events."""

    async def behaviour(exchange):
        while not condition():
            await asyncio.sleep(0.01)
        return then or page()

    return behaviour


def gathering(count, then=None):
    """Answer nothing until *count* requests have come, so that they overlap on any machine."""
    arrivals = []
    return doing(lambda: arrivals.append(None), when(lambda: len(arrivals) >= count, then))


def doing(action, then=None):
    """Call ``action()`` before the answer, to change the web at an exact point of a crawl."""

    def behaviour(exchange):
        action()
        return then or page()

    return behaviour


def sequence(*behaviours):
    """Use each behaviour for one request, and the last for all the rest."""
    remaining = chain(behaviours, repeat(behaviours[-1]))
    return lambda exchange: next(remaining)


def after_the_first(then):
    """Answer the first request at once, since a crawl sends no second until it has an answer."""
    return sequence(page(), then)


def failing(times, failure, then=None):
    return sequence(*[failure] * times, then or page())
