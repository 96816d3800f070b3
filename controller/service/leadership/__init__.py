"""Which of several controllers may write."""
