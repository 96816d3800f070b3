"""Finds exercises, runs their checks on real switches, and shows the results."""
