"""Machine code for the kernels. Only a compiler process imports this, and with it numba-cuda."""
