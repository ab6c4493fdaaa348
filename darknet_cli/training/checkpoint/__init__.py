"""Checkpoints: their files, writing them, and resuming from them."""
