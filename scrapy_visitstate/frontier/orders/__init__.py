"""Defines orders such as freeze and delete, and carries them out, for a crawl or the command."""
