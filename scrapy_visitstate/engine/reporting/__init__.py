"""Says how the crawl is doing: log lines, stats, the stored summary, and the close reason."""
