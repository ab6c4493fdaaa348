"""The inference pipeline: shard, decode, batch, run. It starts in pipeline.py."""
