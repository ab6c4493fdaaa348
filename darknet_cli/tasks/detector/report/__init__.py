"""`detector map -report`: one self-contained page on what a detector gets right and wrong."""
