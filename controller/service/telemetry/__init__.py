"""Reads every switch in turn, keeps what was measured, and answers questions about it."""
