"""Orders such as freeze and delete, from inside a crawl or from the command."""
