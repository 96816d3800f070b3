"""Pins the heavy pairs of running jobs, and says where collisions still cost one its rate."""
