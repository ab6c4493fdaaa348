"""`detector new`: from a folder of labelled pictures to a project that trains."""
