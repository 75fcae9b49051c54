"""A django-oscar shop."""
