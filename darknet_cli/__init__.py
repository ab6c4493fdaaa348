"""Darknet (YOLO) in Python."""
