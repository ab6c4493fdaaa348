"""From kernel bodies to cached machine code, for any device. Only the compiler processes import Numba."""
