"""Reads and checks the engine's settings, and turns them into the frontier's policy.

A feature's own settings are in the ``settings.py`` of its folder.
"""
