"""Which pods the standing optical circuits join."""
