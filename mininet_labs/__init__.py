"""Real switches in Mininet: the lab harness and its exercises."""
