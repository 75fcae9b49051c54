"""A spam detector for ``VISITSTATE_SPAM_DETECTOR``."""

from .features.spam.terms import WeightedTerms

__all__ = ["WeightedTerms"]
