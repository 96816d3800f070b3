"""Keeps the switches in step with the running grants."""
