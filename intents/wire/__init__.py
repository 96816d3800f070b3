"""To and from the `weft.v1` messages."""
