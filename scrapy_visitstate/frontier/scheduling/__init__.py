"""Decides which request is fetched next, whether it may be, and when it starts.

The selector picks a queue from the workbench, which plans. The gate enforces the limits.
"""
