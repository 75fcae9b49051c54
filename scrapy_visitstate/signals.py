"""Signals, sent through ``crawler.signals``. Those of a site have ``origin`` and ``reason``."""

#: A site has begun to back off. Its ``reason`` is like "throttled: HTTP 429".
visit_state_broken = object()
#: A site that was backing off has answered.
visit_state_mended = object()
#: A site has been given up, and its requests are refused.
visit_state_purged = object()
#: A task has had its last page. The arguments are ``report``, which is the task, and ``spider``.
task_finished = object()
