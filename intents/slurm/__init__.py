"""Books the network for Slurm jobs. docs/slurm.md is the manual; nothing here is a public Python name."""
