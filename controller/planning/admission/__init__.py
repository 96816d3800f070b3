"""Whether an intent fits, and what to do if it does not. Start at `admission_control`."""
