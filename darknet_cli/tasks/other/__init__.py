"""Darknet's smaller tasks. Each that trains is a sampler and a few lines on the one training loop."""
