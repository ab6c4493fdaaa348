"""The back end for NVIDIA cards. Importing it needs the `cuda` extra only where a module says so."""
