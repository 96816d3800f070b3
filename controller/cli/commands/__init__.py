"""One module for each command. Each exposes `command` and imports heavy code only when run."""
