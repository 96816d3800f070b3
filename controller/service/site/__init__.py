"""Watching a network that Weft does not own: what its monitoring says, and serving in shadow."""
