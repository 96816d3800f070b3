"""The running controller, which ties the stages together."""
