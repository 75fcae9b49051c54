"""A list of commits, with an admin, public pages and a sitemap."""
