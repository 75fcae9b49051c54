"""Policies for ``VISITSTATE_REVISIT_POLICY``, and what they are told."""

from __future__ import annotations

from .core.revisits.intervals import AdaptiveInterval, FixedInterval, History

__all__ = ["AdaptiveInterval", "FixedInterval", "History"]
