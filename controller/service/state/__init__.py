"""The one writer, and what it has committed."""
