"""What launchers and schedulers share: a job's environment, and recognising its booking."""
