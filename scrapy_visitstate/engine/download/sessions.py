"""The seam through which logins see responses. As it stands, it is for a crawl that has none."""

from scrapy import Request
from scrapy.http import Response

from ...frontier.lease import Lease


class Sessions:
    def start(self, lease: Lease) -> None:
        """Log in to the lease's host, and then finish the lease."""
        raise NotImplementedError

    def covers(self, lease: Lease) -> bool:
        return False

    def is_logged_out(self, lease: Lease, request: Request, response: Response) -> bool:
        return False

    def accepted(self, lease: Lease) -> None:
        """A page has come that is not logged out."""

    def bounced(self, lease: Lease, earlier: int) -> bool:
        """Take a page that is logged out, as it has been so many times before.

        Return whether the login is known to work, so that the page may be at fault.
        """
        return False
