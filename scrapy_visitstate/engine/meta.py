"""The keys of ``meta`` that the engine or more than one feature reads. They are stored."""

DELAY = "visitstate_delay"
BYPASS = "visitstate_bypass"
SPENDS_BUDGET = "visitstate_spends_budget"
#: Marks a request that has been on its way, and so its copies. Its value is the download slot
#: that it got on the way, if any, which the copies must not inherit.
SLOT_ON_THE_WAY = "_visitstate_slot"
#: Has robots.txt obeyed although ROBOTSTXT_OBEY is off.
OBEY_ROBOTS = "_visitstate_obey_robots"

#: Has a task's id and its entry's key. Copies inherit it, so only a group proves anything.
TASK = "_visitstate_task"
#: Marks a request of a login, whose query may have a password. It is True for the first step, and
#: for a later one it is the host of the page before.
IS_LOGIN = "_visitstate_login"
#: Marks a request of the frontier's own. It lists the origins and hosts that may see its headers.
HOME = "_visitstate_home"
#: Names the headers that a callback has given to a step of a login, which go where it goes.
GIVEN_HEADERS = "_visitstate_given_headers"
#: Has the way from ``start()`` to a request that may be a step of a login.
TRAIL = "_visitstate_trail"
#: Marks a request of our own for a sitemap, and describes the file.
SITEMAP = "_visitstate_sitemap"
#: The page that a request was found on, where its Referer does not give that.
FOUND_ON = "_visitstate_found_on"
