"""Turns grants into backend-neutral switch state. Pure."""
