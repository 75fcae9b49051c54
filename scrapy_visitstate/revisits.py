"""Policies for ``VISITSTATE_REVISIT_POLICY``, and what they are told."""

from .features.revisits.intervals import AdaptiveInterval, BalancedInterval, FixedInterval, History

__all__ = ["AdaptiveInterval", "BalancedInterval", "FixedInterval", "History"]
