"""Which hosts a job should run on."""
