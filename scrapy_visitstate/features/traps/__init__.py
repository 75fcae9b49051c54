"""Learns, from the pages of a site, which of its URLs lead to nothing new."""
