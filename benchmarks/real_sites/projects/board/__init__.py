"""A django-machina forum that anyone may read."""
