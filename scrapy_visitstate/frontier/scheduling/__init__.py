"""Decides which request is fetched next, and when it may start."""
