"""Darknet's files, read and written. No maths and no device."""
