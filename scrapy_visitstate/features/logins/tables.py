"""The names of the tables, by host, that the crawl writes and the command reads."""

#: The links that end a declared login's session, and whether it has worked and has failed.
SESSIONS = "sessions"
#: The hosts that are stopped for their logins.
STOPPED = "stopped logins"
