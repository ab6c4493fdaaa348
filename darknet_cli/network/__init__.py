"""A cfg, its weights and a device, joined into something that runs."""
