"""The command line: flags in, calls out. NumPy and the engine are imported inside commands, so help is instant."""
