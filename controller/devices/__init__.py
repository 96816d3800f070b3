"""The reconciler, and the drivers that it writes through."""
