"""What the commands other than `run` and `worker` do."""
