"""The sub-commands that crawl with no code, and their spiders, which use only the public names."""
