"""Data-parallel training on several ranks."""
