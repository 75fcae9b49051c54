"""A module for each program."""

from benchmarks.real_sites.sites import (
    cgit,
    datasette,
    django_admin,
    dokuwiki,
    machina,
    mediawiki,
    oscar,
    wordpress,
)

TUNED_ON = {
    "dokuwiki": dokuwiki.SITE,
    "dokuwiki-orphans": dokuwiki.WITH_ORPHANS,
    "mediawiki": mediawiki.SITE,
    "datasette": datasette.SITE,
    "django-admin": django_admin.SITE,
    "wordpress": wordpress.SITE,
}
#: These show how the handling of traps fares on sites that it was not fitted to.
HELD_OUT = {"machina": machina.SITE, "cgit": cgit.SITE, "oscar": oscar.SITE}
SITES = TUNED_ON | HELD_OUT
