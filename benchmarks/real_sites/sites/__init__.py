"""A module for each program."""

from benchmarks.real_sites.sites import datasette, django_admin, dokuwiki, mediawiki, wordpress

TUNED_ON = {
    "dokuwiki": dokuwiki.SITE,
    "dokuwiki-orphans": dokuwiki.WITH_ORPHANS,
    "mediawiki": mediawiki.SITE,
    "datasette": datasette.SITE,
    "django-admin": django_admin.SITE,
    "wordpress": wordpress.SITE,
}
SITES = TUNED_ON
