"""Decides when a recurring page is fetched again."""
