"""Real web programs on loopback, and crawls of them. `__main__` has the usage."""
