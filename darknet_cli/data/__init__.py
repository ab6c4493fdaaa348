"""Data sets, augmentation and the threaded loader."""

from darknet_cli.data.threads import prefetch

__all__ = ["prefetch"]
