"""Optional behaviour, added through observers and filters."""
