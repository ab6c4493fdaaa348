"""The sections of a cfg: their options, their arrays in the weights file, and the ops that they lower to."""
