"""Training: losses, schedules, the trainer and its checkpoints. `run.run_training` does a whole run."""
