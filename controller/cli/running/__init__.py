"""The parts of `weft run`."""

from contextlib import suppress

from controller.cli.output import say


def tell(message: str) -> None:
    """A closed terminal or pipe must not end the job's booking."""
    with suppress(OSError):
        say(f"weft: {message}")
