"""The one training loop, with its schedules, optimiser, checkpoints and records."""
