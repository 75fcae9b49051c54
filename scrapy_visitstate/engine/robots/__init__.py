"""Fetches and parses robots.txt. When to fetch it is the frontier's choice."""
