"""The back end for NVIDIA GPUs. Importing it needs the `cuda` extra only where a module says so."""
