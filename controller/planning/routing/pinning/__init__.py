"""One path for each pair, which no hash can move."""
