"""Keeps items safe: a page is done only when its items can be read back."""
