"""To and from the `weft.v1` messages: use `to_message` and `from_message` in `messages`."""
