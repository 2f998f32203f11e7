"""Training: losses, schedules, the trainer and its checkpoints. `run.train` does a whole run."""
