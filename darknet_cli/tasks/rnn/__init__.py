"""Models of text, one byte or token at a time."""
