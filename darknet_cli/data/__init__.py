"""Data sets, augmentation and the threaded loader."""
