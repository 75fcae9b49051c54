"""Finds and reads sitemaps and feeds."""
