"""The inference pipeline: shard, decode, batch, run."""
