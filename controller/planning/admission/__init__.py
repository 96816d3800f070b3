"""Whether a request fits, what to offer if not, and who must move or give way. Start at `policy`."""
