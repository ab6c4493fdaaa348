"""Other tools' box annotations, each format in a module. `reading.py` tells which one a file has."""
