"""Traffic engineering: weights for best-effort routes that keep the fullest link as empty as it can be."""
