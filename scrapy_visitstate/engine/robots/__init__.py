"""Fetches and reads robots.txt."""
